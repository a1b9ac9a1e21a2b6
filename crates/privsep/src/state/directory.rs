//! Access to `state_dir`, which only the monitor has.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use nix::unistd::{AccessFlags, eaccess};

use super::{MAX_FILE_BYTES, StateFile};

/// The locked state directory. Dropping it releases the single-instance lock.
pub struct StateDir {
    path: PathBuf,
    /// The mutex is held during a write, since two writes of one file would share a temporary file.
    lock: Mutex<File>,
}

/// Allows the monitor of a killed gateway to finish its cleanup.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

impl StateDir {
    /// Creates the directory if it is missing, and locks it. Waits for another holder of the lock to exit, unless
    /// `is_holder_alive` returns true.
    pub fn lock(path: &Path, is_holder_alive: impl Fn() -> bool) -> Result<Self> {
        let describe_error =
            |error: io::Error| anyhow!("cannot use state_dir {}: {error}; {}", path.display(), suggest_fix(&error));
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            let lock = make_open_options().create(true).append(true).open(path.join("lock"))?;
            eaccess(path, AccessFlags::W_OK).map_or_else(|error| Err(error.into()), |()| Ok(lock))
        };
        let (lock, deadline) = (open().map_err(describe_error)?, Instant::now() + LOCK_TIMEOUT);
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path: path.into(), lock: lock.into() }),
                Err(TryLockError::Error(error)) => return Err(describe_error(error)),
                Err(TryLockError::WouldBlock) if is_holder_alive() || Instant::now() > deadline => {
                    bail!("another sprat is already running with state_dir {}; stop it first", path.display())
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    /// The directory's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the path of `file` in the directory.
    pub fn get_file_path(&self, file: StateFile) -> PathBuf {
        self.path.join(file.name())
    }

    /// Returns the contents of `file`, or `None` if it does not exist.
    pub fn read(&self, file: StateFile) -> Result<Option<Vec<u8>>> {
        read_state_file(&self.get_file_path(file))
    }

    /// Replaces `file` atomically. The new contents are durable when this returns, and the old ones until then.
    pub fn write(&self, file: StateFile, bytes: &[u8]) -> Result<()> {
        self.write_file(file.name(), bytes)
    }

    /// As [`write`](Self::write), for a file that the gateway process cannot name.
    pub fn write_file(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let (path, _write_guard) = (self.path.join(name), self.lock.lock());
        let temporary_path = path.with_extension("new");
        let write = || {
            let _ = fs::remove_file(&temporary_path);
            let mut file = make_open_options().write(true).create_new(true).open(&temporary_path)?;
            file.write_all(bytes)?;
            file.sync_all()?;
            fs::rename(&temporary_path, &path)?;
            File::open(&self.path)?.sync_all()
        };
        write().map_err(|error| {
            let _ = fs::remove_file(&temporary_path);
            anyhow!("cannot write {}: {error}; {}", path.display(), suggest_fix(&error))
        })
    }
}

/// Returns `None` if there is no such file. Writes are atomic, so reading needs no lock.
pub fn read_state_file(path: &Path) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let read = |file: File| match file.metadata()?.is_file() {
        true => file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes),
        false => Err(ErrorKind::IsADirectory.into()),
    };
    match make_open_options().read(true).open(path).and_then(read) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => bail!("cannot read {}: {error}; {}", path.display(), suggest_fix(&error)),
        Ok(len) => {
            ensure!(len <= MAX_FILE_BYTES, "{} is damaged: it is too large", path.display());
            Ok(Some(bytes))
        }
    }
}

/// Root opens these files in a directory that another user may own, so it must not follow a symlink or block on a FIFO.
fn make_open_options() -> fs::OpenOptions {
    File::options().mode(0o600).custom_flags(O_NOFOLLOW | O_NONBLOCK).clone()
}

fn suggest_fix(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space on that disk",
        ErrorKind::ReadOnlyFilesystem => "mount it for writing, or name another state_dir",
        ErrorKind::PermissionDenied => "run as root, or name a state_dir that you can write",
        ErrorKind::AlreadyExists | ErrorKind::NotADirectory => {
            "a file is in the way; move it, or name another state_dir"
        }
        _ => "check that state_dir is a directory of regular files, on a working disk",
    }
}
