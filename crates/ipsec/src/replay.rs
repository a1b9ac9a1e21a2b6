//! The anti-replay window, as a ring of bitmap words that needs no shifting (RFC 6479).

use crate::RejectReason;

const WORD_COUNT: usize = 128;

/// The set of recently received sequence numbers of an inbound SA.
#[derive(Clone)]
pub struct ReplayWindow {
    highest: u64,
    seen: [u64; WORD_COUNT],
}

impl ReplayWindow {
    /// The window size in packets. It excludes one word of the ring, which is partially filled.
    pub const LEN: u64 = (WORD_COUNT as u64 - 1) * 64;

    /// Creates a window in which every sequence number up to `highest` counts as received. A new SA passes 0, which is
    /// never sent.
    pub fn new(highest: u64) -> Self {
        let mut seen = [u64::MAX; WORD_COUNT];
        seen[get_word_index(highest)] = u64::MAX >> (63 - highest % 64);
        Self { highest, seen }
    }

    /// The highest sequence number received.
    pub fn highest(&self) -> u64 {
        self.highest
    }

    /// Returns the extended sequence number nearest to the window whose low 32 bits are `low`. ICV verification then
    /// confirms the inferred high bits.
    #[inline]
    pub fn extend(&self, low: u32) -> u64 {
        let distance = low.wrapping_sub(self.highest as u32) as i32;
        self.highest.checked_add_signed(distance.into()).unwrap_or(low.into())
    }

    /// Fails if `sequence` is a duplicate or is below the window. Does not modify the window.
    #[inline]
    pub fn check(&self, sequence: u64) -> Result<(), RejectReason> {
        match self.highest.checked_sub(sequence) {
            Some(Self::LEN..) => Err(RejectReason::TooOld),
            Some(_) if self.seen[get_word_index(sequence)] & get_bit_mask(sequence) != 0 => Err(RejectReason::Replayed),
            _ => Ok(()),
        }
    }

    /// Records `sequence`, whose packet must have been authenticated. Repeats the check, because a duplicate may have
    /// been decrypted concurrently.
    #[inline]
    pub fn commit(&mut self, sequence: u64) -> Result<(), RejectReason> {
        self.check(sequence)?;
        if sequence > self.highest {
            let new_word_count = (sequence / 64 - self.highest / 64).min(WORD_COUNT as u64);
            for index in 0..new_word_count {
                self.seen[get_word_index(sequence - index * 64)] = 0;
            }
            self.highest = sequence;
        }
        self.seen[get_word_index(sequence)] |= get_bit_mask(sequence);
        Ok(())
    }
}

fn get_word_index(sequence: u64) -> usize {
    (sequence / 64) as usize % WORD_COUNT
}

fn get_bit_mask(sequence: u64) -> u64 {
    1 << (sequence % 64)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn window_matches_reference_set() {
        let mut rng = StdRng::seed_from_u64(6479);
        for start in [0, 1, 63, 64, 70_000, u64::from(u32::MAX) - 5000] {
            let (mut window, mut seen, mut highest) = (ReplayWindow::new(start), HashSet::new(), start);
            for _ in 0..50_000 {
                let max_distance = [3, 100, 9000, 20_000][rng.random_range(0..4)];
                let sequence = highest.saturating_add_signed(rng.random_range(-max_distance..=max_distance / 2));
                assert_eq!(window.extend(sequence as u32), sequence);
                let expected = match sequence {
                    _ if sequence + ReplayWindow::LEN <= highest => Err(RejectReason::TooOld),
                    _ if sequence <= start || !seen.insert(sequence) => Err(RejectReason::Replayed),
                    _ => Ok(()),
                };
                assert_eq!(window.commit(sequence), expected, "{sequence} with {highest} highest");
                highest = highest.max(sequence);
            }
        }
    }

    #[test]
    fn packet_reordered_by_4096_is_accepted_once() {
        let mut window = ReplayWindow::new(0);
        for sequence in 2..=4097 {
            window.commit(sequence).unwrap();
        }
        assert_eq!((window.commit(1), window.commit(1)), (Ok(()), Err(RejectReason::Replayed)));
    }
}
