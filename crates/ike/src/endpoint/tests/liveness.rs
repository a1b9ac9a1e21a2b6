use super::*;
use crate::v2::wire::Exchange;
use crate::{Discard, NAT_PORT, TunnelState};

#[test]
fn late_or_restarted_peer_connects_immediately() {
    let mut network = Network::new(1, make_initiator_configs());
    network.hosts[RIGHT].is_running = false;
    network.run(secs(3600));
    for side in [RIGHT, RIGHT, LEFT, RIGHT] {
        network.restart(side);
        network.run(millis(10));
        network.assert_up();
        network.run_with_traffic(millis(100));
        assert_eq!(network.hosts.each_ref().map(|host| host.endpoint.sessions.len()), [1, 1]);
    }
    network.assert_lossless();
    network.assert_converges();
}

#[test]
fn dead_peer_is_detected_after_dpd_delay_plus_timeout() {
    for (delay, timeout) in [(10_000, 20_000), (1000, 1000), (100, 300), (60_000, 150_000)] {
        for is_busy in [false, true] {
            let dpd = DpdConfig { delay: millis(delay), timeout: millis(timeout) };
            let mut network = Network::connected(2, change_both(make_hub_configs(), |config| config.dpd = dpd));
            network.reports_unanswered_traffic = true;
            network.run_with_traffic(secs(1));
            network.sent.clear();
            network.run_with_traffic(secs(30));
            assert!(network.sent.is_empty(), "received traffic suppresses liveness checks");

            // Its last packet arrived 19 ms ago.
            network.hosts[RIGHT].is_running = false;
            let run = if is_busy { Network::run_with_traffic } else { Network::run };
            run(&mut network, millis(delay + timeout - 20));
            assert!(network.get_status(LEFT).state == TunnelState::Up && network.sent.len() >= 5);
            network.run(millis(2));
            assert!(
                network.get_status(LEFT).state != TunnelState::Up
                    && network.get_error(LEFT).contains("stopped responding")
            );
        }
    }
}

#[test]
fn shutdown_closes_tunnel_and_peer_reinitiates() {
    let mut network = Network::connected(3, make_hub_configs());
    network.rekey_child(RIGHT);
    network.hosts[RIGHT].endpoint.poll_transmit();
    network.hosts[RIGHT].endpoint.shutdown(network.now);
    network.run(millis(10));
    assert_eq!((network.get_status(LEFT).state, network.hosts[LEFT].sending.len()), (TunnelState::Down, 0));
    assert!(network.get_error(LEFT).contains("closed the tunnel"));
    network.restart(RIGHT);
    network.run(secs(1));
    network.assert_up();
}

#[test]
fn failed_initiation_retries_indefinitely_with_backoff() {
    let mut network = Network::new(4, make_hub_configs());
    network.hosts[LEFT].can_resolve = false;
    network.run(secs(3600));
    assert_eq!(network.get_error(LEFT), "no such name");
    assert!((120..170).contains(&network.hosts[LEFT].initiation_count));
    network.hosts[LEFT].can_resolve = true;
    network.run(secs(31));
    network.assert_up();
}

#[test]
fn peer_with_dns_name_is_accepted_after_resolution() {
    let [left, mut right] = make_initiator_configs();
    right.remote_address = None;
    let mut network = Network::connected(5, [left, right]);
    network.restart(LEFT);
    network.run(millis(10));
    network.assert_up();
}

#[test]
fn nat_mapping_is_kept_alive_and_updated_only_by_fresh_messages() {
    let mut configs = make_hub_configs();
    for config in &mut configs {
        config.encapsulation = Encapsulation::Raw;
    }
    let mut network = Network::new(6, configs);
    network.nat_offset = Some(10_000);
    network.run(secs(65));
    let keepalives: Vec<_> =
        network.sent.iter().filter(|(_, sent)| sent.bytes == [0xff]).map(|(side, _)| *side).collect();
    assert_eq!(keepalives, [LEFT; 3]);
    assert_eq!(network.get_child(RIGHT).encapsulation, Encapsulation::Udp);

    let mut elsewhere = network.get_child(RIGHT).path;
    elsewhere.remote.set_port(9);
    network.sent.clear();
    network.rekey_child(LEFT);
    network.run(secs(1));
    let last_request = network.find_first_sent(LEFT, Exchange::INFORMATIONAL).bytes;
    assert_eq!(network.inject(RIGHT, elsewhere, &last_request), Ok(()));
    assert_eq!(network.inject(RIGHT, elsewhere, &last_request[..40]), Err(Discard::Malformed));
    network.run(millis(10));
    assert_eq!(network.get_child(RIGHT).path.remote.port(), 10_000 + NAT_PORT);

    network.run(secs(2));
    network.nat_offset = Some(20_000);
    network.rekey_child(LEFT);
    network.run(millis(10));
    assert!(network.hosts[RIGHT].installed.values().all(|child| child.path.remote.port() == 20_000 + NAT_PORT));
    network.assert_converges();
}
