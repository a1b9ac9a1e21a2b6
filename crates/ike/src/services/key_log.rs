//! The IKE SAs' keys, for an operator who decrypts a capture.

use std::collections::VecDeque;

use sprat_crypto::{Keys, Suite};

/// The keys of one IKE SA. In each array the initiator's value is first.
#[derive(Clone)]
pub struct IkeSaKeys {
    /// The SPIs.
    pub spis: [u64; 2],
    /// The cipher and integrity algorithm.
    pub suite: Suite,
    /// The keys with which each peer sends.
    pub keys: [Keys; 2],
}

/// The keys of the 256 most recently deleted SAs. It is disabled by default.
pub struct KeyLog<T>(Option<VecDeque<T>>);

const MAX_ENTRIES: usize = 256;

impl<T> Default for KeyLog<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> KeyLog<T> {
    /// Enables or disables the log. Disabling it drops its entries.
    pub fn set_enabled(&mut self, is_enabled: bool) {
        self.0 = is_enabled.then(|| self.0.take().unwrap_or_default());
    }

    /// Appends the result of `make_entry`, which is called only while the log is enabled.
    pub fn push(&mut self, make_entry: impl FnOnce() -> T) {
        let Some(entries) = &mut self.0 else { return };
        if entries.len() == MAX_ENTRIES {
            entries.pop_front();
        }
        entries.push_back(make_entry());
    }

    /// Returns the entries, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_log_keeps_newest_entries_only_while_enabled() {
        let mut log = KeyLog::default();
        log.push(|| unreachable!("no key is copied while the log is off"));
        log.set_enabled(true);
        for entry in 0..1000 {
            log.push(|| entry);
        }
        log.set_enabled(true);
        assert!(log.iter().copied().eq(1000 - MAX_ENTRIES..1000));
        log.set_enabled(false);
        log.set_enabled(true);
        assert_eq!(log.iter().count(), 0);
    }
}
