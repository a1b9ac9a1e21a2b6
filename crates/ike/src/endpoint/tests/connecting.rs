use super::network::parse_message;
use super::*;
use crate::v2::wire::{Exchange, Header, NotifyKind, Payload, Payloads, frame_message};
use crate::{MAX_SELECTORS, NAT_PORT, PORT};

#[test]
fn default_config_negotiates_gcm_in_udp_with_esn() {
    let mut network = Network::connected(1, make_initiator_configs());
    let child = network.get_child(LEFT);
    assert_eq!((child.suite.to_string(), child.extended_sequence), ("aes128gcm16".into(), true));
    assert_eq!((child.encapsulation, child.path), (Encapsulation::Udp, network.make_path_to(LEFT, NAT_PORT)));
    assert_ne!(*child.inbound_keys.encryption, *child.outbound_keys.encryption);
    assert_eq!(network.get_status(RIGHT).ike_suite.unwrap(), "aes128gcm16-prfsha256-x25519-ke1_mlkem768");
    network.assert_converges();
}

#[test]
fn handshake_with_any_initial_group_reaches_responder_proposal() {
    for (ike, esp) in [
        ("aes256gcm16-prfsha384-ecp384", "chacha20poly1305"),
        ("chacha20poly1305-prfsha256-ecp256", "aes256-sha384-noesn"),
        ("aes256-sha384-modp4096", "aes128-sha1"),
        ("aes192-sha512-modp1536", "aes256gcm16-modp1536"),
        ("3des-md5-modp1024", "3des-md5"),
    ] {
        let [mut left, mut right] = make_hub_configs();
        (left.ike, left.esp) = (IkeProposal::legacy_defaults(), EspProposal::legacy_defaults());
        (right.ike, right.esp) = (parse_list(ike), parse_list(esp));
        let mut network = Network::connected(2, [left, right]);
        assert!(esp.starts_with(&network.get_child(LEFT).suite.to_string()));
        network.assert_converges();
    }
}

#[test]
fn truncated_mac_follows_local_proposal() {
    let [mut left, right] = make_hub_configs();
    left.esp = parse_list("aes128-sha256_96");
    let network = Network::connected(3, [left, right]);
    assert_eq!([LEFT, RIGHT].map(|side| network.get_child(side).suite.tag_len()), [12, 16]);
}

#[test]
fn simultaneous_initiation_converges_without_packet_loss() {
    for seed in 0..100 {
        let mut network = Network::new(seed, make_initiator_configs());
        network.link = if seed % 4 == 0 { Link::LOSSLESS } else { Link::LOSSY };
        let is_complete = |host: &Host| !host.sending.is_empty() && !host.has_outstanding_request();
        while !network.hosts.iter().all(is_complete) {
            network.run(millis(1));
        }
        network.run_with_traffic(secs(10));
        network.assert_lossless();
        network.assert_converges();
    }
}

#[test]
fn simultaneous_initiation_converges_when_peer_deletes_no_duplicate() {
    for seed in 0..20 {
        let mut network = Network::new(seed, make_initiator_configs());
        for _ in 0..100 {
            network.run_with_traffic(millis(20));
            network.hosts[RIGHT].endpoint.services.timers.cancel(Timer::DeleteDuplicates(TunnelId(0)));
        }
        assert_eq!((network.lost_count, network.hosts[RIGHT].endpoint.iter_ike_sas().count()), (0, 1));
        network.assert_converges();
    }
}

#[test]
fn raw_esp_is_used_only_if_both_peers_configure_it() {
    use Encapsulation::{Raw, Udp};
    for (preferences, expected, port) in
        [([Raw, Raw], Raw, PORT), ([Raw, Udp], Udp, NAT_PORT), ([Udp, Raw], Udp, NAT_PORT)]
    {
        let mut configs = make_hub_configs();
        [configs[LEFT].encapsulation, configs[RIGHT].encapsulation] = preferences;
        let mut network = Network::connected(4, configs);
        assert_eq!(
            (network.get_child(RIGHT).encapsulation, network.get_child(RIGHT).path.remote.port()),
            (expected, port)
        );
        network.assert_converges();
        assert!(network.sent.iter().all(|(_, transmit)| transmit.bytes.len() > 1), "no keepalives without a NAT");
    }
}

/// Makes the left host a peer that lacks the extensions `kinds`, by editing its IKE_SA_INIT before AUTH covers it.
pub fn connect_without(kinds: &[NotifyKind], configs: [TunnelConfig; 2]) -> Network {
    let mut network = Network::new(5, configs);
    network.fault_injector = Box::new(|_, _| PacketAction::Drop);
    network.run(millis(1));
    let request = &mut network.hosts[LEFT].endpoint.sa_init_initiators.values_mut().next().unwrap().request;
    let mut payloads = Payloads::parse(request.message[0][16], &request.message[0][Header::LEN..]).unwrap();
    payloads.0.retain(|payload| !matches!(payload, Payload::Notify(notify) if kinds.contains(&notify.kind)));
    request.message[0] = request.header.emit_unprotected(&payloads);
    network.fault_injector = Box::new(|_, _| PacketAction::Pass);
    network.run(millis(600));
    network
}

fn connect_without_nat_traversal(configs: [TunnelConfig; 2]) -> Network {
    connect_without(&[NotifyKind::NAT_DETECTION_SOURCE_IP, NotifyKind::NAT_DETECTION_DESTINATION_IP], configs)
}

#[test]
fn peer_without_fragmentation_gets_unfragmented_messages() {
    let network = connect_without(&[NotifyKind::FRAGMENTATION_SUPPORTED], make_hub_configs());
    network.assert_up();
    assert!(
        network.find_first_sent(LEFT, Exchange::INTERMEDIATE).bytes.len() > 4 + crate::v2::sa::MAX_UNFRAGMENTED_LEN
    );
}

