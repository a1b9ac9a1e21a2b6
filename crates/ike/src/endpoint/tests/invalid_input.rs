use std::net::{Ipv6Addr, SocketAddr};

use rand::RngExt;

use super::network::{parse_message, reverse_path};
use super::*;
use crate::endpoint::half_open::{COOKIE_THRESHOLD, MAX_HALF_OPEN};
use crate::v2::wire::{Exchange, Header, NotifyKind, Payload, Payloads};
use crate::{Discard, NAT_PORT, PORT, Path, TunnelState};

#[test]
fn discarded_datagram_returns_its_reason() {
    let mut network = Network::connected(2, make_hub_configs());
    let (auth_request, auth_response) =
        (network.find_first_sent(LEFT, Exchange::AUTH), network.find_first_sent(RIGHT, Exchange::AUTH));
    let flipped = |index: usize| {
        let mut bytes = auth_request.bytes.clone();
        bytes[index] ^= 1;
        bytes
    };
    let path = network.make_path_to(RIGHT, NAT_PORT);
    assert_eq!(network.inject(RIGHT, path, &[0xff]), Ok(()));
    assert_eq!(network.inject(RIGHT, path, &flipped(0)), Err(Discard::Malformed));
    assert_eq!(network.inject(RIGHT, path, &flipped(5)), Err(Discard::UnknownSa));
    assert_eq!(network.inject(RIGHT, path, &flipped(60)), Err(Discard::AuthFailed));
    assert_eq!(network.inject(LEFT, reverse_path(&auth_response), &auth_response.bytes), Err(Discard::Unexpected));

    let unknown_source = Path { remote: "192.0.2.99:500".parse().unwrap(), ..network.make_path_to(LEFT, PORT) };
    assert_eq!(network.inject(LEFT, unknown_source, &network.sent[0].1.bytes.clone()), Err(Discard::Unexpected));
    assert!(network.hosts[LEFT].endpoint.poll_transmit().is_none());
}

#[test]
fn spoofed_rejection_does_not_stop_initiation() {
    let mut network = Network::new(3, make_hub_configs());
    network.run(Duration::ZERO);
    let request = network.sent[0].1.clone();
    let rejection =
        parse_message(&request).unwrap().0.to_response().emit_unprotected(&NotifyKind::NO_PROPOSAL_CHOSEN.into());
    assert_eq!(network.inject(LEFT, request.path, &rejection), Ok(()));
    network.run(millis(10));
    network.assert_up();
}

#[test]
fn unknown_critical_payload_is_rejected_and_invalid_syntax_deletes_sa() {
    let mut network = Network::connected(4, make_hub_configs());
    let response = network.send_raw_request(LEFT, Exchange::INFORMATIONAL, 200, &[0, 0x80, 0, 4]);
    assert_eq!(response, NotifyKind::UNSUPPORTED_CRITICAL_PAYLOAD.with_data(&[200]).into());
    assert_eq!(network.send_raw_request(LEFT, Exchange::INFORMATIONAL, 200, &[0, 0, 0, 4]), Payloads::default());
    network.assert_up();
    assert_eq!(network.send_raw_request(LEFT, Exchange::INFORMATIONAL, 200, &[0]), NotifyKind::INVALID_SYNTAX.into());
    assert_eq!(network.get_status(RIGHT).state, TunnelState::Down);
}

/// Sends the right host one IKE_SA_INIT request from each source. Unless `is_spoofed`, a requested cookie is returned.
fn send_flood(network: &mut Network, sources: impl Iterator<Item = u128>, is_spoofed: bool) {
    let sample = network.sent[0].1.clone();
    let (header, first_payload, message) = parse_message(&sample).unwrap();
    let request = Payloads::parse(first_payload, &message[Header::LEN..]).unwrap();
    for source in sources {
        let header = Header { initiator_spi: IkeSpi(network.rng.random()), ..header };
        let path = Path { remote: SocketAddr::new(Ipv6Addr::from(source << 64).into(), PORT), ..reverse_path(&sample) };
        let outcome = network.inject(RIGHT, path, &header.emit_unprotected(&request));
        let reply = network.hosts[RIGHT].endpoint.poll_transmit().unwrap();
        if outcome == Err(Discard::Busy) && !is_spoofed {
            let (_, first_payload, message) = parse_message(&reply).unwrap();
            let cookie: Vec<Payload> = Payloads::parse(first_payload, &message[Header::LEN..]).unwrap().0;
            let with_cookie = Payloads([cookie, request.0.clone()].concat());
            let _ = network.inject(RIGHT, path, &header.emit_unprotected(&with_cookie));
            network.hosts[RIGHT].endpoint.poll_transmit();
        }
    }
}

#[test]
fn replies_and_key_exchanges_are_rate_limited_per_address() {
    for (configs, expected) in [(make_hub_configs(), 2000), (make_initiator_configs(), 5000 - COOKIE_THRESHOLD)] {
        let mut network = Network::connected(6, configs);
        let sample = network.find_first_sent(LEFT, Exchange::INIT);
        let mut replies = 0;
        for spi in 1..=5000u64 {
            let _ = network.inject(RIGHT, reverse_path(&sample), &[&spi.to_be_bytes(), &sample.bytes[8..]].concat());
            replies += usize::from(network.hosts[RIGHT].endpoint.poll_transmit().is_some());
        }
        assert_eq!(replies - COOKIE_THRESHOLD, expected);
    }

    let mut network = Network::connected(
        7,
        change_both(make_hub_configs(), |config| config.ike = parse_list("aes128-sha256-modp4096")),
    );
    send_flood(&mut network, std::iter::repeat_n(7, 200), false);
    assert_eq!(network.hosts[RIGHT].endpoint.iter_ike_sas().count() - 1, 156);
    network.restart(LEFT);
    network.run(millis(10));
    network.assert_up();
}

#[test]
fn sa_init_flood_is_bounded_and_real_peer_connects() {
    let mut network = Network::connected(5, make_hub_configs());
    let half_open = |network: &Network| network.hosts[RIGHT].endpoint.iter_ike_sas().count() - 1;
    send_flood(&mut network, 1..2000, true);
    assert_eq!(half_open(&network), COOKIE_THRESHOLD);
    send_flood(&mut network, 1..1200, false);
    assert_eq!(half_open(&network), MAX_HALF_OPEN);

    // The real peer's SA is half-open while one address sends more requests than the table holds.
    network.restart(LEFT);
    network.run(millis(4));
    send_flood(&mut network, std::iter::repeat_n(7, 1200), false);
    network.run(millis(10));
    network.assert_up();
    network.assert_converges();
}
