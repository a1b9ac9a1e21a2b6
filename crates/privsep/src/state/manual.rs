//! `manual-keys.json` in `state_dir`: the sequence number and byte count of each manual key.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{PersistentState, StateFile};

const VERSION: u32 = 1;

/// The usage of manual keys, indexed by key fingerprint. An entry remains when its key leaves the config, since the key
/// may be configured again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ManualState {
    version: u32,
    /// The keys of outbound SAs.
    pub outbound: BTreeMap<String, KeyUsage>,
    /// The keys of inbound SAs.
    pub inbound: BTreeMap<String, KeyUsage>,
}

/// How much one manual key has been used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyUsage {
    /// The SA's SPI, for information only.
    pub spi: u32,
    /// Outbound, no higher number has been sent. Inbound, no higher number has been delivered, and no
    /// number up to this is accepted after a restart.
    pub sequence: u32,
    /// The number of bytes that the key has protected.
    pub bytes: u64,
}

impl PersistentState for ManualState {
    const FILE: StateFile = StateFile::ManualKeys;

    fn empty() -> Self {
        Self { version: VERSION, outbound: BTreeMap::new(), inbound: BTreeMap::new() }
    }

    fn parse(bytes: &[u8], path: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = || format!("{path} is damaged; give both ends new manual keys, then delete it");
        let Versioned { version } = serde_json::from_slice(bytes).with_context(damaged)?;
        ensure!(version == VERSION, "{path} has format version {version}, which this sprat cannot read; upgrade it");
        serde_json::from_slice(bytes).with_context(damaged)
    }
}

#[cfg(test)]
mod tests {
    use sprat_config::{ManualSa, fingerprint};
    use sprat_crypto::Keys;

    use super::*;

    fn parse_state(text: &str) -> Result<ManualState> {
        ManualState::parse(text.as_bytes(), "the file")
    }

    #[test]
    fn version_1_parses_and_is_indexed_by_key_fingerprint() {
        let sa = ManualSa { spi: 0x1001, keys: Keys { encryption: vec![1; 16].into(), integrity: vec![2; 32].into() } };
        let text = r#"{"version": 1, "inbound": {},
            "outbound": {"6033229cd43c7b37c614a4df67696b05": {"spi": 4097, "sequence": 77, "bytes": 9000}}}"#;
        let state = parse_state(text).unwrap();
        assert_eq!(state.outbound[&fingerprint(&sa)], KeyUsage { spi: 0x1001, sequence: 77, bytes: 9000 });
        assert_eq!(parse_state(&serde_json::to_string(&state).unwrap()).unwrap(), state);
    }

    #[test]
    fn corrupt_or_newer_file_is_rejected() {
        for damaged in ["", "{", r#"{"version": 1}"#] {
            assert!(parse_state(damaged).unwrap_err().to_string().contains("is damaged"));
        }
        assert!(parse_state(r#"{"version": 2, "new": []}"#).unwrap_err().to_string().contains("format version 2"));
    }
}
