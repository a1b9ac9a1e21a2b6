//! Security associations: the key, sequence numbers and lifetime limits of one direction.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rand::CryptoRng;
use sprat_crypto::{Framing, Key, Suite};
use sprat_ip::read_be32;

use crate::{EspLayout, RejectReason, ReplayWindow};

/// The hard byte limit of a cipher with 64-bit blocks, above which block collisions become a risk.
pub const SMALL_BLOCK_BYTE_LIMIT: u64 = 1_000_000_000;

/// The parameters and counters that inbound and outbound SAs have in common.
pub struct Sa {
    /// The Security Parameters Index.
    pub spi: u32,
    /// The encryption and integrity algorithms.
    pub suite: Suite,
    /// The ESP packet layout of `suite`.
    pub layout: EspLayout,
    /// The backend's handle of the installed keys.
    pub key: Key,
    /// Whether extended (64-bit) sequence numbers are in use.
    pub extended_sequence: bool,
    hard_byte_limit: u64,
    /// Above this byte count the SA should be rekeyed, but remains usable.
    soft_byte_limit: u64,
    packets: AtomicU64,
    bytes: AtomicU64,
}

/// An outbound SA, from which several workers may reserve sequence numbers concurrently.
pub struct OutboundSa {
    /// The parameters and counters.
    pub sa: Sa,
    last_sequence_number: AtomicU64,
    sequence_limit: AtomicU64,
}

/// An inbound SA with its replay window.
pub struct InboundSa {
    /// The parameters and counters.
    pub sa: Sa,
    /// One worker receives all packets of an SA, so this lock is not contended.
    state: Mutex<InboundState>,
}

#[derive(Clone)]
struct InboundState {
    window: ReplayWindow,
    reservation: Option<Reservation>,
}

/// The inbound sequence numbers that stable storage already records as used, for a key that outlives the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reservation {
    /// A packet with a higher sequence number must not be delivered: it would be accepted again after a crash.
    pub limit: u64,
    /// An authenticated sequence number above this triggers a new reservation.
    pub renewal_threshold: u64,
}

/// The lock on an inbound SA, held while consecutive packets of that SA are processed.
pub struct InboundSaGuard<'a> {
    sa: &'a Sa,
    state: MutexGuard<'a, InboundState>,
}

impl Sa {
    /// Creates an SA that IKE negotiated. A cipher with 64-bit blocks is limited to [`SMALL_BLOCK_BYTE_LIMIT`].
    pub fn negotiated(spi: u32, suite: Suite, key: Key, extended_sequence: bool) -> Self {
        let hard_byte_limit = if suite.cipher().is_legacy() { SMALL_BLOCK_BYTE_LIMIT } else { u64::MAX };
        Self {
            extended_sequence,
            hard_byte_limit,
            soft_byte_limit: hard_byte_limit / 2,
            ..Self::manual(spi, suite, key)
        }
    }

    /// Lowers the soft byte limit to `bytes`, unless the cipher's own soft limit is lower.
    pub fn with_soft_byte_limit(self, bytes: u64) -> Self {
        Self { soft_byte_limit: self.soft_byte_limit.min(bytes), ..self }
    }

    /// Creates a manually keyed SA. It cannot be rekeyed, so it has no byte limit.
    pub fn manual(spi: u32, suite: Suite, key: Key) -> Self {
        let (packets, bytes) = Default::default();
        Self {
            spi,
            suite,
            layout: EspLayout::new(suite),
            key,
            extended_sequence: false,
            hard_byte_limit: u64::MAX,
            soft_byte_limit: u64::MAX,
            packets,
            bytes,
        }
    }

    /// Returns a copy with zeroed counters that uses `key`, the same keys installed in another backend.
    pub fn with_key(&self, key: Key) -> Self {
        let (packets, bytes) = Default::default();
        Self { key, packets, bytes, ..*self }
    }

    /// The number of packets processed.
    pub fn packets(&self) -> u64 {
        self.packets.load(Relaxed)
    }

    /// The number of bytes processed, counting whole ESP packets.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// Returns the highest sequence number that the SA may use.
    pub fn max_sequence_number(&self) -> u64 {
        if self.extended_sequence { u64::MAX - 1 } else { u32::MAX.into() }
    }

