//! Lookup of the files that a swanctl.conf refers to.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use glob::{MatchOptions, Pattern};

/// Whether the conversion may read the file system.
#[derive(Clone, Copy, PartialEq)]
pub enum FileAccess {
    Enabled,
    Disabled,
}

/// The limit on included files, and on the matches of one pattern.
pub const MAX_FILES: usize = 10_000;

impl FileAccess {
    /// Returns the regular files that match `pattern`, sorted as by glob(3). A relative pattern starts from
    /// `directory`.
    pub fn find(self, directory: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
        if self == Self::Disabled {
            return Ok(Vec::new());
        }
        // The glob crate treats `**` as recursive, and glob(3) does not.
        let mut pattern: Vec<char> = pattern.chars().collect();
        pattern.dedup_by(|a, b| (*a, *b) == ('*', '*'));
        let pattern = Path::new(&Pattern::escape(&directory.to_string_lossy())).join(String::from_iter(pattern));
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let matches = glob::glob_with(&pattern.to_string_lossy(), options)?.take(MAX_FILES + 1);
        let mut paths = matches.collect::<Result<Vec<_>, _>>()?;
        ensure!(paths.len() <= MAX_FILES, "more than {MAX_FILES} files match");
        paths.retain(|path| path.is_file());
        Ok(paths)
    }
}
