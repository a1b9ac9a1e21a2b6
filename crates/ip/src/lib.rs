//! Parsing and modification of the IP packets inside a tunnel. This crate performs no I/O and reads no clock.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod bytes;
pub mod checksum;
pub mod ecn;
mod fragment;
mod header;
mod mss;
#[cfg(feature = "testing")]
pub mod testing;
mod too_big;

pub use bytes::{read_be16, read_be32, write_be16};
pub use fragment::Ipv4Fragments;
pub use header::{Fragmentation, IpHeader};
pub use mss::clamp_mss;
pub use too_big::build_too_big_error;

/// The IP protocol number of ICMP.
pub const ICMP: u8 = 1;
/// The IP protocol number of TCP.
pub const TCP: u8 = 6;
/// The IP protocol number of UDP.
pub const UDP: u8 = 17;
/// The IP protocol number of ICMPv6.
pub const ICMPV6: u8 = 58;
/// The IP protocol number of SCTP.
pub const SCTP: u8 = 132;

/// The length in bytes of an IPv4 header without options.
pub const IPV4_HEADER_LEN: usize = 20;
/// The length in bytes of an IPv6 header without extension headers.
pub const IPV6_HEADER_LEN: usize = 40;
/// The length in bytes of a TCP header without options.
pub const TCP_HEADER_LEN: usize = 20;
/// The length in bytes of a UDP header.
pub const UDP_HEADER_LEN: usize = 8;

/// The packet size that every IPv4 host must accept (RFC 791 section 3.1).
pub const IPV4_MIN_MTU: usize = 576;
/// The minimum MTU of an IPv6 link (RFC 8200 section 5).
pub const IPV6_MIN_MTU: usize = 1280;
