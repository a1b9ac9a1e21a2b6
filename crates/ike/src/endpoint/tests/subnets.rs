use super::*;
use crate::TunnelState;
use crate::v2::session::Session;
use crate::v2::wire::Exchange;

const TWO_BY_TWO: [&str; 2] = ["10.1.0.0/24 10.1.1.0/24 fd00:1::/64", "10.2.0.0/24 10.2.1.0/24 fd00:2::/64"];

fn list_uncovered(network: &Network, side: usize) -> Vec<String> {
    network.get_status(side).uncovered.iter().map(|(local, remote)| format!("{local} {remote}")).collect()
}

#[test]
fn subnets_share_one_child_sa_unless_either_peer_is_per_pair() {
    use Grouping::{Auto, PerPair};
    for (groupings, children) in [([Auto, Auto], 1), ([Auto, PerPair], 5), ([PerPair, Auto], 5), ([PerPair; 2], 5)] {
        for (seed, configs) in [make_hub_configs(), make_initiator_configs()].into_iter().enumerate() {
            let mut configs = with_subnets(configs, TWO_BY_TWO);
            [configs[LEFT].grouping, configs[RIGHT].grouping] = groupings;
            let mut network = Network::new(seed as u64, configs);
            network.children_per_tunnel = children;
            network.run(millis(50));
            assert!(list_uncovered(&network, LEFT).is_empty() && list_uncovered(&network, RIGHT).is_empty());
            network.run_with_traffic(secs(3));
            assert!(network.hosts[RIGHT].endpoint.rekey_children(network.now, TunnelId(0)));
            network.run_with_traffic(secs(1));
            network.assert_lossless();
            network.assert_converges();
            assert_eq!(network.get_status(LEFT).rekeys, children as u64);
        }
    }
}

#[test]
fn responder_creates_child_sas_that_initiator_omits() {
    let mut configs = with_subnets(make_hub_configs(), TWO_BY_TWO);
    (configs[LEFT].grouping, configs[RIGHT].grouping) = (Grouping::Single, Grouping::PerPair);
    let mut network = Network::new(2, configs);
    network.run(secs(2));
    assert_eq!(list_uncovered(&network, LEFT).len(), 4);
    network.children_per_tunnel = 5;
    network.assert_converges();
}

#[test]
fn rejected_pair_is_reported_and_retried_without_blocking_others() {
    let mut configs = with_subnets(make_hub_configs(), ["10.1.0.0/24", "10.2.0.0/24 10.2.1.0/24 10.2.2.0/24"]);
    configs[LEFT].grouping = Grouping::PerPair;
    configs[RIGHT].selectors = parse_selectors("10.2.1.0/24 10.2.2.0/25", "10.1.0.0/24");
    let mut network = Network::connected(3, configs);
    assert_eq!(list_uncovered(&network, LEFT), ["10.1.0.0/24 10.2.0.0/24", "10.1.0.0/24 10.2.2.0/24"]);
    assert_eq!((network.hosts[LEFT].initiation_count, network.hosts[LEFT].sending.len()), (1, 2));
    network.sent.clear();
    network.run(secs(3000));
    network.assert_up();
    assert!((4..15).contains(&network.list_messages(LEFT, Exchange::CREATE_CHILD).len()));

    network.reconfigure(RIGHT, |config| {
        config.selectors.local.push("10.2.0.0/24".parse::<ipnet::IpNet>().unwrap().into())
    });
    network.run(secs(600));
    assert_eq!(list_uncovered(&network, LEFT), ["10.1.0.0/24 10.2.2.0/24"]);
}

#[test]
fn tunnel_with_all_pairs_rejected_is_down_and_backs_off() {
    let mut configs = with_subnets(make_hub_configs(), TWO_BY_TWO);
    configs[RIGHT].selectors = parse_selectors("10.9.0.0/24", "10.8.0.0/24");
    let mut network = Network::new(4, configs);
    network.run(secs(300));
    assert!(
        network.get_status(LEFT).state != TunnelState::Up && network.get_error(LEFT).starts_with("no subnets match")
    );
    assert!(
        (10..20).contains(&network.hosts[LEFT].initiation_count)
            && network.hosts[RIGHT].endpoint.iter_ike_sas().count() <= 1
    );
}

#[test]
fn deleted_pair_is_recreated_once_when_both_peers_request_it() {
    for seed in 0..20 {
        let configs =
            change_both(with_subnets(make_hub_configs(), TWO_BY_TWO), |config| config.grouping = Grouping::PerPair);
        let mut network = Network::connected(seed, configs);
        let child = network.get_child(RIGHT).inbound_spi;
        network.hosts[RIGHT].delete_child(child);
        network.run(millis(10));
        assert_eq!(list_uncovered(&network, LEFT).len(), 1);
        for side in [LEFT, RIGHT].into_iter().filter(|_| seed > 0) {
            let id = network.get_session_id(side);
            network.hosts[side].endpoint.update_session(id, Session::start_round);
        }
        network.children_per_tunnel = 5;
        network.assert_converges();
        assert_eq!(network.hosts[LEFT].initiation_count, 1);
    }
}