#[test]
fn peer_without_nat_traversal_gets_raw_esp_or_error() {
    let network = connect_without_nat_traversal(make_hub_configs());
    assert_eq!([LEFT, RIGHT].map(|side| network.get_child(side).encapsulation), [Encapsulation::Raw; 2]);
    for side in [LEFT, RIGHT] {
        let mut configs = make_hub_configs();
        configs[side].raw_available = false;
        assert!(connect_without_nat_traversal(configs).get_error(side).contains("raw ESP"));
    }
}

#[test]
fn cookie_is_prepended_to_unchanged_request() {
    let mut network = Network::new(6, make_hub_configs());
    network.hosts[RIGHT].is_running = false;
    network.run(millis(10));
    let first = network.sent[0].1.clone();
    let (header, first_payload, message) = parse_message(&first).unwrap();
    let cookie = NotifyKind::COOKIE.with_data(b"crumb");
    let cookie_response = frame_message(first.path, &header.to_response().emit_unprotected(&cookie.clone().into()));
    assert_eq!(network.inject(LEFT, first.path, &cookie_response.bytes), Ok(()));
    assert!(network.inject(LEFT, first.path, &cookie_response.bytes).is_err());
    network.restart(RIGHT);
    network.run(millis(10));
    network.assert_up();

    let mut expected = Payloads::parse(first_payload, &message[Header::LEN..]).unwrap();
    expected.0.insert(0, Payload::Notify(cookie));
    assert_eq!(network.sent[1].1.bytes, header.emit_unprotected(&expected));
}

#[test]
fn selectors_are_narrowed_in_both_roles() {
    let [mut left, mut right] = change_both(make_hub_configs(), disable_ml_kem);
    left.selectors = parse_selectors("10.1.0.0/16 fd00:1::/64", "10.2.0.0/24 fd00:2::/64");
    right.selectors = parse_selectors("0.0.0.0/0", "10.1.7.0/24 10.9.0.0/24");
    let network = Network::connected(7, [left, right]);
    assert_eq!(network.get_child(LEFT).selectors, parse_selectors("10.1.7.0/24", "10.2.0.0/24"));
    assert_eq!(network.get_child(RIGHT).selectors, parse_selectors("10.2.0.0/24", "10.1.7.0/24"));
}

#[test]
fn child_sa_with_max_selectors_is_negotiated() {
    let make_subnets =
        |site| (0..MAX_SELECTORS).map(|index| format!("fd00:{site}:{index}::/64")).collect::<Vec<_>>().join(" ");
    let [mut left, mut right] = make_hub_configs();
    (left.selectors, right.selectors) =
        (parse_selectors(&make_subnets(1), &make_subnets(2)), parse_selectors(&make_subnets(2), &make_subnets(1)));
    let network = Network::connected(8, [left.clone(), right]);
    assert_eq!(network.get_child(LEFT).selectors, left.selectors);
}

fn make_numbered_tunnels(count: usize, named: bool) -> [Vec<TunnelConfig>; 2] {
    [LEFT, RIGHT].map(|side| {
        let tunnel = |index: usize| {
            let lan = |side| format!("fd00:{side}:{}::/64", if named { 0 } else { index });
            let name = |side| named.then(|| format!("{side}.site{index}").parse().unwrap());
            let selectors = parse_selectors(&lan(side), &lan(1 - side));
            TunnelConfig {
                local_id: name(side),
                remote_id: name(1 - side),
                selectors,
                ..make_initiator_configs()[side].clone()
            }
        };
        (0..count).map(tunnel).collect()
    })
}

#[test]
fn tunnels_between_same_addresses_coexist() {
    for (count, named) in [(3, false), (3, true), (200, false), (200, true)] {
        let mut network = Network::with_tunnels(9, make_numbered_tunnels(count, named));
        network.assert_converges();
        network.restart(RIGHT);
        network.run(millis(100));
        network.run_with_traffic(millis(40));
        network.assert_lossless();
        network.assert_converges();
    }
}

#[test]
fn suite_chosen_for_wrong_tunnel_is_corrected_on_retry() {
    let [left, mut right] = make_numbered_tunnels(2, true);
    right[1].ike = parse_list("aes256-sha384-ecp256");
    for config in &mut right {
        config.is_initiation_enabled = false;
    }
    let mut network = Network::with_tunnels(10, [left, right]);
    network.assert_converges();
    assert_eq!(
        network.hosts[RIGHT].endpoint.get_status(TunnelId(1)).ike_suite.unwrap(),
        "aes256-sha384-prfsha384-ecp256"
    );
}

#[test]
fn session_accepts_child_sas_of_tunnels_with_same_key_up_to_limit() {
    let [left, mut right] = make_numbered_tunnels(3, false);
    for config in &mut right {
        config.is_initiation_enabled = false;
    }
    right[2].authentication = make_shared_key("another key");
    let mut network = Network::with_tunnels(11, [left[..1].into(), right]);
    network.run(secs(1));
    let mut add = |tunnel: usize, spi| {
        network.send_request(LEFT, Exchange::CREATE_CHILD, &make_child_request(&left[tunnel], spi)).find_error()
    };
    assert_eq!(add(2, 999), Some(NotifyKind::TS_UNACCEPTABLE));
    for spi in 1..crate::tunnel::children::MAX_CHILDREN as u32 {
        assert_eq!(add(1, 1000 + spi), None);
    }
    assert_eq!(add(1, 2000), Some(NotifyKind::NO_ADDITIONAL_SAS));
    assert_eq!(network.hosts[RIGHT].endpoint.get_status(TunnelId(1)).state, crate::TunnelState::Up);
}
