//! Returns freed memory to the kernel after a reload. glibc's allocator would keep it; musl's does not.

/// Releases the pages of the parsed config and of stopped workers.
#[cfg_attr(target_env = "gnu", expect(unsafe_code))]
pub fn trim() {
    // SAFETY: `malloc_trim` accesses only free memory, under the allocator's locks.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
