//! An inbound and an outbound SA, with the state that the workers share for them.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use sprat_crypto::Key;
use sprat_ipsec::{InboundSa, OutboundSa, Selectors};
use sprat_packet_io::socket::Destination;

use super::{SaEvent, WorkerEvent, WorkerEventSender};

/// The two SAs of a Child SA or of a manually keyed tunnel.
pub struct SaPair {
    /// The ID of the tunnel that owns the pair.
    pub tunnel: usize,
    /// The index of the tunnel's TUN interface.
    pub interface: usize,
    /// The outbound SA.
    pub outbound: OutboundSa,
    /// The inbound SA.
    pub inbound: InboundSa,
    /// The inner traffic that the pair protects.
    pub selectors: Selectors,
    /// The outer addresses and encapsulation of outbound packets.
    pub destination: ArcSwap<Destination>,
    /// The maximum length of an inner packet.
    pub mtu: AtomicUsize,
    /// Whether a rejected packet had a length consistent with HMAC-SHA-256 truncated to 96 bits.
    pub has_truncated_tags: AtomicBool,
    /// The source and destination of the last authenticated packet that failed the inbound policy check.
    pub last_rejected: Mutex<Option<(IpAddr, IpAddr)>>,
    /// The peer's new address, for [`SaEvent::PeerAddressChanged`].
    pub new_peer_address: Mutex<Option<SocketAddr>>,
    /// The sequence number of the last packet that a manual SA rejected as a replay before it accepted any, or 0. It is
    /// not authenticated, and is used only in a diagnostic.
    pub initial_replay_sequence: AtomicU64,
    /// One flag per [`SaEvent`].
    event_flags: [AtomicBool; 5],
    next_to_send: AtomicU64,
}

/// The tunnel that owns an SA pair, and the interface that receives its decrypted packets.
#[derive(Clone, Copy, Debug)]
pub struct TunnelBinding {
    /// The tunnel ID.
    pub tunnel: usize,
    /// The index in [`WorkerIo::tun_queues`](crate::WorkerIo::tun_queues).
    pub interface: usize,
}

impl SaPair {
    /// Creates a pair whose MTU is the IPv6 minimum until the control plane sets it.
    pub fn new(
        TunnelBinding { tunnel, interface }: TunnelBinding,
        outbound: OutboundSa,
        inbound: InboundSa,
        selectors: Selectors,
        destination: Destination,
    ) -> Self {
        Self {
            tunnel,
            interface,
            next_to_send: (outbound.last_sequence_number() + 1).into(),
            outbound,
            inbound,
            selectors,
            destination: ArcSwap::from_pointee(destination),
            mtu: sprat_ip::IPV6_MIN_MTU.into(),
            has_truncated_tags: false.into(),
            last_rejected: None.into(),
            new_peer_address: None.into(),
            initial_replay_sequence: 0.into(),
            event_flags: Default::default(),
        }
    }

    /// Returns a copy that uses the same keys as installed in another backend. It cannot send until
    /// [`copy_state_from`](Self::copy_state_from) is called.
    pub fn clone_for_backend(&self, [outbound, inbound]: [Key; 2]) -> Self {
        Self::new(
            TunnelBinding { tunnel: self.tunnel, interface: self.interface },
            OutboundSa::resume(self.outbound.sa.with_key(outbound), 0),
            InboundSa::new(self.inbound.sa.with_key(inbound), 0),
            self.selectors.clone(),
            **self.destination.load(),
        )
    }

    /// Copies the sequence state, counters and flags of `from`. No worker may be running.
    pub fn copy_state_from(&self, from: &Self) {
        fn copy_locked<T: Copy>(to: &Mutex<T>, from: &Mutex<T>) {
            *to.lock().unwrap_or_else(PoisonError::into_inner) = *from.lock().unwrap_or_else(PoisonError::into_inner);
        }
        self.outbound.copy_state_from(&from.outbound);
        self.inbound.copy_state_from(&from.inbound);
        self.next_to_send.store(from.next_to_send.load(Acquire), Release);
        self.mtu.store(from.mtu(), Relaxed);
        self.initial_replay_sequence.store(from.initial_replay_sequence.load(Relaxed), Relaxed);
        copy_locked(&self.last_rejected, &from.last_rejected);
        copy_locked(&self.new_peer_address, &from.new_peer_address);
        self.has_truncated_tags.store(from.has_truncated_tags.load(Relaxed), Relaxed);
        for (own, other) in self.event_flags.iter().zip(&from.event_flags) {
            own.store(other.load(Relaxed), Relaxed);
        }
    }

    /// The inbound SPI, which identifies the pair.
    pub fn spi(&self) -> u32 {
        self.inbound.sa.spi
    }

    /// Sets the flag of `event`, and notifies the control plane if the flag was clear.
    #[inline]
    pub fn set_event_flag(&self, event: SaEvent, event_sender: &WorkerEventSender) {
        if !self.is_event_flag_set(event) && !self.event_flags[event as usize].swap(true, SeqCst) {
            event_sender.send(WorkerEvent::Sa { spi: self.spi(), event });
        }
    }

    /// Whether the flag of `event` is set.
    #[inline]
    pub fn is_event_flag_set(&self, event: SaEvent) -> bool {
        self.event_flags[event as usize].load(SeqCst)
    }

    /// Clears the flag of `event`, so that its next occurrence is reported.
    pub fn clear_event_flag(&self, event: SaEvent) {
        self.event_flags[event as usize].store(false, SeqCst);
    }

    /// Calls `send` once all sequence numbers before `sequences` have been sent, so that concurrent workers never
    /// reorder packets beyond the peer's replay window. Each worker sends its ranges in the order in which it reserved
    /// them, so the oldest range never waits.
    pub fn send_in_sequence_order<T>(&self, sequences: Range<u64>, send: impl FnOnce() -> T) -> T {
        let mut attempt = 0u32;
        while !self.is_next_to_send(&sequences) {
            match attempt {
                0..64 => std::hint::spin_loop(),
                64..256 => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(50)),
            }
            attempt = attempt.saturating_add(1);
        }
        let result = send();
        self.next_to_send.store(sequences.end, Release);
        result
    }

    /// Whether [`send_in_sequence_order`](Self::send_in_sequence_order) would run without waiting.
    pub fn is_next_to_send(&self, sequences: &Range<u64>) -> bool {
        self.next_to_send.load(Acquire) == sequences.start
    }

    /// The maximum length of an inner packet.
    pub fn mtu(&self) -> usize {
        self.mtu.load(Relaxed)
    }
}