    fn copy_state_from(&self, from: &Self) {
        self.packets.store(from.packets(), Relaxed);
        self.bytes.store(from.bytes(), Relaxed);
    }

    /// A soft limit defaults to half of the hard limit, which leaves the other half for the rekey to complete.
    fn is_soft_expired(&self, sequence: u64) -> bool {
        sequence > self.max_sequence_number() / 2 || self.bytes() > self.soft_byte_limit
    }

    fn get_framing(&self, sequence: u64) -> Framing {
        Framing::esp(self.extended_sequence.then_some((sequence >> 32) as u32))
    }
}

impl OutboundSa {
    /// Creates an SA whose first sequence number is 1.
    pub fn new(sa: Sa) -> Self {
        Self { last_sequence_number: 0.into(), sequence_limit: sa.max_sequence_number().into(), sa }
    }

    /// Continues after sequence number `last_used`. No packet can be sent until
    /// [`set_sequence_limit`](Self::set_sequence_limit) is called.
    pub fn resume(sa: Sa, last_used: u64) -> Self {
        Self { last_sequence_number: last_used.into(), sequence_limit: last_used.into(), sa }
    }

    /// Permits sequence numbers up to and including `last`.
    pub fn set_sequence_limit(&self, last: u64) {
        self.sequence_limit.store(last.min(self.sa.max_sequence_number()), Relaxed);
    }

    /// Copies the counters and sequence state of `from`, which must not be used afterwards.
    pub fn copy_state_from(&self, from: &Self) {
        self.sa.copy_state_from(&from.sa);
        self.last_sequence_number.store(from.last_sequence_number(), Relaxed);
        self.sequence_limit.store(from.sequence_limit.load(Relaxed), Relaxed);
    }

    /// Prevents further reservations, including concurrent ones, and returns the last sequence number reserved.
    pub fn close(&self) -> u64 {
        self.last_sequence_number.swap(u64::MAX, Relaxed)
    }

    /// The last sequence number reserved.
    pub fn last_sequence_number(&self) -> u64 {
        self.last_sequence_number.load(Relaxed)
    }

    /// Whether the soft limit on bytes or sequence numbers is exceeded.
    pub fn is_soft_expired(&self) -> bool {
        self.sa.is_soft_expired(self.last_sequence_number())
    }

    /// Atomically reserves sequence numbers for `packets` packets totalling `bytes` bytes. Returns `None` if that would
    /// exceed a hard limit.
    pub fn reserve_sequence_numbers(&self, packets: u64, bytes: u64) -> Option<Range<u64>> {
        let try_add = |counter: &AtomicU64, amount: u64, limit: u64| {
            counter.try_update(Relaxed, Relaxed, |used| used.checked_add(amount).filter(|&total| total <= limit)).ok()
        };
        try_add(&self.sa.bytes, bytes, self.sa.hard_byte_limit)?;
        let Some(previous) = try_add(&self.last_sequence_number, packets, self.sequence_limit.load(Relaxed)) else {
            self.sa.bytes.fetch_sub(bytes, Relaxed);
            return None;
        };
        self.sa.packets.fetch_add(packets, Relaxed);
        Some(previous + 1..previous + 1 + packets)
    }

    /// Writes the ESP header and the IV to `packet`, and returns the framing with which to seal it.
    #[inline]
    pub fn write_header(&self, packet: &mut [u8], sequence: u64, rng: &mut impl CryptoRng) -> Framing {
        let (header, iv) = packet[..self.sa.layout.inner_start()].split_at_mut(Framing::ESP_HEADER_LEN);
        header[..4].copy_from_slice(&self.sa.spi.to_be_bytes());
        header[4..].copy_from_slice(&(sequence as u32).to_be_bytes());
        self.sa.suite.write_iv(iv, sequence, rng);
        self.sa.get_framing(sequence)
    }
}

impl InboundSa {
    /// Rejects every sequence number up to `highest_seen`, which is 0 for a new SA.
    pub fn new(sa: Sa, highest_seen: u64) -> Self {
        Self { sa, state: Mutex::new(InboundState { window: ReplayWindow::new(highest_seen), reservation: None }) }
    }

