//! One host creates a new session: after a crash, to reauthenticate, or on an operator's command.

use super::network::{parse_message, reverse_path};
use super::*;
use crate::v2::wire::{ENCRYPTED, Exchange, Header, NotifyKind, frame_message};
use crate::{Discard, NAT_PORT, TunnelState};

#[test]
fn restarted_hub_is_reconnected_within_one_second_of_traffic() {
    for (encapsulation, nat_offset) in
        [(Encapsulation::Udp, None), (Encapsulation::Udp, Some(1000)), (Encapsulation::Raw, None)]
    {
        let mut network =
            Network::new(1, change_both(make_hub_configs(), |config| config.encapsulation = encapsulation));
        network.nat_offset = nat_offset;
        // In the later rounds the outage is long enough that a liveness check is already outstanding.
        for outage_secs in [0, 0, 3, 14, 18, 25] {
            network.run_with_traffic(secs(3));
            network.hosts[RIGHT].is_running = false;
            network.run_with_traffic(secs(outage_secs));
            network.restart(RIGHT);
            network.run_with_traffic(millis(800));
            (network.lost_count, network.unsent_count) = (0, 0);
            network.run_with_traffic(secs(4));
            network.assert_lossless();
            assert_eq!(network.hosts[LEFT].installed.len(), 1);
        }
        network.assert_converges();
    }
}

#[test]
fn restarted_peer_without_invalid_spi_is_reconnected_within_one_second() {
    let mut network = Network::connected(7, make_hub_configs());
    network.reports_unanswered_traffic = true;
    network.run_with_traffic(secs(1));
    network.restart(RIGHT);
    let is_notification = |(header, first_payload, _): (Header, u8, &[u8])| {
        header.exchange == Exchange::INFORMATIONAL && first_payload != ENCRYPTED
    };
    network.fault_injector = Box::new(move |_, sent| {
        if parse_message(sent).is_some_and(is_notification) { PacketAction::Drop } else { PacketAction::Pass }
    });
    network.run_with_traffic(millis(900));
    (network.lost_count, network.unsent_count) = (0, 0);
    network.run_with_traffic(secs(4));
    network.assert_lossless();
    network.assert_converges();
}

#[test]
fn one_way_traffic_causes_few_liveness_checks_and_no_initiation() {
    let mut network = Network::connected(8, make_hub_configs());
    network.sent.clear();
    for _ in 0..120 {
        let spi = network.get_child(LEFT).inbound_spi;
        network.hosts[LEFT].endpoint.report_unanswered_traffic(network.now, spi);
        network.run(millis(500));
    }
    assert!(
        (6..=12).contains(&network.list_messages(LEFT, Exchange::INFORMATIONAL).len())
            && network.hosts[LEFT].initiation_count == 1
    );
}

#[test]
fn restarted_hub_initiates_once_to_last_address_through_nat() {
    let mut network = Network::new(2, make_hub_configs());
    network.nat_offset = Some(1000);
    network.run(secs(1));
    let path = network.get_child(RIGHT).path;
    network.restart(RIGHT);
    assert!(network.get_error(RIGHT).starts_with("waiting for branch.example"));
    network.hosts[RIGHT].endpoint.initiate_to_last_address(network.now, TunnelId(0), path);
    network.run(millis(10));
    network.run_with_traffic(secs(1));
    network.assert_lossless();
    network.assert_converges();

    network.hosts[LEFT].is_running = false;
    network.restart(RIGHT);
    network.hosts[RIGHT].endpoint.initiate_to_last_address(network.now, TunnelId(0), path);
    network.run(secs(30));
    assert_eq!(network.hosts[RIGHT].endpoint.poll_timeout(), None, "the hub initiates only once");
}

