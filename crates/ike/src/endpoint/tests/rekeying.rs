use super::network::parse_message;
use super::*;
use crate::TunnelState;
use crate::v2::wire::{Exchange, NotifyKind, Payload};

#[derive(Clone, Copy, Debug)]
enum SaKind {
    Child,
    Ike,
}

fn start_rekey(network: &mut Network, side: usize, kind: SaKind) {
    let endpoint = &mut network.hosts[side].endpoint;
    assert!(match kind {
        SaKind::Child => endpoint.rekey_children(network.now, TunnelId(0)),
        SaKind::Ike => endpoint.rekey_ike(network.now, TunnelId(0)),
    });
}

#[test]
fn frequent_rekeys_on_lossy_link_lose_no_packet() {
    for seed in 0..60 {
        let mut configs = make_initiator_configs();
        for config in &mut configs {
            (config.rekey_after, config.ike_rekey_after) = (secs(1), secs(3));
        }
        let mut network = Network::connected(seed, configs);
        network.link = Link::LOSSY;
        network.run_with_traffic(secs(40));
        network.assert_lossless();
        network.assert_converges();
        let counts = [LEFT, RIGHT].map(|side| (network.get_status(side).rekeys, network.get_status(side).ike_rekeys));
        assert!(counts[LEFT] == counts[RIGHT] && counts[LEFT].0 > 5 && counts[LEFT].1 > 1, "seed {seed}: {counts:?}");
    }
}

#[test]
fn simultaneous_rekey_converges_after_single_fault() {
    let mut seed = 0;
    for kinds in [[SaKind::Child, SaKind::Child], [SaKind::Ike, SaKind::Ike], [SaKind::Child, SaKind::Ike]] {
        for action in [
            PacketAction::Drop,
            PacketAction::Duplicate,
            PacketAction::Delay(millis(3)),
            PacketAction::Delay(millis(900)),
        ] {
            // Each position is repeated, so that each host wins some collisions.
            for fault_position in (0..14).cycle().take(56) {
                seed += 1;
                let mut network = Network::connected(
                    seed,
                    if seed % 3 == 0 { change_both(make_hub_configs(), disable_ml_kem) } else { make_hub_configs() },
                );
                let mut positions = 0..;
                network.fault_injector =
                    Box::new(
                        move |_, _| if positions.next() == Some(fault_position) { action } else { PacketAction::Pass },
                    );
                for side in [LEFT, RIGHT] {
                    start_rekey(&mut network, side, kinds[side]);
                }
                network.run_with_traffic(secs(5));
                network.assert_lossless();
                network.assert_converges();
                let status = network.get_status(LEFT);
                let expected = if matches!(kinds, [SaKind::Child, SaKind::Ike]) { 2 } else { 1 };
                assert_eq!(status.rekeys + status.ike_rekeys, expected, "seed {seed}");
            }
        }
    }
}

#[test]
fn rekey_responder_sends_on_old_child_sa_until_delete() {
    let mut network = Network::connected(1, make_hub_configs());
    let old = network.get_child(RIGHT).inbound_spi;
    network.fault_injector = Box::new(|_, transmit| match parse_message(transmit).unwrap().0.exchange {
        Exchange::INFORMATIONAL => PacketAction::Delay(millis(300)),
        _ => PacketAction::Pass,
    });
    for _ in 0..3 {
        network.rekey_child(LEFT);
    }
    network.run_with_traffic(millis(200));
    assert_eq!((network.get_child(RIGHT).inbound_spi, network.hosts[RIGHT].installed.len()), (old, 2));
    network.run_with_traffic(millis(1800));
    assert!(network.get_child(RIGHT).inbound_spi != old && network.hosts[RIGHT].installed.contains_key(&old));
    network.assert_converges();
    assert_eq!(network.get_status(LEFT).rekeys, 1);
}

#[test]
fn delete_before_rekey_response_leaves_no_orphan_child_sa() {
    let mut network = Network::connected(8, change_both(make_hub_configs(), disable_ml_kem));
    let mut is_first = true;
    network.fault_injector =
        Box::new(
            move |side, _| {
                if side == RIGHT && std::mem::take(&mut is_first) { PacketAction::Drop } else { PacketAction::Pass }
            },
        );
    network.rekey_child(LEFT);
    network.run(millis(2));
    let successor = network.hosts[RIGHT].endpoint.tunnels[TunnelId(0)].child_spis()[1];
    network.hosts[RIGHT].delete_child(successor);
    network.run_with_traffic(secs(2));
    network.assert_lossless();
    network.assert_converges();
    assert_eq!(network.hosts[LEFT].initiation_count, 1);
}

