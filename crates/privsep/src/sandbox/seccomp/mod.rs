//! The system call filter.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod allowed;

/// Installs the filter on the calling thread. A call outside the allowlist fails with ENOSYS, which makes the C library
/// fall back to an older call that is allowed.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub fn install_filter() -> Result<(), String> {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    let install = || {
        let deny = SeccompAction::Errno(nix::libc::ENOSYS as u32);
        let filter = SeccompFilter::new(
            allowed::build_rules()?,
            deny,
            SeccompAction::Allow,
            std::env::consts::ARCH.try_into()?,
        )?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
    };
    install().map_err(|error| format!("{error}; it needs a kernel with CONFIG_SECCOMP_FILTER"))
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub fn install_filter() -> Result<(), String> {
    Err("sprat has filters only for x86-64 and aarch64".into())
}
