//! Finding named columns in a CSV file, whatever its delimiter, titles and extra columns.

use std::fmt::Display;
use std::str::FromStr;

use super::{InputError, decode};

/// In the order tried. The comma comes late, as it may be a decimal mark; a space stands for runs.
const DELIMITERS: [u8; 5] = *b";\t|, ";
/// The header must be among this many rows.
const HEADER_ROWS: usize = 50;

/// A column that a reader wants.
pub(super) struct Column {
    /// Its names, in lower case and without spaces or underscores.
    pub(super) names: &'static [&'static str],
    /// Whether a word is a unit that its heading may end with.
    pub(super) is_unit: fn(&str) -> bool,
}

/// Where a wanted column was found.
#[derive(Clone)]
pub(super) struct Heading {
    pub(super) index: usize,
    /// Which of its names it had; empty without a header.
    pub(super) name: &'static str,
    pub(super) unit: Option<String>,
}

pub(super) struct Row {
    pub(super) line: usize,
    cells: Vec<String>,
}

pub(super) struct Table {
    header: Option<Row>,
    pub(super) rows: Vec<Row>,
}

impl Column {
    fn matches(&self, index: usize, cell: &str) -> Option<Heading> {
        if cell.contains([';', '\t', '|', ',']) {
            // The row was split at the wrong delimiter.
            return None;
        }
        let cell = cell.replace('%', " %");
        let separates = |c: char| !c.is_alphanumeric() && c != '%';
        let words: Vec<_> = cell.split(separates).filter(|word| !word.is_empty()).collect();
        let (words, unit) = match &words[..] {
            [rest @ .., "in", unit] | [rest @ .., unit]
                if !rest.is_empty() && (self.is_unit)(unit) =>
            {
                (rest, Some(unit.to_string()))
            }
            all => (all, None),
        };
        let written = words.concat().to_lowercase();
        let name = self.names.iter().find(|&&name| name == written)?;
        Some(Heading { index, name, unit })
    }

    fn find<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = Heading> + 'a {
        row.cells.iter().enumerate().filter_map(|(index, cell)| self.matches(index, cell))
    }
}

impl Table {
    /// Reads a file that has a header with all of `columns`, or else just those columns in order.
    /// `example` is a good header, for messages.
    pub(super) fn read<const N: usize>(
        bytes: &[u8],
        columns: [&Column; N],
        example: &str,
    ) -> Result<(Self, [Heading; N]), InputError> {
        // A quote counts only at the very start of its cell, but people type a space before it.
        let text = decode(bytes)?.replace(", \"", ",\"").replace("; \"", ";\"");
        let is_header = |row: &Row| columns.iter().all(|column| column.find(row).next().is_some());
        let found = DELIMITERS.into_iter().find_map(|delimiter| {
            let mut rows = rows(&text, delimiter);
            let header = rows.by_ref().take(HEADER_ROWS).find(is_header)?;
            // Files that were joined repeat their header.
            let rows = rows.filter(|row| row.cells != header.cells && !row.is_comment()).collect();
            Some(Self { header: Some(header), rows })
        });
        let mut table = match found {
            Some(table) => table,
            None => Self::without_header(&text, N, example)?,
        };
        let width = table.header.as_ref().map_or(N, |header| header.cells.len());
        if let Some(row) = table.rows.iter().find(|row| row.cells.len() > width) {
            let cause = format!(
                "it has {} cells where {width} are expected: quote a number that holds a comma",
                row.cells.len()
            );
            return Err(InputError::new(row.line, cause));
        }
        if table.rows.is_empty() {
            return Err(InputError::new(None, "it has no rows of data"));
        }
        table.drop_thousands_marks();
        let mut headings = std::array::from_fn(|index| Heading { index, name: "", unit: None });
        for (heading, column) in headings.iter_mut().zip(columns) {
            if let Some(found) = table.heading(column)? {
                *heading = found;
            }
        }
        Ok((table, headings))
    }

    fn without_header(text: &str, width: usize, example: &str) -> Result<Self, InputError> {
        let data = |delimiter| rows(text, delimiter).filter(|row| !row.is_comment());
        let first = |delimiter| data(delimiter).next();
        let splits = |&delimiter: &u8| first(delimiter).is_some_and(|row| row.cells.len() > 1);
        let delimiter = DELIMITERS.into_iter().find(splits).unwrap_or(b',');
        match first(delimiter) {
            Some(row) if row.cells.len() != width || !starts_as_number(&row.cells[0]) => {
                let cause = format!("expected a header that names the columns, such as {example}");
                Err(InputError::new(row.line, cause))
            }
            _ => Ok(Self { header: None, rows: data(delimiter).collect() }),
        }
    }

