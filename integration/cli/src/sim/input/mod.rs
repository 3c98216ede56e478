//! Reading files as editors and spreadsheets really save them.

mod sizes;
mod table;
mod trace;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub use sizes::SizeDistribution;
pub use trace::{RttTrace, TraceSample};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// Why a scenario or a CSV file was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct InputError {
    line: Option<usize>,
    cause: String,
}

impl InputError {
    pub(super) fn new(line: impl Into<Option<usize>>, cause: impl ToString) -> Self {
        Self { line: line.into(), cause: cause.to_string() }
    }

    /// The line at fault, counted from 1, unless the whole file is.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

/// Reads a file of bounded size, or standard input for `-`.
pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    if source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 64 MiB"));
    }
    Ok(bytes)
}

/// Decodes UTF-8, UTF-16 or Latin-1, with no byte order mark and with `\n` ending each line.
pub(super) fn decode(bytes: &[u8]) -> Result<String, InputError> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(u16::from_be_bytes),
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            // The micro sign has the same byte in the usual Windows and Mac code pages.
            Err(_) => bytes.iter().copied().map(char::from).collect(),
        },
    };
    if text.contains('\0') {
        return Err(InputError::new(None, "it is not a text file: save it as text or as CSV"));
    }
    let text = text.trim_end_matches('\u{1a}').replace(['\u{feff}', '\u{200b}'], "");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " "))
}

/// The line, counted from 1, that holds the byte at `offset`.
pub(super) fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

#[cfg(test)]
mod tests;
