//! Mutual exclusion between image loads and register accesses. An access to a fabric that is being loaded can hang the
//! processor.
//!
//! Opening a device takes a shared record lock, and a load takes it exclusively. Linux treats that lock as independent
//! of the owner's `flock` on the same file.

use std::fs::File;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use sprat_crypto::device::Fault;

/// Takes the shared lock, which is held until `file` is closed.
pub(super) fn lock_shared(file: &File) -> Result<(), Fault> {
    let is_shared = try_lock(file, libc::F_RDLCK)?;
    is_shared.then_some(()).ok_or_else(|| Fault("an image is being loaded into it; try again in a moment".into()))
}

pub(super) fn try_lock(file: &File, kind: libc::c_int) -> Result<bool, Fault> {
    let whole = libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };
    match fcntl(file, FcntlArg::F_OFD_SETLK(&whole)) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(error) => Err(Fault(format!("cannot lock it: {error}"))),
    }
}
