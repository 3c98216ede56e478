//! Turns the guide's examples into whole programs.
//!
//! Rustdoc's hidden lines would show wherever the page is read as plain Markdown. So the page has
//! none: the example that starts with [`PRELUDE`] is put before each later one, and an example
//! without a `main` becomes the body of one.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const GUIDE: &str = "../../docs/guide.md";
const PRELUDE: &str = "// Shared by the examples below.";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={GUIDE}");
    let guide = fs::read_to_string(GUIDE)?.replace("\r\n", "\n");
    let (mut programs, mut prelude) = (String::new(), "");
    for example in guide.split("```rust\n").skip(1) {
        let (code, _) = example.split_once("```").ok_or("an example in the guide has no end")?;
        if code.starts_with(PRELUDE) {
            prelude = code;
        } else if code.contains("fn main(") {
            writeln!(programs, "```\n{prelude}{code}```")?;
        } else {
            let main = "fn main() -> Result<(), Box<dyn std::error::Error>>";
            writeln!(programs, "```\n{prelude}{main} {{\n{code}Ok(())\n}}\n```")?;
        }
    }
    if prelude.is_empty() {
        return Err(format!("no example in the guide starts with `{PRELUDE}`").into());
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("guide.md"), programs)?)
}