    /// `1,400` and `1.400` are unclear alone. If other cells show which mark the file uses for
    /// decimals, this rewrites every number with a decimal point and no other mark.
    fn drop_thousands_marks(&mut self) {
        let cells = || self.rows.iter().flat_map(|row| &row.cells).filter(|c| starts_as_number(c));
        let shown = |mark| cells().any(|cell| has_decimal_mark(cell, mark));
        let (decimal, thousands) = match (shown('.'), shown(',')) {
            (true, false) => ('.', ','),
            (false, true) => (',', '.'),
            _ => return,
        };
        for cell in self.rows.iter_mut().flat_map(|row| &mut row.cells) {
            if starts_as_number(cell) && cell.split(thousands).skip(1).all(|rest| digits(rest) == 3)
            {
                *cell = cell.replace(thousands, "").replace(decimal, ".");
            }
        }
    }

    /// Looks for a column in the header.
    pub(super) fn heading(&self, column: &Column) -> Result<Option<Heading>, InputError> {
        let Some(header) = &self.header else { return Ok(None) };
        let mut found = column.find(header);
        match (found.next(), found.next()) {
            (Some(one), Some(other)) => {
                let [one, other] = [one, other].map(|heading| &header.cells[heading.index]);
                let cause = format!("either `{one}` or `{other}` could be meant: rename one");
                Err(InputError::new(header.line, cause))
            }
            (one, _) => Ok(one),
        }
    }
}

impl Row {
    /// Parses a cell. A bare number takes the unit of its heading.
    pub(super) fn get<T: FromStr<Err: Display>>(&self, heading: &Heading) -> Result<T, InputError> {
        let cell = self.cell(heading);
        if cell.is_empty() {
            let cause = format!("column {} is empty", heading.index + 1);
            return Err(InputError::new(self.line, cause));
        }
        let parsed = match &heading.unit {
            Some(unit) if is_bare(cell) => format!("{cell} {unit}").parse(),
            _ => cell.parse(),
        };
        parsed.map_err(|error| InputError::new(self.line, error))
    }

    pub(super) fn cell(&self, heading: &Heading) -> &str {
        self.cells.get(heading.index).map_or("", String::as_str)
    }

    fn is_comment(&self) -> bool {
        let first = &self.cells[0];
        let is_spreadsheet_error =
            first == "#N/A" || !first.contains(' ') && first.ends_with(['!', '?']);
        first.starts_with(['#', '`']) && !is_spreadsheet_error
    }
}

/// Whether a cell is a number with no unit.
pub(super) fn is_bare(cell: &str) -> bool {
    cell.ends_with(|c: char| c.is_ascii_digit() || c == '.')
}

/// How many digits `text` starts with.
fn digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

/// Whether `mark` stands once in a number, where it cannot separate thousands.
fn has_decimal_mark(cell: &str, mark: char) -> bool {
    cell.split_once(mark).is_some_and(|(before, after)| {
        !after.contains(mark) && (before == "0" || ![0, 3].contains(&digits(after)))
    })
}

fn starts_as_number(cell: &str) -> bool {
    cell.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
}

/// The rows that are not blank, without the empty cells at their ends.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter);
    // Valid text read from memory, in rows of any length, gives no errors.
    builder.from_reader(text.as_bytes()).into_records().flatten().filter_map(move |record| {
        // The position is that of the blank lines before the record.
        let position = record.position()?;
        let rest = text.as_bytes().get(position.byte() as usize..)?;
        let line = position.line() as usize + rest.iter().take_while(|&&b| b == b'\n').count();
        let cells = record.iter().map(|cell| cell.trim().trim_matches(['"', '\'']).to_owned());
        let mut cells: Vec<_> = if delimiter == b' ' { join_units(cells) } else { cells.collect() };
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        (!cells.is_empty()).then_some(Row { line, cells })
    })
}

/// Where spaces separate the cells, gives `10 KB` and `rtt (us)` their units back, and keeps
/// the `#` before a header from counting as a column.
fn join_units(words: impl Iterator<Item = String>) -> Vec<String> {
    let mut cells: Vec<String> = Vec::new();
    for word in words.filter(|word| !word.is_empty()) {
        match cells.last_mut() {
            Some(last)
                if word.starts_with(['(', '['])
                    || last == "#"
                    || (starts_as_number(last) && is_bare(last) && !starts_as_number(&word)) =>
            {
                *last = format!("{last} {word}");
            }
            _ => cells.push(word),
        }
    }
    cells
}
