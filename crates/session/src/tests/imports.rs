//! The crate's modules, and the hub's, import one way only: each from those declared before it.

use std::path::{Path, PathBuf};
use std::string::String;
use std::vec::Vec;
use std::{format, fs};

/// A file's code, without comments or tests.
fn code_of(file: &Path) -> String {
    // In a module that is nested in the file, `super` is the file itself.
    let text = fs::read_to_string(file).unwrap().replace("    use super::", "    use ");
    let before_tests = text.split("#[cfg(test)]\nmod ").next().unwrap();
    before_tests.lines().map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join("\n")
}

/// The files at or under `path`, each with how many levels of modules it lies below `path`.
fn files_of(path: &Path) -> Vec<(PathBuf, usize)> {
    let Ok(entries) = fs::read_dir(path) else {
        return std::vec![(path.with_extension("rs"), 0)];
    };
    let paths = entries.map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            let depth = usize::from(!path.ends_with("mod.rs"));
            files_of(&path).into_iter().map(move |(file, below)| (file, depth + below))
        })
        .collect()
}

/// What follows each `prefix` in `code`, as far as it is a name. A group in braces gives none.
fn names_after<'a>(code: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    let rests = code.match_indices(prefix).map(|(at, _)| &code[at + prefix.len()..]);
    rests.map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap())
}

/// The imports among the children of the module `parent`, at `root`, that do not point backwards.
fn forward_imports(root: &Path, parent: &str, order: &[&str]) -> Vec<String> {
    let mut found = Vec::new();
    for (place, module) in order.iter().enumerate() {
        for (file, depth) in files_of(&root.join(module)) {
            let (code, relative) = (code_of(&file), "super::".repeat(depth + 1));
            let names = names_after(&code, parent).chain(names_after(&code, &relative));
            // A name that is no module is the parent's re-export, which would hide the direction.
            let wrong = names.filter(|name| !order[..=place].contains(name));
            found.extend(wrong.map(|name| format!("{} imports `{name}`", file.display())));
        }
    }
    found
}

#[test]
fn modules_import_one_way() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for (root, index, parent) in
        [(src.clone(), "lib.rs", "crate::"), (src.join("hub"), "mod.rs", "crate::hub::")]
    {
        let code = code_of(&root.join(index));
        let mut order: Vec<_> = names_after(&code, "mod ").collect();
        assert_eq!(forward_imports(&root, parent, &order), [""; 0]);
        order.reverse();
        assert_ne!(forward_imports(&root, parent, &order), [""; 0], "the check cannot fail");
    }
}
