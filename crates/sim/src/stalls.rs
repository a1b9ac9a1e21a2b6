//! Random stalls for one side of a handshake.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};

/// The default never stalls.
#[derive(Default)]
pub struct Stalls(Option<Random>);

/// Alternates periods of no, partial and continuous stalling, so that queues run both full and empty.
struct Random {
    rng: Xoshiro256PlusPlus,
    cycles_left: u32,
    stalls_in_16: u32,
}

impl Stalls {
    pub fn random(rng: &mut impl Rng) -> Self {
        Self(Some(Random { rng: Xoshiro256PlusPlus::from_rng(rng), cycles_left: 0, stalls_in_16: 0 }))
    }

    /// Whether to stall in this cycle.
    #[inline]
    pub fn should_stall(&mut self) -> bool {
        let Some(Random { rng, cycles_left, stalls_in_16 }) = &mut self.0 else { return false };
        if *cycles_left == 0 {
            *stalls_in_16 = [0, 0, 0, 0, 2, 8, 13, 16][rng.random_range(0..8)];
            let max_cycles = 1 << rng.random_range(2..=9);
            *cycles_left = rng.random_range(1..=max_cycles);
        }
        *cycles_left -= 1;
        rng.next_u32() % 16 < *stalls_in_16
    }
}
