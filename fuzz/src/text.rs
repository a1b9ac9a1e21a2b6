//! Helpers for the targets that parse text files.

use std::fs;
use std::path::Path;

/// The pre-shared key in every seed.
pub const SECRET: &str = "q7Zr2KxVb9TmWc4HyLd8NfGs3PjE6uAo";

/// Asserts that `line` has no control character, which could control a terminal or inject a log line.
#[track_caller]
pub fn assert_printable(line: &str) {
    assert!(!line.contains(char::is_control), "a control character in {line:?}");
}

/// Adds a BOM and CRLF line endings, as Notepad does. Returns `None` if `text` already has a CR or a BOM.
pub fn to_windows_text(text: &str) -> Option<String> {
    (!text.contains(['\r', '\u{feff}'])).then(|| format!("\u{feff}{}", text.replace('\n', "\r\n")))
}

/// Returns the contents of the files under `configs/` that have `extension`.
pub fn read_example_configs(extension: &str) -> Vec<String> {
    let (mut paths, mut files) = (vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("../configs")], Vec::new());
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|actual| actual == extension) {
            files.push(fs::read_to_string(path).unwrap());
        }
    }
    files.sort();
    files
}