#[test]
fn pfs_is_default_and_switches_to_required_group() {
    for (esp, group) in [("aes128gcm16", 31), ("aes128gcm16-modp2048", 14)] {
        let [left, mut right] = make_hub_configs();
        right.esp = parse_list(esp);
        let mut network = Network::connected(2, [left, right]);
        for side in [LEFT, RIGHT] {
            network.rekey_child(side);
            network.run_with_traffic(secs(1));
            let response = network.list_messages(1 - side, Exchange::CREATE_CHILD).pop().unwrap();
            assert_eq!(response.find_key_exchange().unwrap().0, group);
        }
        network.assert_lossless();
        assert_eq!(network.get_status(RIGHT).rekeys, 2);
    }
}

#[test]
fn rekey_without_pfs_is_rejected_only_if_group_is_configured() {
    for (esp, expected) in [("aes128gcm16", None), ("aes128gcm16-x25519", Some(NotifyKind::NO_PROPOSAL_CHOSEN))] {
        let [left, mut right] = make_hub_configs();
        right.esp = parse_list(esp);
        let mut network = Network::connected(3, [left.clone(), right]);
        let mut request = make_child_request(&left, 999);
        request.0.push(Payload::Notify(NotifyKind::REKEY_SA.with_spi(network.get_child(LEFT).inbound_spi)));
        let response = network.send_request(LEFT, Exchange::CREATE_CHILD, &request);
        assert_eq!((response.find_error(), response.find_key_exchange()), (expected, None));
    }
}

#[test]
fn rejected_pfs_rekey_is_retried_without_key_exchange() {
    let mut network = Network::connected(4, make_hub_configs());
    network.rekey_child(LEFT);
    let request = network.hosts[LEFT].endpoint.poll_transmit().unwrap();
    let path = network.make_path_to(RIGHT, crate::NAT_PORT);
    let (id, header) = (network.get_session_id(RIGHT), parse_message(&request).unwrap().0);
    network.hosts[RIGHT].endpoint.update_session(id, |session, context| {
        session.send_response(context.services, path, &header, NotifyKind::NO_PROPOSAL_CHOSEN.into());
    });
    network.run_with_traffic(secs(1));
    assert_eq!(network.list_messages(LEFT, Exchange::CREATE_CHILD).pop().unwrap().find_key_exchange(), None);
    assert_eq!(network.get_status(LEFT).rekeys, 1);
    network.assert_lossless();
}

#[test]
fn small_pfs_groups_need_legacy() {
    for legacy in [false, true] {
        let [mut left, mut right] = make_hub_configs();
        (left.esp, right.legacy) = (parse_list("aes128gcm16-modp1024"), legacy);
        let mut network = Network::connected(5, [left, right]);
        network.rekey_child(LEFT);
        network.run(secs(1));
        assert_eq!(network.get_status(RIGHT).rekeys, u64::from(legacy));
        assert_eq!(network.get_error(RIGHT).contains("legacy = true"), !legacy);
    }
}

#[test]
fn child_sa_with_failing_rekey_expires_and_tunnel_reconnects() {
    let [mut left, mut right] = make_hub_configs();
    (left.esp, right.esp, left.rekey_after) =
        (parse_list("aes128gcm16-ecp256"), parse_list("aes128gcm16-x25519"), secs(10));
    let mut network = Network::connected(6, [left, right]);
    let first = network.get_child(LEFT).inbound_spi;
    network.run(secs(34));
    assert_eq!((network.get_child(LEFT).inbound_spi, network.get_status(LEFT).state), (first, TunnelState::Up));
    assert!(network.get_error(LEFT).contains("no ESP proposal"));
    network.run(secs(6));
    assert!(!network.hosts[LEFT].installed.contains_key(&first));
    assert_eq!(
        (network.get_status(LEFT).state, network.hosts[RIGHT].endpoint.iter_ike_sas().count()),
        (TunnelState::Up, 1)
    );
}

#[test]
fn ike_sa_with_failing_rekey_expires() {
    let [mut left, right] = make_hub_configs();
    left.ike_rekey_after = secs(10);
    let mut network = Network::connected(9, [left, right]);
    network.reconfigure(RIGHT, |config| config.ike = parse_list("3des-md5-modp1024"));
    network.run(secs(34));
    assert!(network.get_status(LEFT).state == TunnelState::Up && network.get_error(LEFT).contains("no IKE proposal"));
    network.run(secs(4));
    assert!(network.hosts.iter().all(|host| host.installed.is_empty() && host.endpoint.sessions.is_empty()));
}

#[test]
fn ike_rekey_switches_to_requested_group() {
    let mut network = Network::connected(7, make_hub_configs());
    network.reconfigure(RIGHT, |config| config.ike = parse_list("aes256-sha384-ecp384"));
    start_rekey(&mut network, LEFT, SaKind::Ike);
    network.run(secs(1));
    assert_eq!(network.get_status(LEFT).ike_suite.unwrap(), "aes256-sha384-prfsha384-ecp384");
    network.rekey_child(RIGHT);
    network.assert_converges();
}
