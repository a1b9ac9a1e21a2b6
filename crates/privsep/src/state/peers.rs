//! `peers.json` in `state_dir`: the last known address of each peer that has no fixed address.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{PersistentState, StateFile};

const VERSION: u32 = 1;

/// The last known addresses of peers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerState {
    version: u32,
    /// Indexed by tunnel name.
    pub peers: BTreeMap<String, LastSeen>,
}

/// The outer addresses and ports that a tunnel last used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastSeen {
    /// This host's address.
    pub local: SocketAddr,
    /// The peer's address.
    pub remote: SocketAddr,
}

impl PersistentState for PeerState {
    const FILE: StateFile = StateFile::Peers;

    fn empty() -> Self {
        Self { version: VERSION, peers: BTreeMap::new() }
    }

    fn parse(bytes: &[u8], path: &str) -> Result<Self> {
        let state: Self = serde_json::from_slice(bytes).with_context(|| format!("{path} is damaged"))?;
        ensure!(state.version == VERSION, "{path} has format version {}", state.version);
        Ok(state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_parses() {
        let text = r#"{"version": 1, "peers": {"branch": {"local": "192.0.2.1:4500", "remote": "192.0.2.2:40001"}}}"#;
        assert_eq!(PeerState::parse(text.as_bytes(), "the file").unwrap().peers["branch"].remote.port(), 40001);
    }
}
