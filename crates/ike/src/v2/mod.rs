//! IKEv2 (RFC 7296): the wire format, key derivation, handshakes and sessions.
//!
//! A handshake is an [`SaInitInitiator`](handshake::SaInitInitiator) and then an [`Initiator`](handshake::Initiator),
//! or a [`Responder`](handshake::Responder). When IKE_AUTH succeeds, it becomes a [`Session`](session::Session).
//! `exchange` has the methods by which these types run each exchange.

mod auth_payload;
mod child_negotiation;
pub mod exchange;
mod failures;
pub mod fragmentation;
pub mod handshake;
pub mod keys;
mod nat_detection;
pub mod request;
pub mod sa;
pub mod session;
mod transcript;
mod transport;
pub mod wire;
