//! What two peers negotiate, independently of the message format: algorithms, key exchanges, identities,
//! authentication methods, traffic selectors and NAT traversal.

pub mod authentication;
pub mod group;
pub mod identity;
pub mod narrowing;
pub mod nat;
pub mod proposal;
pub mod transform;