    /// Rejects every sequence number up to `stored_limit`, and starts with an exhausted [`Reservation`].
    pub fn resume(sa: Sa, stored_limit: u64) -> Self {
        let inbound = Self::new(sa, stored_limit);
        inbound.lock().set_reservation(Reservation { limit: stored_limit, renewal_threshold: stored_limit });
        inbound
    }

    /// Copies the counters, replay window and reservation of `from`, which must not be used afterwards.
    pub fn copy_state_from(&self, from: &Self) {
        self.sa.copy_state_from(&from.sa);
        self.lock().state.clone_from(&from.lock().state);
    }

    /// Rejects all further packets, and returns the highest sequence number accepted.
    pub fn close(&self) -> u64 {
        std::mem::replace(&mut self.lock().state.window, ReplayWindow::new(u64::MAX)).highest()
    }

    /// Locks the replay window and the reservation.
    pub fn lock(&self) -> InboundSaGuard<'_> {
        InboundSaGuard { sa: &self.sa, state: self.state.lock().unwrap_or_else(PoisonError::into_inner) }
    }
}

impl InboundSaGuard<'_> {
    /// Checks the length and sequence number of `packet` before decryption, and returns the framing with which to open
    /// it. Modifies no state.
    #[inline]
    pub fn check_replay(&self, packet: &[u8]) -> Result<Framing, RejectReason> {
        Framing::esp(None)
            .body_len(self.sa.suite, packet.len())
            .filter(|&len| len > 0)
            .ok_or(RejectReason::Truncated)?;
        let low = read_be32(packet, 4);
        let sequence = if self.sa.extended_sequence { self.state.window.extend(low) } else { low.into() };
        self.state.window.check(sequence)?;
        Ok(self.sa.get_framing(sequence))
    }

    /// Records and counts `packet`, which must have passed [`check_replay`](Self::check_replay) and authentication.
    #[inline]
    pub fn update_replay_window(&mut self, packet: &[u8], framing: Framing) -> Result<(), RejectReason> {
        let bytes = self.sa.bytes() + packet.len() as u64;
        if bytes > self.sa.hard_byte_limit {
            return Err(RejectReason::Exhausted);
        }
        self.state.window.commit(read_sequence_number(packet, framing))?;
        // The window's lock makes this the only writer.
        self.sa.bytes.store(bytes, Relaxed);
        self.sa.packets.store(self.sa.packets() + 1, Relaxed);
        Ok(())
    }

    /// Whether `packet`, which is already in the replay window, has the highest sequence number received.
    pub fn is_newest(&self, packet: &[u8], framing: Framing) -> bool {
        read_sequence_number(packet, framing) == self.highest_seen()
    }

    /// The highest authenticated sequence number.
    pub fn highest_seen(&self) -> u64 {
        self.state.window.highest()
    }

    /// Whether the soft limit on bytes or sequence numbers is exceeded.
    pub fn is_soft_expired(&self) -> bool {
        self.sa.is_soft_expired(self.highest_seen())
    }

    /// `None` for a negotiated SA, whose keys do not survive a restart.
    #[inline]
    pub fn reservation(&self) -> Option<Reservation> {
        self.state.reservation
    }

    /// The caller raises `reservation.limit` only after storing it, and lowers it before storing it.
    pub fn set_reservation(&mut self, reservation: Reservation) {
        self.state.reservation = Some(reservation);
    }

    /// Whether an authenticated packet has passed [`Reservation::renewal_threshold`].
    #[inline]
    pub fn is_reservation_due(&self) -> bool {
        self.reservation().is_some_and(|reservation| self.highest_seen() > reservation.renewal_threshold)
    }
}

/// Returns the full sequence number of a packet for which [`InboundSaGuard::check_replay`] returned `framing`.
#[inline]
pub fn read_sequence_number(packet: &[u8], framing: Framing) -> u64 {
    u64::from(framing.sequence_high.unwrap_or(0)) << 32 | u64::from(read_be32(packet, 4))
}
