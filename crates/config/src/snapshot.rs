//! In-memory copies of a config and the files that it refers to. The privileged monitor reads the files, and the
//! gateway process parses the copies.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

/// The contents of a config and of the files that it refers to.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    /// The config's path, which appears in error messages. Relative paths start from its directory.
    #[serde(with = "sprat_ipc::path")]
    pub(super) path: PathBuf,
    pub(super) config: FileCopy,
    /// The referenced files, by path. Parsing reads and adds those that are missing.
    pub(super) referenced: HashMap<OsString, Contents>,
}

/// A file's contents, or the message of the error that reading it caused.
pub type Contents = Result<FileCopy, String>;

/// The contents of a file, which are wiped when dropped.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileCopy {
    /// The contents.
    #[serde(with = "sprat_ipc::secret")]
    pub bytes: Zeroizing<Vec<u8>>,
    is_world_accessible: bool,
}

const MAX_CONFIG_BYTES: u64 = 16 << 20;
const READ_OR_WRITE_BY_OTHERS: u32 = 0o006;

impl Snapshot {
    /// Reads the config at `path`, but not yet the files that it refers to.
    pub fn from_file(path: &Path) -> Result<Self> {
        ensure!(
            !matches!(path.try_exists(), Ok(false)),
            "cannot read {}: there is no such file; name one with --config, or write one with `sprat init`",
            path.display()
        );
        Ok(Self { path: path.into(), config: FileCopy::read(path, MAX_CONFIG_BYTES)?, referenced: HashMap::new() })
    }

    /// Wraps `text` as the config at `path`.
    pub fn from_text(text: &str, path: &Path) -> Self {
        Self { path: path.into(), config: FileCopy::from_bytes(text.into()), referenced: HashMap::new() }
    }
}

impl FileCopy {
    pub(super) fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.into(), is_world_accessible: false }
    }

    /// Reads a file of at most `max_bytes`. It may contain secrets, so it is read into a single allocation that is
    /// wiped.
    pub fn read(path: &Path, max_bytes: u64) -> Result<Self> {
        let read = || {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            let mut bytes = Zeroizing::new(Vec::with_capacity(metadata.len().min(max_bytes) as usize + 1));
            file.take(max_bytes + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= max_bytes, "it is over the limit of {} KiB", max_bytes >> 10);
            Ok(Self {
                bytes,
                is_world_accessible: metadata.is_file() && metadata.mode() & READ_OR_WRITE_BY_OTHERS != 0,
            })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Returns the contents as UTF-8. `path` is used in the error message.
    pub fn text(&self, path: &Path) -> Result<&str> {
        str::from_utf8(&self.bytes).with_context(|| format!("cannot read {}; save it as UTF-8", path.display()))
    }

    /// Checks that other users can neither read nor write the file, which contains a secret.
    pub fn check_private(&self, path: &Path) -> Result<(), String> {
        if !self.is_world_accessible {
            return Ok(());
        }
        let path = path.to_string_lossy();
        let is_shell_safe = path.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c)) && !path.starts_with('-');
        let argument = if is_shell_safe { path.to_string() } else { format!("-- '{}'", path.replace('\'', r"'\''")) };
        Err(format!("{path} holds a secret and is open to every user of this host; run `chmod 600 {argument}`"))
    }
}
