//! Session keys as rows of Wireshark's ESP and IKEv2 decryption tables.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use zeroize::Zeroize;

/// The exported keys of all SAs.
#[derive(Default, Serialize, Deserialize)]
pub struct Tables {
    /// The rows of the ESP SA table.
    pub esp: Vec<Row>,
    /// The rows of the IKEv2 decryption table.
    pub ike: Vec<Row>,
    /// The suites that were omitted because Wireshark does not support them.
    pub unsupported: BTreeSet<String>,
}

/// One row of a table. It contains keys, and is wiped when dropped.
#[derive(Serialize, Deserialize)]
pub struct Row(pub String);

/// Wireshark's name for ChaCha20-Poly1305. Older versions stop reading the table at a row that contains it.
pub const CHACHA20: &str = "ChaCha20 with Poly1305 [RFC7634]";

impl Drop for Row {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}
