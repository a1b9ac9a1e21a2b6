//! The files in `state_dir`. The gateway encodes and parses them, and the monitor reads and writes them.

mod directory;
mod manual;
mod peers;

use anyhow::Result;
pub use directory::{StateDir, read_state_file};
pub use manual::{KeyUsage, ManualState};
pub use peers::{LastSeen, PeerState};
use serde::{Deserialize, Serialize};

/// The maximum size of a state file.
pub const MAX_FILE_BYTES: usize = 32 << 20;

/// A file in `state_dir` that the gateway may read and write.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum StateFile {
    /// `manual-keys.json`.
    ManualKeys,
    /// `peers.json`.
    Peers,
}

/// The contents of one state file, which is stored as JSON.
pub trait PersistentState: Serialize + Sized {
    /// The file that stores this state.
    const FILE: StateFile;

    /// Returns the state that a missing file stands for.
    fn empty() -> Self;

    /// Parses the file's contents. `path` is used only in error messages.
    fn parse(bytes: &[u8], path: &str) -> Result<Self>;
}

impl StateFile {
    fn name(self) -> &'static str {
        match self {
            Self::ManualKeys => "manual-keys.json",
            Self::Peers => "peers.json",
        }
    }
}
