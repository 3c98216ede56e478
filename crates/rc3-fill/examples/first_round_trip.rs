//! Shows what a message sends in its first round trip: a window of four packets at normal
//! priority, and the rest as fill. The argument is the message's length in bytes.

use std::process::ExitCode;

use rc3_fill::{Cursor, Fill, Levels};

const PAYLOAD: u32 = 1460;

fn main() -> ExitCode {
    let argument = std::env::args().nth(1);
    let Ok(len) = argument.as_deref().unwrap_or("10000000").parse::<u32>() else {
        eprintln!("the length must be a whole number of bytes, at most {}", u32::MAX);
        return ExitCode::FAILURE;
    };
    let cautious = len.min(4 * PAYLOAD);
    println!("normal:  bytes 0..{cautious}");

    let mut cursor = Cursor::new(len, PAYLOAD);
    let mut sent: Vec<Fill> = Vec::new();
    while let Some(fill) = cursor.peek(&Levels::PUBLISHED, cautious) {
        sent.push(fill);
        cursor.advance();
    }
    for level in sent.chunk_by(|a, b| a.level == b.level) {
        let (start, end) = (level[level.len() - 1].offset, level[0].range().end);
        println!("level {}: bytes {start}..{end}, {} packets", level[0].level.get(), level.len());
    }
    ExitCode::SUCCESS
}
