//! ESP in tunnel mode (RFC 4301, RFC 4303). This crate performs no I/O and reads no clock. A crypto backend runs the
//! ciphers.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod replay;
mod sa;
mod selector;
mod spd;
mod wire;

pub use replay::ReplayWindow;
pub use sa::{InboundSa, InboundSaGuard, OutboundSa, Reservation, SMALL_BLOCK_BYTE_LIMIT, Sa, read_sequence_number};
pub use selector::{Flow, Selector, Selectors};
pub use spd::Spd;
pub use wire::{DatagramKind, EspLayout, MIN_SPI};

/// The reason why a packet of a known SA is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RejectReason {
    /// The packet is too short, or its ciphertext is not a whole number of blocks.
    Truncated,
    /// The sequence number was already received.
    Replayed,
    /// The sequence number is below the replay window.
    TooOld,
    /// The SA has reached its hard byte limit.
    Exhausted,
    /// The padding or the pad length is invalid (RFC 4303 section 2.4).
    BadPadding,
    /// A dummy packet for traffic flow confidentiality (RFC 4303 section 2.6).
    Dummy,
    /// The payload is not a valid IP packet of the version in Next Header.
    BadInner,
}
