//! Opens the files of a simulated board.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use sprat_crypto::device::Fault;

use super::files::{make_io_error, open_file, take_lock};
use super::load_lock;
use crate::claim::{Claim, Memory};
use crate::interrupt::Interrupt;
use crate::mapping::Window;
use crate::opened::Opened;
use crate::settings::Settings;

pub(super) fn open(settings: &Settings, directory: &Path) -> Result<Opened, Fault> {
    let no_board = |error: std::io::Error| match error.kind() {
        std::io::ErrorKind::PermissionDenied => make_io_error("open", directory)(error),
        _ => Fault(format!("no simulated board is running there ({error}); start `sprat-sim {}`", directory.display())),
    };
    let registers = lock_path(directory);
    let lock = File::options().read(true).write(true).open(&registers).map_err(no_board)?;
    load_lock::lock_shared(&lock)?;
    // A simulator that has exited leaves its files, but no listening socket.
    let socket = connect(directory).map_err(no_board)?;
    let claim = take_lock(&lock, "it").and_then(|()| {
        let memory = Memory::on_card(Window::whole(open_file(&directory.join("memory"))?)?);
        Ok(Claim::new(memory, Some(Interrupt::Socket(socket))))
    });
    let registers = Window::whole(open_file(&registers)?)?;
    Ok(Opened { device: settings.device.clone(), registers, claim, lock: lock.into() })
}

pub(super) fn lock_path(directory: &Path) -> PathBuf {
    directory.join("registers")
}

fn connect(directory: &Path) -> std::io::Result<UnixStream> {
    UnixStream::connect(directory.join("interrupt")).or_else(|error| match error.kind() {
        // The path is too long for a socket's address.
        std::io::ErrorKind::InvalidInput => {
            let directory = File::open(directory)?;
            UnixStream::connect(format!("/proc/self/fd/{}/interrupt", directory.as_raw_fd()))
        }
        _ => Err(error),
    })
}
