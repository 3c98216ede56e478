//! The number in front of a unit.

/// A number and the unit after it, which has lost its spaces.
pub(super) struct Quantity {
    pub(super) value: f64,
    pub(super) unit: String,
}

/// Splits `text`. With `whole`, a number without a unit has no fraction, so `1,500` is clear.
pub(super) fn split(text: &str, whole: bool) -> Result<Quantity, String> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    if text.starts_with(['-', '−']) {
        return Err("it must not be negative".into());
    }
    let text = text.strip_prefix('+').unwrap_or(text);
    let in_number = |c: char| c.is_ascii_digit() || c.is_whitespace() || ".,_'".contains(c);
    let (digits, rest) = text.split_at(text.find(|c| !in_number(c)).unwrap_or(text.len()));
    let (exponent, unit) = rest.split_at(exponent_length(rest));
    let unit: String = unit.split_whitespace().collect();
    let digits = plain_digits(digits.trim_end(), whole && unit.is_empty())?;
    match format!("{digits}{exponent}").parse::<f64>() {
        Ok(value) if value.is_finite() => Ok(Quantity { value, unit }),
        Ok(_) => Err("it is too large".into()),
        Err(_) => Err("it must start with a number".into()),
    }
}

fn exponent_length(text: &str) -> usize {
    let Some(signed) = text.strip_prefix(['e', 'E']) else { return 0 };
    let digits = signed.strip_prefix(['+', '-']).unwrap_or(signed);
    let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
    if rest.len() == digits.len() { 0 } else { text.len() - rest.len() }
}

/// Drops the marks between thousands, and turns a decimal comma into a point.
fn plain_digits(text: &str, whole: bool) -> Result<String, String> {
    let mut text = text.replace('_', "");
    if let Some((before, after)) = text.split_once(',')
        && !after.contains([',', '.'])
        && !before.contains('.')
    {
        if after.len() != 3 || before.len() > 3 || before == "0" {
            text = format!("{before}.{after}");
        } else if !whole {
            return Err(format!(
                "the comma is ambiguous: write {before}{after} or {before}.{after}"
            ));
        }
    }
    let (integer, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
    let is_mark = |c: char| c.is_whitespace() || c == ',' || c == '\'';
    if integer.split(is_mark).skip(1).any(|group| group.len() != 3) || fraction.contains(is_mark) {
        return Err("its digits are oddly grouped: write them as in 1234567.8".into());
    }
    Ok(integer.replace(is_mark, "") + fraction)
}

/// The nearest whole number to `value`.
pub(super) fn rounded(value: f64) -> Result<u64, String> {
    if value < u64::MAX as f64 { Ok(value.round() as u64) } else { Err("it is too large".into()) }
}

/// Takes `k`, `M`, `G` or `T`, or `Ki` to `Ti`, in any case, off the front of `unit`.
pub(super) fn prefix(unit: &str) -> (f64, &str) {
    let first = unit.chars().next().map(|c| c.to_ascii_lowercase());
    let Some(power) = first.and_then(|c| "kmgt".find(c)) else { return (1.0, unit) };
    let (base, rest) = match unit[1..].strip_prefix(['i', 'I']) {
        Some(rest) => (1024_f64, rest),
        None => (1000_f64, &unit[1..]),
    };
    (base.powi(power as i32 + 1), rest)
}

/// Writes `value` in the largest of `units`, given smallest first, that it reaches.
pub(super) fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let (scale, unit) = units.iter().rfind(|(scale, _)| value >= *scale).unwrap_or(&units[0]);
    let digits = format!("{:.3}", value / scale);
    format!("{} {unit}", digits.trim_end_matches('0').trim_end_matches('.'))
}
