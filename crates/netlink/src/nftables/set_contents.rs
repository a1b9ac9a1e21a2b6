//! The elements of a set in the host's ruleset, and lookups in them.

use std::io;

use nix::libc;

use super::dump_objects;
use super::numbers::*;
use crate::raw::{AttributeReader, AttributeWriter};

pub(super) struct SetContents {
    has_intervals: bool,
    elements: Vec<Vec<u8>>,
}

impl SetContents {
    pub(super) fn read(family: u8, table: &str, set: &str, flags: u32) -> io::Result<Self> {
        let parts = dump_objects(
            libc::NFT_MSG_GETSETELEM,
            family,
            &AttributeWriter::new().with_string(TABLE, table).with_string(set::NAME, set),
        )?;
        let elements = parts.iter().flat_map(|(_, part)| AttributeReader(part).get(set::ELEMENTS).iter());
        let elements = elements.map(|(_, element)| element.0.to_vec()).collect();
        Ok(Self { has_intervals: flags & libc::NFT_SET_INTERVAL as u32 != 0, elements })
    }

    /// Looks up the key at the start of `registers`. The inner option is the matching element. The outer one is `None`
    /// for a set of concatenated ranges, which is not supported.
    pub(super) fn find(&self, registers: &[u8]) -> Option<Option<AttributeReader<'_>>> {
        fn get_key(element: AttributeReader<'_>) -> &[u8] {
            element.get(element::KEY).get(data::VALUE).0
        }
        let get_lookup_key = |element| registers.get(..get_key(element).len()).unwrap_or_default();
        let mut elements = self.elements.iter().map(|element| AttributeReader(element));
        if elements.clone().any(|element| !element.get(element::KEY_END).0.is_empty()) {
            return None;
        }
        if !self.has_intervals {
            return Some(elements.find(|element| get_key(*element) == get_lookup_key(*element)));
        }
        let is_interval_start = |element: &AttributeReader<'_>| element.get_u32(element::FLAGS).unwrap_or(0) == 0;
        let before = elements.filter(|element| get_key(*element) <= get_lookup_key(*element));
        Some(before.max_by_key(|element| (get_key(*element), is_interval_start(element))).filter(is_interval_start))
    }
}
