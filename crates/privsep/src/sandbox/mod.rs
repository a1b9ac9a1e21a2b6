//! The sandbox of the gateway process, which parses network input. A layer that the host cannot provide is skipped with
//! a warning.

mod filesystem;
mod identity;
mod seccomp;

use anyhow::{Context, Result};
pub use identity::Account;
use rustix::process::{DumpableBehavior, Resource, Rlimit};
use sprat_control::status::Privilege;

/// Changes to `account`, drops every capability, and applies Landlock and seccomp. Returns the resulting privileges.
///
/// The process must have one thread, since most of these restrict only the caller and the threads that it starts later.
pub fn enter(account: &Account) -> Result<Privilege> {
    let mut warnings = Vec::from_iter(account.drop_privileges()?);
    // Changing the user resets the dumpable flag.
    forbid_core_dumps()?;
    rustix::thread::set_no_new_privs(true).context("cannot set no_new_privs")?;
    let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
    let capabilities = identity::list_capabilities()?;
    let core_dumps = rustix::process::dumpable_behavior()? != DumpableBehavior::NotDumpable;
    let landlock = filesystem::restrict_access(uid.is_root()).map_err(|cause| {
        warnings.push(format!("Landlock is not active, so the gateway can read any file that its user can: {cause}"))
    });
    let seccomp = seccomp::install_filter().map_err(|cause| {
        warnings.push(format!("seccomp is not active, so the gateway can make any system call: {cause}"))
    });
    let (uid, gid, seccomp, landlock) = (uid.as_raw(), gid.as_raw(), seccomp.is_ok(), landlock.ok());
    Ok(Privilege { uid, gid, capabilities, seccomp, landlock, core_dumps, warnings })
}

/// Disables core dumps, which would contain keys. This also stops other processes of the same user from reading this
/// process's memory.
pub fn forbid_core_dumps() -> Result<()> {
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })
        .and_then(|()| rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable))
        .context("cannot forbid core dumps")
}

#[cfg(test)]
mod tests;