#[test]
fn spoofed_notifications_delete_no_sa_and_are_rate_limited() {
    let mut network = Network::connected(3, make_hub_configs());
    let (ChildSaParameters { outbound_spi, inbound_spi, .. }, path) =
        (network.get_child(LEFT), network.make_path_to(LEFT, NAT_PORT));
    let (inbound_spi, unknown) = (*inbound_spi, NotifyKind::INVALID_SPI.with_data(&outbound_spi.to_be_bytes()));
    let header = Header { exchange: Exchange::INFORMATIONAL, ..parse_message(&network.sent[0].1).unwrap().0 };
    let notification = frame_message(path, &header.emit_unprotected(&unknown.into())).bytes;
    let unknown_source = crate::Path { remote: "203.0.113.9:4500".parse().unwrap(), ..path };
    assert_eq!(network.inject(LEFT, unknown_source, &notification), Err(Discard::Unexpected));

    let mut check_count = 0;
    for _ in 0..1000 {
        let _ = network.inject(LEFT, path, &notification);
        // The spoofer sees each liveness check, and responds before the peer does.
        while let Some(liveness_check) = network.hosts[LEFT].endpoint.poll_transmit() {
            let spoofed_response = parse_message(&liveness_check)
                .unwrap()
                .0
                .to_response()
                .emit_unprotected(&NotifyKind::INVALID_IKE_SPI.into());
            assert_eq!(network.inject(LEFT, path, &frame_message(path, &spoofed_response).bytes), Ok(()));
            assert_eq!(network.inject(RIGHT, reverse_path(&liveness_check), &liveness_check.bytes), Ok(()));
            check_count += 1;
        }
        network.run_with_traffic(millis(20));
    }
    network.assert_lossless();
    assert_eq!(
        (check_count, network.hosts[LEFT].initiation_count, network.get_child(LEFT).inbound_spi),
        (40, 1, inbound_spi)
    );
}

#[test]
fn auth_lifetime_triggers_make_before_break_reauthentication() {
    for asked in [LEFT, RIGHT] {
        let configs = with_subnets(make_hub_configs(), ["10.1.0.0/24", "10.2.0.0/24 10.2.1.0/24"]);
        let mut network = Network::connected(4, change_both(configs, |config| config.grouping = Grouping::PerPair));
        network.children_per_tunnel = 2;
        let old = network.get_session_id(asked);
        network.send_request(
            1 - asked,
            Exchange::INFORMATIONAL,
            &NotifyKind::AUTH_LIFETIME.with_data(&100u32.to_be_bytes()).into(),
        );
        network.run_with_traffic(secs(84));
        assert_eq!(network.get_session_id(asked), old);
        network.run_with_traffic(secs(14));
        assert!(!network.hosts[asked].endpoint.sessions.contains_key(&old));
        network.assert_lossless();
        network.assert_converges();
    }
}

#[test]
fn reauthentication_converges_with_make_or_break_first() {
    for seed in 0..20 {
        let mut network = Network::connected(seed, make_initiator_configs());
        network.link = if seed == 0 { Link::LOSSLESS } else { Link::LOSSY };
        let old = network.get_session_id(LEFT);
        network.hosts[LEFT].start_reauthentication(old);
        network.run_with_traffic(secs(15));
        network.assert_lossless();
        network.assert_converges();

        let newer = network.get_session_id(LEFT);
        assert_ne!(newer, old);
        network.hosts[LEFT].close_session(newer);
        network.run(millis(250));
        network.assert_up();
        network.assert_converges();
    }
}

#[test]
fn disabled_tunnel_has_no_sa_until_enabled() {
    for (configs, side) in [(make_initiator_configs(), LEFT), (make_hub_configs(), LEFT), (make_hub_configs(), RIGHT)] {
        // At each step of the handshake, and long after it.
        for delay_millis in [0, 1, 2, 3, 4, 5, 6, 7, 5000] {
            let mut network = Network::new(5, configs.clone());
            network.run(millis(delay_millis));
            network.hosts[side].endpoint.disable_tunnel(network.now, TunnelId(0), "taken down".into());
            for _ in 0..100 {
                network.run(Duration::ZERO);
                assert!(network.hosts[side].installed.is_empty());
                let status = network.get_status(side);
                assert_eq!(
                    (status.state, status.is_disabled, network.get_error(side)),
                    (TunnelState::Down, true, "taken down".into())
                );
                network.run(secs(1));
                assert_ne!(network.get_status(1 - side).state, TunnelState::Up);
            }
            assert!(!network.hosts[side].endpoint.rekey_ike(network.now, TunnelId(0)));
            network.hosts[side].endpoint.enable_tunnel(network.now, TunnelId(0));
            // A hub that has never had a session has no address to initiate to.
            network.run(if side == RIGHT && delay_millis < 5 { secs(30) } else { millis(10) });
            network.assert_up();
            network.assert_converges();
        }
    }
}

#[test]
fn disabled_tunnel_stops_receiving_without_delete_response() {
    let mut network = Network::connected(6, make_hub_configs());
    network.rekey_child(LEFT);
    network.run(millis(10));
    assert_eq!(network.hosts[RIGHT].installed.len(), 2);
    network.fault_injector = Box::new(|_, _| PacketAction::Drop);
    network.hosts[RIGHT].endpoint.disable_tunnel(network.now, TunnelId(0), "expired".into());
    network.run(Duration::ZERO);
    assert!(network.hosts[RIGHT].installed.is_empty());
}
