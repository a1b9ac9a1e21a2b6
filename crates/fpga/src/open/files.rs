//! File access under `/sys`, `/dev` and `/proc`, with errors that name the path.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use sprat_crypto::device::Fault;

/// The mount points of the kernel's file systems, which tests replace.
pub struct MountPoints {
    pub sys: PathBuf,
    pub dev: PathBuf,
    pub proc: PathBuf,
}

impl MountPoints {
    pub fn of_host() -> Self {
        Self { sys: "/sys".into(), dev: "/dev".into(), proc: "/proc".into() }
    }
}

pub fn take_lock(file: &File, description: impl fmt::Display) -> Result<(), Fault> {
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Fault(format!("{description} is in use by another process; stop that one first")),
        TryLockError::Error(error) => Fault(format!("cannot lock {description}: {error}")),
    })
}

pub fn open_file(path: &Path) -> Result<File, Fault> {
    File::options().read(true).write(true).open(path).map_err(make_io_error("open", path))
}

pub fn read_text(path: &Path) -> Result<String, Fault> {
    fs::read_to_string(path).map(|text| text.trim().into()).map_err(make_io_error("read", path))
}

/// Returns the last component of a symbolic link's target, which is how sysfs names a driver, a bus or a group.
pub fn read_link_name(path: &Path) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_str()?.into())
}

pub fn make_io_error(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Fault {
    move |error| {
        let hint = if error.kind() == io::ErrorKind::PermissionDenied { "; run as root" } else { "" };
        Fault(format!("cannot {action} {}: {error}{hint}", path.display()))
    }
}
