//! The status of the gateway process's sandbox.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

/// The active restrictions, as the kernel reports them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Privilege {
    /// The user ID.
    pub uid: u32,
    /// The group ID.
    pub gid: u32,
    /// The capabilities that the process retains.
    pub capabilities: Vec<String>,
    /// Whether the seccomp filter is active.
    pub seccomp: bool,
    /// The Landlock ABI version, if Landlock is active. Later versions restrict more.
    pub landlock: Option<u8>,
    /// Whether the process can dump core.
    pub core_dumps: bool,
    /// One message for each missing restriction, with its cause and fix.
    pub warnings: Vec<String>,
}

impl Display for Privilege {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let negation = |is_enabled: bool| if is_enabled { "" } else { "no " };
        let capabilities =
            if self.capabilities.is_empty() { "no capabilities".into() } else { self.capabilities.join(" ") };
        let landlock = self.landlock.map_or("no Landlock".into(), |version| format!("Landlock {version}"));
        write!(f, "uid {}, {capabilities}, {}seccomp, {landlock}, ", self.uid, negation(self.seccomp))?;
        write!(f, "{}core dumps", negation(self.core_dumps))
    }
}
