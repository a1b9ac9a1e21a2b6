//! The lock on the state directory, and the control socket.

use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use nix::sys::stat::{Mode, fchmod};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::state::StateDir;

/// Excludes a second daemon. Dropping it removes the control socket and releases the lock.
pub struct InstanceLock {
    control_socket: PathBuf,
    /// Shared, so that a write in progress keeps the lock.
    pub state_dir: Arc<StateDir>,
}

impl InstanceLock {
    pub fn new(state_dir: &Path, control_socket: PathBuf) -> Result<Self> {
        let state_dir = StateDir::lock(state_dir, || UnixStream::connect(&control_socket).is_ok())?.into();
        clear_stale_socket(&control_socket)
            .with_context(|| format!("cannot use control_socket {}", control_socket.display()))?;
        Ok(Self { control_socket, state_dir })
    }

    pub fn listen(&self) -> Result<UnixListener> {
        let listen = || -> io::Result<UnixListener> {
            let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
            // `bind` creates the file with this mode, so other users can never connect.
            fchmod(&socket, Mode::S_IRUSR | Mode::S_IWUSR)?;
            socket.bind(&SockAddr::unix(&self.control_socket)?)?;
            socket.listen(64)?;
            Ok(socket.into())
        };
        listen().with_context(|| format!("cannot create control_socket {}", self.control_socket.display()))
    }
}

impl Drop for InstanceLock {
    fn drop(&mut self) {
        // The socket does not exist if the daemon never became ready.
        let _ = fs::remove_file(&self.control_socket);
    }
}

fn clear_stale_socket(path: &Path) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error.into()),
        Ok(found) if !found.file_type().is_socket() => {
            bail!("it exists and is not a socket; move it, or name another path")
        }
        Ok(_) if UnixStream::connect(path).is_ok() => {
            bail!("another program is listening there; stop it, or name another path")
        }
        Ok(_) => Ok(fs::remove_file(path)?),
    }
}
