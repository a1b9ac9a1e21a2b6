//! Prevents glibc's allocator from zeroing the workers' buffers. musl needs no configuration.

/// Fixes glibc's `mmap` threshold. Most of a worker's 20 MB of buffers is never accessed, and uses no memory if it
/// comes from a new mapping. With a dynamic threshold, once one such mapping is freed, glibc allocates the next from
/// its heap and zeroes all of it.
#[cfg_attr(target_env = "gnu", expect(unsafe_code))]
pub fn set_mmap_threshold() {
    // SAFETY: `mallopt` takes two integers, and acquires the allocator's lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}
