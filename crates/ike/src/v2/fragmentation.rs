//! Reassembly of fragmented messages (RFC 7383 section 2.6).

use std::collections::BTreeMap;

use super::wire::PayloadChain;
use crate::event::Discard;

/// The plaintext of one datagram whose integrity check passed. A whole message is fragment 1 of 1.
pub struct Fragment {
    pub number: u16,
    pub total: u16,
    /// Set only in the first fragment.
    pub first_payload: u8,
    pub bytes: Vec<u8>,
}

/// The fragments received so far of the next expected message in one direction.
#[derive(Default)]
pub struct Reassembly {
    total: u16,
    fragments: BTreeMap<u16, Fragment>,
}

/// Enough for a Child SA with `MAX_SELECTORS` on each side and a long certificate chain.
pub const MAX_MESSAGE_LEN: usize = 32 * 1024;
pub const MAX_FRAGMENTS: u16 = 128;

impl Reassembly {
    /// Returns the whole message if `fragment` completes it.
    pub fn add(&mut self, fragment: Fragment) -> Result<Option<PayloadChain>, Discard> {
        if fragment.total > MAX_FRAGMENTS || !(1..=fragment.total).contains(&fragment.number) {
            return Err(Discard::Malformed);
        }
        if fragment.total == 1 {
            *self = Self::default();
            return Ok(Some((fragment.first_payload, fragment.bytes)));
        }
        // A sender that gets no response may fragment the message again, into more fragments.
        if fragment.total > self.total {
            *self = Self { total: fragment.total, ..Self::default() };
        }
        if fragment.total < self.total || self.fragments.contains_key(&fragment.number) {
            return Err(Discard::Unexpected);
        }
        if self.fragments.values().chain([&fragment]).map(|stored| stored.bytes.len()).sum::<usize>() > MAX_MESSAGE_LEN
        {
            return Err(Discard::Malformed);
        }
        self.fragments.insert(fragment.number, fragment);
        if self.fragments.len() < self.total.into() {
            return Ok(None);
        }
        let fragments = std::mem::take(self).fragments;
        Ok(Some((fragments[&1].first_payload, fragments.into_values().flat_map(|stored| stored.bytes).collect())))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn make_fragment(number: u16, total: u16, len: usize) -> Fragment {
        Fragment { number, total, first_payload: if number == 1 { 35 } else { 0 }, bytes: vec![number as u8; len] }
    }

    #[test]
    fn reassembly_accepts_any_order_and_restarts_on_larger_total() {
        let mut reassembly = Reassembly::default();
        assert_eq!(reassembly.add(make_fragment(1, 2, 9)), Ok(None));
        assert_eq!(reassembly.add(make_fragment(3, 3, 1)), Ok(None));
        assert_eq!(reassembly.add(make_fragment(2, 2, 9)), Err(Discard::Unexpected));
        assert_eq!(reassembly.add(make_fragment(1, 3, 2)), Ok(None));
        assert_eq!(reassembly.add(make_fragment(1, 3, 2)), Err(Discard::Unexpected));
        assert_eq!(reassembly.add(make_fragment(2, 3, 1)), Ok(Some((35, vec![1, 1, 2, 3]))));
        for (number, total) in [(0, 2), (3, 2), (0, 0), (1, MAX_FRAGMENTS + 1)] {
            assert_eq!(reassembly.add(make_fragment(number, total, 1)), Err(Discard::Malformed));
        }
    }

    #[test]
    fn reassembly_of_random_fragments_stays_within_limit() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut complete_count = 0;
        for _ in 0..2000 {
            let (mut reassembly, max_total) = (Reassembly::default(), rng.random_range(2..12));
            for _ in 0..50 {
                let (number, total) = (rng.random_range(0..=max_total), rng.random_range(max_total - 1..=max_total));
                if let Ok(Some((first, bytes))) =
                    reassembly.add(make_fragment(number, total, rng.random_range(0..9000)))
                {
                    assert!(first == 35 && bytes.is_sorted() && bytes.len() <= MAX_MESSAGE_LEN);
                    complete_count += 1;
                }
                assert!(
                    reassembly.fragments.values().map(|stored| stored.bytes.len()).sum::<usize>() <= MAX_MESSAGE_LEN
                );
            }
        }
        assert!(complete_count > 1000);
    }
}
