//! Reads key, certificate and CRL files, and detects changes to them.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use crate::{Contents, FileCopy};

/// The files that have been read, each with its metadata from just before the read.
#[derive(Clone, Debug, Default)]
pub struct FileWatcher(HashMap<PathBuf, Option<FileVersion>>);

/// The device, inode, length and ctime. Unlike mtime, ctime cannot be set to an arbitrary value.
type FileVersion = (u64, u64, u64, i64, i64);

impl FileWatcher {
    /// Reads the file at `path`, and starts to watch it.
    pub fn read(&mut self, path: &Path) -> Contents {
        self.0.insert(path.into(), read_file_version(path));
        let read = || {
            // A pipe can be read only once, and the read might never finish.
            let is_special_file = fs::metadata(path).is_ok_and(|metadata| !metadata.is_file());
            ensure!(!is_special_file, "{} is not a plain file; name the file itself", path.display());
            FileCopy::read(path, sprat_pki::MAX_FILE_BYTES as u64)
        };
        read().map_err(|error| format!("{error:#}"))
    }

    /// Rereads the files whose metadata has changed.
    pub fn read_changed(&mut self) -> Vec<(PathBuf, Contents)> {
        let changed =
            self.0.iter().filter(|(path, known)| read_file_version(path) != **known).map(|(path, _)| path.clone());
        let changed: Vec<_> = changed.collect();
        let mut files = Vec::new();
        for path in changed {
            let contents = self.read(&path);
            files.push((path, contents));
        }
        files
    }
}

fn read_file_version(path: &Path) -> Option<FileVersion> {
    let metadata = fs::metadata(path).ok()?;
    Some((metadata.dev(), metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
}
