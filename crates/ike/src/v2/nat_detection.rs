//! The NAT_DETECTION notifications (RFC 7296 section 2.23).

use std::net::Ipv4Addr;
use std::net::{IpAddr, SocketAddr};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::wire::{Header, NotifyKind, Payload, Payloads};
use crate::negotiation::nat::NatStatus;
use crate::types::Path;

/// No packet has this source, so its hash makes the peer detect a NAT and use UDP encapsulation.
const FAKE_SOURCE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

pub fn build_nat_payloads(header: &Header, path: Path, force_udp: bool) -> [Payload; 2] {
    let source = if force_udp { FAKE_SOURCE } else { path.local };
    [
        Payload::Notify(NotifyKind::NAT_DETECTION_SOURCE_IP.with_data(&hash_address(header, source))),
        Payload::Notify(NotifyKind::NAT_DETECTION_DESTINATION_IP.with_data(&hash_address(header, path.remote))),
    ]
}

/// Returns `None` if the peer does not support NAT traversal.
pub fn detect_nat(header: &Header, path: Path, payloads: &Payloads, force_udp: bool) -> Option<NatStatus> {
    let is_translated = |kind, address| {
        let expected = hash_address(header, address);
        payloads.find_notify(kind)?;
        Some(!payloads.iter_notifies().any(|notify| notify.kind == kind && notify.data == expected))
    };
    let is_peer_behind_nat = is_translated(NotifyKind::NAT_DETECTION_SOURCE_IP, path.remote)?;
    let is_local_behind_nat = is_translated(NotifyKind::NAT_DETECTION_DESTINATION_IP, path.local)?;
    Some(NatStatus { is_detected: force_udp || is_peer_behind_nat || is_local_behind_nat, is_local_behind_nat })
}

fn hash_address(header: &Header, address: SocketAddr) -> Vec<u8> {
    let mut input = [header.initiator_spi.to_be_bytes(), header.responder_spi.to_be_bytes()].concat();
    match address.ip() {
        IpAddr::V4(address) => input.extend(address.octets()),
        IpAddr::V6(address) => input.extend(address.octets()),
    }
    input.extend(address.port().to_be_bytes());
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &input).as_ref().to_vec()
}
