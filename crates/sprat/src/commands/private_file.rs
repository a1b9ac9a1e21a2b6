//! Creates files that contain keys, with mode 0600 and without overwriting an existing file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

/// `fix_if_exists` is appended to the error message if `path` already exists.
pub fn create(path: &Path, text: &str, fix_if_exists: &str) -> Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path).map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::AlreadyExists => fix_if_exists,
            _ => "name a file in a directory that exists and that you can write",
        };
        anyhow!("cannot create {}: {error}; {fix}", path.display())
    })?;
    if let Err(error) = file.write_all(text.as_bytes()).and_then(|()| file.sync_all()) {
        // A partially written file would make the next attempt fail.
        let _ = fs::remove_file(path);
        return Err(error).with_context(|| format!("cannot write {}", path.display()));
    }
    Ok(())
}
