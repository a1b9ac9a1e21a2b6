//! Failures that operators have reported in other implementations. Simultaneous rekeys are in `rekeying`, simultaneous
//! initiation in `connecting`, peers that split subnets in `subnets`, and error messages in `diagnosis`.

use super::network::parse_message;
use super::*;
use crate::v2::wire::{Exchange, NotifyKind};
use crate::{NAT_PORT, Path, TunnelState};

#[test]
fn delete_immediately_after_rekey_loses_no_packet() {
    for configs in [make_hub_configs(), change_both(make_hub_configs(), disable_ml_kem)] {
        let mut network = Network::connected(1, configs);
        for _ in 0..50 {
            network.rekey_child(LEFT);
            network.send_traffic();
            network.run(millis(1));
        }
        assert!(network.get_status(RIGHT).rekeys >= 8);
        network.assert_converges();
        network.assert_lossless();
    }
}

#[test]
fn child_sa_rekeyed_twice_sends_on_later_successor() {
    let mut network = Network::connected(2, make_hub_configs());
    let (old, config) = (network.get_child(LEFT).inbound_spi, network.hosts[LEFT].configs[0].clone());
    let mut request = make_child_request(&config, 999);
    request.0.push(Payload::Notify(NotifyKind::REKEY_SA.with_spi(old)));
    assert_eq!(network.send_request(LEFT, Exchange::CREATE_CHILD, &request).find_error(), None);
    network.rekey_child(LEFT);
    network.run_with_traffic(secs(3));
    network.assert_lossless();
    // The unused Child SA is detected when its own rekey is due.
    network.run(secs(3600));
    network.assert_converges();
}

#[test]
fn nat_port_change_is_followed_on_next_packet() {
    let mut network = Network::new(3, make_hub_configs());
    network.nat_offset = Some(10_000);
    network.run(secs(1));
    network.sent.clear();
    network.nat_offset = Some(20_000);
    network.run_with_traffic(millis(20));
    assert_eq!(network.get_child(RIGHT).path.remote.port(), 20_000 + NAT_PORT);
    network.lost_count = 0;
    network.run_with_traffic(secs(1));
    network.assert_lossless();
    assert!(network.sent.is_empty(), "no IKE was needed");

    // One replayed packet could permanently redirect the host behind the NAT, so it ignores a new address.
    let ChildSaParameters { inbound_spi, path, .. } = *network.get_child(LEFT);
    network.hosts[LEFT].endpoint.report_peer_address(network.now, inbound_spi, "203.0.113.9:4500".parse().unwrap());
    network.run(millis(1));
    assert_eq!(network.get_child(LEFT).path, path);
    network.rekey_child(RIGHT);
    network.assert_converges();
}

#[test]
fn ike_flow_is_refreshed_during_raw_esp_traffic() {
    let mut network =
        Network::connected(4, change_both(make_hub_configs(), |config| config.encapsulation = Encapsulation::Raw));
    // Only the left host's packets refresh its firewall, and the right host simulates a peer without keepalives.
    network.hosts[RIGHT].endpoint.services.timers.cancel(Timer::Keepalive(network.get_session_id(RIGHT)));
    for _ in 0..10 {
        network.sent.clear();
        network.run_with_traffic(secs(21));
        assert!(network.sent.iter().any(|(side, sent)| *side == LEFT && parse_message(sent).is_some()));
    }
    network.rekey_child(RIGHT);
    network.run_with_traffic(secs(1));
    assert_eq!(network.get_status(LEFT).rekeys, 1);
    network.assert_lossless();
}

#[test]
fn tunnel_recovers_after_long_outage_or_dns_change() {
    for (address, outage_secs) in [(ADDRESSES[RIGHT], 3600), ("192.0.2.77".parse().unwrap(), 0)] {
        let [mut left, mut right] = make_hub_configs();
        (left.remote_address, left.remote_id) = (None, "hub.example".parse().ok());
        right.local_id = left.remote_id.clone();
        let mut network = Network::connected(5, [left, right]);
        network.hosts[RIGHT].is_running = false;
        network.run(secs(outage_secs));
        network.hosts[RIGHT].address = address;
        network.restart(RIGHT);
        network.run(secs(31));
        network.assert_up();
        assert!(network.get_child(LEFT).path.remote.ip() == address && network.get_status(LEFT).post_quantum);
        network.assert_converges();
    }
}

#[test]
fn branch_with_new_address_is_matched_by_identity() {
    let mut network = Network::connected(6, make_hub_configs());
    network.hosts[LEFT].address = "203.0.113.5".parse().unwrap();
    network.run(secs(31));
    assert_eq!(network.get_child(RIGHT).path.remote.ip(), network.hosts[LEFT].address);
    assert_eq!(network.get_status(RIGHT).peer_identity.unwrap(), "branch.example");
    network.assert_converges();
}

#[test]
fn redundant_tunnels_fail_and_recover_independently() {
    let uplinks = [ADDRESSES[RIGHT], "198.51.100.2".parse().unwrap()];
    let [left, right] =
        change_both(make_hub_configs(), |config| config.dpd = DpdConfig { delay: secs(1), timeout: secs(2) });
    let hub = "hub.example".parse::<crate::Identity>().ok();
    let left =
        uplinks.map(|address| TunnelConfig { remote_address: Some(address), remote_id: hub.clone(), ..left.clone() });
    let right =
        uplinks.map(|address| TunnelConfig { local_address: Some(address), local_id: hub.clone(), ..right.clone() });
    let mut network = Network::with_tunnels(7, [left.into(), right.into()]);
    network.assert_converges();
    let states = |network: &Network| {
        [LEFT, RIGHT].map(|side| {
            [0, 1].map(|index| network.hosts[side].endpoint.get_status(TunnelId(index)).state == TunnelState::Up)
        })
    };
    let standby = *network.hosts[LEFT].installed.iter().find(|(_, child)| child.tunnel == TunnelId(1)).unwrap().0;

    let is_cut = move |Path { local, remote }| [local.ip(), remote.ip()].contains(&uplinks[0]);
    network.fault_injector =
        Box::new(move |_, sent| if is_cut(sent.path) { PacketAction::Drop } else { PacketAction::Pass });
    network.run(secs(3));
    assert_eq!(states(&network), [[false, true]; 2]);
    network.assert_converges();
    assert!(network.hosts[LEFT].sending.contains(&standby));
}
