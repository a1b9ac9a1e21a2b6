//! Drops root and every capability.

use anyhow::{Context, Result, bail};
use nix::unistd::{Gid, Uid, User, geteuid, setgroups, setresgid, setresuid};
use rustix::thread::{CapabilitySet, CapabilitySets};

/// The user that the gateway process runs as.
pub enum Account {
    /// The user named by `--user`. Failing to change to it is an error.
    Named(UserAndGroup),
    /// The default when started as root. A container or a user namespace may forbid the change, which is only a
    /// warning.
    Default(UserAndGroup),
    /// The user that started the process.
    Unchanged,
}

type UserAndGroup = (Uid, Gid);

const DEFAULT_USERS: [&str; 2] = ["sprat", "nobody"];
/// For a container with no user database.
const NOBODY: UserAndGroup = (Uid::from_raw(65534), Gid::from_raw(65534));

impl Account {
    /// Resolves `name`, the value of `--user`, which is a user name or a uid. Without it, root selects `sprat` or
    /// `nobody`.
    pub fn choose(name: Option<&str>) -> Result<Self> {
        let ids = |user: User| (user.uid, user.gid);
        let Some(name) = name.map(str::trim) else {
            let find = |name| User::from_name(name).ok()?.filter(|user| !user.uid.is_root());
            let default = || Self::Default(DEFAULT_USERS.into_iter().find_map(find).map_or(NOBODY, ids));
            return Ok(if geteuid().is_root() { default() } else { Self::Unchanged });
        };
        let found = User::from_name(name).with_context(|| format!("cannot look up the user {name:?}"))?;
        match (found.map(ids), name.parse()) {
            (Some((uid, _)), _) if uid.is_root() => bail!("--user {name} is root; name another user"),
            (Some(ids), _) => Ok(if ids.0 == geteuid() { Self::Unchanged } else { Self::Named(ids) }),
            (None, Ok(number @ 1..)) if number != u32::MAX => {
                Ok(Self::Named((Uid::from_raw(number), Gid::from_raw(number))))
            }
            (None, _) => bail!("there is no user {name:?}; make one with `useradd --system`, or leave out --user"),
        }
    }

    /// Changes to this user and drops every capability. Returns a warning if the process still has uid 0.
    pub(super) fn drop_privileges(&self) -> Result<Option<String>> {
        // Needs CAP_SETPCAP. Without it, no_new_privs prevents gaining the capabilities of the bounding set.
        for bit in 0..u64::BITS {
            let _ = rustix::thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit));
        }
        let change = |&(uid, gid): &UserAndGroup| {
            let changed =
                setgroups(&[]).and_then(|()| setresgid(gid, gid, gid)).and_then(|()| setresuid(uid, uid, uid));
            changed.map_err(|error| {
                format!("cannot change to uid {uid}: {}; grant CAP_SETUID and CAP_SETGID", error.desc())
            })
        };
        let warning = match self {
            Self::Named(ids) => change(ids).map(|()| None).map_err(anyhow::Error::msg)?,
            Self::Default(ids) => change(ids).err().map(|cause| format!("the gateway stays uid 0, since it {cause}")),
            Self::Unchanged => None,
        };
        // This also clears the ambient set.
        let none = CapabilitySet::empty();
        rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
            .context("cannot give up capabilities")?;
        Ok(warning)
    }
}

pub fn list_capabilities() -> Result<Vec<String>> {
    Ok(rustix::thread::capabilities(None)?.permitted.iter_names().map(|(name, _)| format!("CAP_{name}")).collect())
}
