//! Turns the guide's examples into whole programs.
//!
//! Rustdoc's hidden lines would show wherever a page is read as plain Markdown. So the pages have
//! none: an example without a `main` becomes the body of one, after the example that starts with
//! [`PRELUDE`].

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

const FIRST_PAGES: [&str; 2] = ["../../docs/guide.md", "../../README.md"];
const OTHER_PAGES: &str = "../../docs/guide";
const PRELUDE: &str = "// Shared by the examples.";

fn main() -> Result<(), Box<dyn Error>> {
    let others: Vec<_> = fs::read_dir(OTHER_PAGES)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<_>>()?;
    println!("cargo::rerun-if-changed={OTHER_PAGES}");
    let (mut programs, mut prelude) = (String::new(), String::new());
    for page in FIRST_PAGES.map(PathBuf::from).into_iter().chain(others) {
        println!("cargo::rerun-if-changed={}", page.display());
        let text = fs::read_to_string(&page)?.replace("\r\n", "\n");
        for example in text.split("```rust\n").skip(1) {
            let (code, _) =
                example.split_once("```").ok_or("an example in the guide has no end")?;
            let main = match code.contains(".await") {
                true => "#[tokio::main]\nasync fn main() -> Result<(), BoxError>",
                false => "fn main() -> Result<(), Box<dyn std::error::Error>>",
            };
            if code.starts_with(PRELUDE) {
                prelude = code.into();
            } else if code.contains("fn main(") {
                writeln!(programs, "```\n{code}```")?;
            } else {
                writeln!(programs, "```\n{prelude}{main} {{\n{code}Ok(())\n}}\n```")?;
            }
        }
    }
    if prelude.is_empty() {
        return Err(format!("no example in the guide starts with `{PRELUDE}`").into());
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("guide.md"), programs)?)
}
