//! Counters of dropped packets, by cause.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use sprat_ipsec::RejectReason;
use strum::{EnumCount, IntoEnumIterator};

/// The reason why a packet was dropped. The names are metric labels, documented in `docs/reference/monitoring.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumCount, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum DropCause {
    /// The kernel's TUN queue was full.
    TunOverflow,
    /// A packet from the TUN device has an invalid IP or virtio header.
    TunMalformed,
    /// No tunnel's selectors match the outbound packet.
    NoPolicy,
    /// The tunnel for the outbound packet has no SA.
    NoSa,
    /// The packet exceeds the tunnel MTU and cannot be fragmented.
    TooBig,
    /// The SA has reached its hard limit on bytes or sequence numbers.
    SaExhausted,
    /// The crypto backend failed the job.
    BackendFailed,
    /// The outer datagram could not be sent.
    SendFailed,
    /// The socket's receive buffer, or the batch, was full.
    SocketOverflow,
    /// The ESP packet has an invalid length.
    Truncated,
    /// No inbound SA has the packet's SPI.
    UnknownSpi,
    /// The sequence number was already received.
    Replayed,
    /// The sequence number is below the replay window.
    TooOld,
    /// ICV verification failed.
    AuthFailed,
    /// A manual SA's sequence number could not be reserved on disk in time.
    Unreserved,
    /// The ESP padding is invalid.
    BadPadding,
    /// The packet is a dummy packet (RFC 4303 section 2.6).
    Dummy,
    /// The decrypted payload is not a valid IP packet.
    BadInner,
    /// The decrypted packet failed the inbound policy check.
    SelectorMismatch,
    /// The outer header is marked CE, and the inner packet is not ECN-capable.
    Congestion,
    /// The write to the TUN device failed.
    TunWriteFailed,
    /// The IKE message could not be parsed.
    IkeMalformed,
    /// No IKE SA has the message's SPIs.
    IkeUnknownSa,
    /// The IKE message failed its integrity check, or its sender failed authentication.
    IkeAuthFailed,
    /// The IKE message is late, is not valid in the IKE SA's state, or is from an unknown peer.
    IkeUnexpected,
    /// The IKE message was answered with a cookie request, or exceeded a queue or rate limit.
    IkeBusy,
}

/// One atomic counter per [`DropCause`].
#[derive(Default)]
pub struct DropCounters([AtomicU64; DropCause::COUNT]);

impl DropCounters {
    /// Counts one dropped packet.
    pub fn increment(&self, cause: impl Into<DropCause>) {
        self.add(cause.into(), 1);
    }

    /// Counts `packets` dropped packets.
    #[inline]
    pub fn add(&self, cause: DropCause, packets: u64) {
        if packets > 0 {
            self.0[cause as usize].fetch_add(packets, Relaxed);
        }
    }

    /// Returns the counter for `cause`.
    pub fn get(&self, cause: DropCause) -> u64 {
        self.0[cause as usize].load(Relaxed)
    }

    /// Returns every counter, keyed by the name of its cause.
    pub fn get_counts_by_name(&self) -> BTreeMap<String, u64> {
        DropCause::iter().map(|cause| (cause.to_string(), self.get(cause))).collect()
    }
}

impl From<RejectReason> for DropCause {
    fn from(reject: RejectReason) -> Self {
        match reject {
            RejectReason::Truncated => Self::Truncated,
            RejectReason::Replayed => Self::Replayed,
            RejectReason::TooOld => Self::TooOld,
            RejectReason::Exhausted => Self::SaExhausted,
            RejectReason::BadPadding => Self::BadPadding,
            RejectReason::Dummy => Self::Dummy,
            RejectReason::BadInner => Self::BadInner,
        }
    }
}
