//! Socket options that no wrapper crate provides.
#![expect(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use nix::libc;

/// Sets an integer option.
pub fn set(socket: &impl AsFd, level: i32, name: i32, value: i32) -> io::Result<()> {
    let len = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the kernel reads `len` bytes, which is all of `value`.
    Errno::result(unsafe {
        libc::setsockopt(socket.as_fd().as_raw_fd(), level, name, (&raw const value).cast(), len)
    })?;
    Ok(())
}

/// Reads an option of up to `WORDS` 32-bit words.
pub fn get<const WORDS: usize>(socket: &impl AsFd, level: i32, name: i32) -> io::Result<[u32; WORDS]> {
    let mut value = [0; WORDS];
    let mut len = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes, which is all of `value`, and any bytes are valid words.
    Errno::result(unsafe {
        libc::getsockopt(socket.as_fd().as_raw_fd(), level, name, value.as_mut_ptr().cast(), &mut len)
    })?;
    Ok(value)
}
