//! The directory that holds a board's files. The board locks it, which distinguishes a live directory from a stale one.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub const REGISTERS: &str = "registers";
pub const MEMORY: &str = "memory";
pub const INTERRUPT: &str = "interrupt";
pub const CONTROL: &str = "control";
pub const PCI: &str = "pci";
/// `control` marks a directory as a board's, so it is removed last.
const NAMES: [&str; 5] = [REGISTERS, MEMORY, INTERRUPT, PCI, CONTROL];

/// Removed when dropped.
pub struct Directory {
    current: PathBuf,
    destination: PathBuf,
    lock: File,
}

/// Removes what a dead board left at `path`. Anything else there is an error.
pub fn remove_stale(path: &Path) -> Result<()> {
    let name = path.display();
    let fits = SocketAddr::from_pathname(path.join(INTERRUPT)).is_ok();
    ensure!(fits, "{name} is too long a path for the board's sockets; choose a shorter one");
    let not_a_board_error = || format!("{name} exists, and is not a board's directory; choose another path");
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        found => ensure!(found.with_context(|| format!("cannot stat {name}"))?.is_dir(), not_a_board_error()),
    }
    let lock = File::open(path).with_context(|| format!("cannot open {name}"))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("a board is already running at {name}; end it, or choose another path"),
        locked => locked?,
    }
    let is_marked = fs::metadata(path.join(CONTROL)).is_ok_and(|control| control.file_type().is_socket());
    for entry in path.read_dir()? {
        let file = entry?.file_name();
        ensure!(is_marked && NAMES.iter().any(|&known| file == known), not_a_board_error());
    }
    remove(path).with_context(|| format!("cannot remove the stale board at {name}"))
}

impl Directory {
    /// Creates the directory under a temporary name, so that no host sees a partially created board.
    pub fn stage(destination: &Path) -> Result<Self> {
        let destination = std::path::absolute(destination)?;
        let parent = destination.parent().unwrap_or(&destination);
        let staged = tempfile::Builder::new().prefix(".sprat-sim").tempdir_in(parent);
        let staged = staged.with_context(|| format!("cannot make a directory in {}", parent.display()))?;
        let lock = File::open(staged.path())?;
        lock.lock()?;
        Ok(Self { current: staged.keep(), destination, lock })
    }

    pub fn create(&self, name: &str, bytes: usize) -> Result<File> {
        let file = File::create_new(self.current.join(name))?;
        // Running out of space later, inside a mapping, would be a SIGBUS.
        nix::fcntl::posix_fallocate(&file, 0, bytes.try_into()?)
            .with_context(|| format!("cannot allocate space for {}", self.destination.join(name).display()))?;
        Ok(file)
    }

    pub fn listen(&self, name: &str) -> Result<UnixListener> {
        // The staged path may be too long for a socket's address.
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{name}", self.lock.as_raw_fd()))
            .with_context(|| format!("cannot make the socket {}", self.destination.join(name).display()))?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    }

    /// Fails if another board has come first, since a rename never replaces a directory with files in it.
    pub fn publish(&mut self) -> Result<&Path> {
        fs::rename(&self.current, &self.destination)
            .with_context(|| format!("cannot move the board to {}", self.destination.display()))?;
        self.current.clone_from(&self.destination);
        Ok(&self.current)
    }

    /// Another process may have removed the directory, and started another board at the same path.
    fn is_still_linked(&self) -> io::Result<bool> {
        let (locked, on_disk) = (self.lock.metadata()?, fs::metadata(&self.current)?);
        Ok((locked.dev(), locked.ino()) == (on_disk.dev(), on_disk.ino()))
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if self.is_still_linked().unwrap_or(false)
            && let Err(error) = remove(&self.current)
        {
            eprintln!("sprat-sim: cannot remove {}: {error}", self.current.display());
        }
    }
}

fn remove(path: &Path) -> io::Result<()> {
    for name in NAMES {
        fs::remove_file(path.join(name)).ok();
    }
    fs::remove_dir(path)
}
