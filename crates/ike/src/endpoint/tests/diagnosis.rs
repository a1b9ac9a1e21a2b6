use super::*;
use crate::{Discard, PORT, TunnelState};

/// Asserts that each host's last error contains its `expected` strings throughout repeated initiations.
#[track_caller]
pub fn assert_errors(configs: [TunnelConfig; 2], expected: [&[&str]; 2]) {
    let mut network = Network::new(1, configs);
    for _ in 0..40 {
        network.run(millis(3100));
        for side in [LEFT, RIGHT] {
            let error = network.get_error(side);
            assert!(expected[side].iter().all(|part| error.contains(part)), "side {side}: {error}");
            assert_eq!(error.contains("legacy"), expected[side].contains(&"legacy = true"), "{error}");
            assert_ne!(network.get_status(side).state, TunnelState::Up);
        }
    }
    assert!(
        network.hosts[LEFT].initiation_count > 4
            && network.hosts.iter().all(|host| host.endpoint.iter_ike_sas().count() < 4)
    );
}

#[test]
fn wrong_psk_is_reported_by_both_peers() {
    for (mut configs, left_error) in
        [(make_initiator_configs(), "different pre-shared key"), (make_hub_configs(), "refused us as branch.example")]
    {
        configs[RIGHT].authentication = make_shared_key("battery staple");
        assert_errors(configs, [&[left_error], &["different pre-shared key"]]);
    }
}

#[test]
fn wrong_identity_is_reported_by_both_peers() {
    let mut configs = make_hub_configs();
    configs[LEFT].local_id = "unknown.example".parse().ok();
    assert_errors(configs, [&["refused us"], &["it is unknown.example and we expect branch.example"]]);

    let mut configs = make_hub_configs();
    configs[LEFT].remote_id = "hub.example".parse().ok();
    assert_errors(
        configs,
        [&["refused us", "own is hub.example"], &["branch.example asked for hub.example and we are 192.0.2.2"]],
    );

    let mut configs = make_hub_configs();
    configs[RIGHT].local_id = "hub.example".parse().ok();
    assert_errors(configs, [&["it is hub.example and we expect 192.0.2.2"], &["refused us"]]);
}

#[test]
fn unknown_identity_is_reported_on_tunnel_with_matching_selectors() {
    let [mut left, right] = make_hub_configs();
    left.local_id = "unknown.example".parse().ok();
    let other = |index| TunnelConfig {
        remote_id: format!("branch{index}.example").parse().ok(),
        selectors: parse_selectors("10.2.0.0/24", &format!("10.3.{index}.0/24")),
        ..right.clone()
    };
    let mut network = Network::with_tunnels(5, [vec![left], (0..40).map(other).chain([right.clone()]).collect()]);
    network.run(secs(1));
    let sent: Vec<_> =
        (0..=40).map(|tunnel| network.hosts[RIGHT].endpoint.get_status(TunnelId(tunnel)).peer_identity).collect();
    assert_eq!((sent.iter().flatten().count(), sent[40].as_deref()), (1, Some("unknown.example")));
}

#[test]
fn proposal_mismatch_is_reported_by_both_peers() {
    let mut configs = make_initiator_configs();
    (configs[LEFT].ike, configs[LEFT].legacy) = (parse_list("3des-sha1-modp1024"), true);
    assert_errors(
        configs,
        [&["we accept 3des-sha1-modp1024"], &["offered 3des-sha1-prfsha1-modp1024", "legacy = true"]],
    );

    let mut configs = make_hub_configs();
    (configs[LEFT].esp, configs[RIGHT].esp) = (parse_list("aes256gcm16"), parse_list("aes128gcm16"));
    assert_errors(
        configs,
        [&["no ESP proposal", "we offered aes256gcm16"], &["offered aes256gcm16", "accept aes128gcm16"]],
    );

    let mut configs = make_hub_configs();
    configs[LEFT].esp = parse_list("idea-sha1");
    assert_errors(configs, [&["we offered idea-sha1"], &["offered idea-sha1", "legacy = true"]]);
}

#[test]
fn selector_mismatch_is_reported_by_both_peers() {
    let mut configs = make_hub_configs();
    configs[LEFT].selectors = parse_selectors("10.7.0.0/24", "10.2.0.0/24");
    assert_errors(configs, [&["refused local 10.7.0.0/24"], &["remote 10.7.0.0/24", "remote 10.1.0.0/24"]]);
}

#[test]
fn ikev1_message_replaces_no_response_error() {
    let mut network = Network::new(2, make_initiator_configs());
    network.hosts[RIGHT].is_running = false;
    network.run(secs(2));
    assert!(network.get_error(LEFT).starts_with("no response from 192.0.2.2"));

    let main_mode = hex::decode("0102030405060708000000000000000000100200000000000000001c").unwrap();
    assert_eq!(network.inject(LEFT, network.make_path_to(LEFT, PORT), &main_mode), Err(Discard::Unexpected));
    network.run(secs(40));
    assert!(network.get_error(LEFT).contains("IKEv1"));
}

#[test]
fn blocked_port_4500_is_reported() {
    let mut network = Network::new(3, make_initiator_configs());
    network.fault_injector =
        Box::new(
            |_, transmit| if transmit.path.remote.port() == PORT { PacketAction::Pass } else { PacketAction::Drop },
        );
    network.run(secs(2));
    assert!(network.get_error(LEFT).contains("UDP port 4500"));
}

#[test]
fn debug_output_hides_secrets() {
    let network = Network::connected(4, make_hub_configs());
    let shown = format!("{:?} {:?}", make_hub_configs(), network.get_child(LEFT));
    assert_eq!(shown.matches("<hidden>").count(), 6, "{shown}");
}
