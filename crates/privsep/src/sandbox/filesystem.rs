//! The Landlock ruleset: no file can be written or executed, only the files that name resolution needs can be read, and
//! no TCP port can be bound. Connecting is allowed, since a CRL distribution point may name any port.

use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, LandlockStatus, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    path_beneath_rules,
};

const MAX_TESTED_ABI: ABI = ABI::V6;

const RESOLVER_FILES: [&str; 6] =
    ["/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf", "/etc/ld.so.cache"];
/// A Landlock rule applies to an inode, and DHCP clients replace resolv.conf, so the directory of each file that it may
/// link to must be readable.
const RESOLVER_DIRECTORIES: [&str; 4] = ["/etc", "/run/systemd/resolve", "/run/NetworkManager", "/run/resolvconf"];
/// The C library loads its NSS modules on first use.
const LIBRARY_DIRECTORIES: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

/// Restricts the calling thread. Returns the effective Landlock ABI version.
pub fn restrict_access(is_root: bool) -> Result<u8, String> {
    match apply_ruleset(list_readable_paths(is_root)).map_err(|error| error.to_string())? {
        LandlockStatus::Available { effective_abi, .. } => Ok(effective_abi.min(MAX_TESTED_ABI) as u8),
        LandlockStatus::NotEnabled => Err("add landlock to the kernel's lsm= list".into()),
        LandlockStatus::NotImplemented => {
            Err("it needs Linux 5.13 with CONFIG_SECURITY_LANDLOCK, and a container that allows its calls".into())
        }
    }
}

fn list_readable_paths(is_root: bool) -> Vec<PathBuf> {
    let mut paths: Vec<_> = RESOLVER_FILES.iter().chain(&LIBRARY_DIRECTORIES).map(PathBuf::from).collect();
    // Even with no capability, uid 0 owns the secrets in /etc. In a container, where the uid may be unchangeable, the
    // resolver's files are bind mounts and keep their inodes.
    if !is_root {
        let target = Path::new(RESOLVER_FILES[0]).canonicalize().ok();
        paths.extend(target.and_then(|target| Some(target.parent()?.into())));
        paths.extend(RESOLVER_DIRECTORIES.map(PathBuf::from));
    }
    paths
}

fn apply_ruleset(readable: Vec<PathBuf>) -> Result<LandlockStatus, RulesetError> {
    let restricted = Ruleset::default()
        .handle_access(AccessFs::from_all(MAX_TESTED_ABI))?
        .handle_access(AccessNet::BindTcp)?
        .scope(Scope::from_all(MAX_TESTED_ABI))?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::ReadFile))?
        .restrict_self()?;
    Ok(restricted.landlock)
}
