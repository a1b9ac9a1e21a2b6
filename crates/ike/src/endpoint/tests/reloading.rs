//! Adding, changing and removing tunnels while the endpoint runs.

use rand::RngExt;

use super::*;
use crate::TunnelState;
use crate::v2::wire::Exchange;

fn make_two_tunnels() -> [Vec<TunnelConfig>; 2] {
    let [[left, right], [left2, right2]] =
        [make_initiator_configs(), with_subnets(make_initiator_configs(), ["10.3.0.0/24", "10.4.0.0/24"])];
    [vec![left, left2], vec![right, right2]]
}

fn list_sending_spis(host: &Host, tunnel: usize) -> Vec<ChildSpi> {
    host.sending.iter().copied().filter(|spi| host.installed[spi].tunnel == TunnelId(tunnel)).collect()
}

fn add_tunnel(network: &mut Network, side: usize, config: TunnelConfig) -> usize {
    let host = &mut network.hosts[side];
    host.apply_events(network.now, ADDRESSES[1 - side]);
    let tunnel_id = host.endpoint.add_tunnels(network.now, vec![config.clone()])[0].0;
    host.configs.resize(host.configs.len().max(tunnel_id + 1), config.clone());
    host.configs[tunnel_id] = config;
    tunnel_id
}

#[test]
fn removed_tunnel_closes_and_rejects_peer_without_affecting_other_tunnel() {
    let mut network = Network::with_tunnels(1, make_two_tunnels());
    network.run(secs(5));
    let kept = list_sending_spis(&network.hosts[LEFT], 0);
    network.hosts[LEFT].endpoint.remove_tunnel(network.now, TunnelId(1));
    network.run(millis(10));
    assert!(network.hosts[LEFT].installed.values().all(|child| child.tunnel == TunnelId(0)));
    network.run(secs(120));
    assert_ne!(network.hosts[RIGHT].endpoint.get_status(TunnelId(1)).state, TunnelState::Up);
    assert_eq!((&network.hosts[LEFT].sending, kept.len()), (&kept, 1));

    let [mut left, _] = make_two_tunnels();
    assert_eq!(add_tunnel(&mut network, LEFT, left.remove(1)), 1);
    network.assert_converges();
    assert_eq!(list_sending_spis(&network.hosts[LEFT], 0), kept);
}

#[test]
fn tunnel_id_is_not_reused_while_exchange_refers_to_it() {
    let mut network = Network::connected(1, make_initiator_configs());
    network.hosts[RIGHT].is_running = false;
    network.hosts[LEFT].endpoint.remove_tunnel(network.now, TunnelId(0));
    let [config, _] = make_initiator_configs();
    assert_eq!(add_tunnel(&mut network, LEFT, config.clone()), 1);
    network.run(secs(60));
    assert_eq!(add_tunnel(&mut network, LEFT, config), 0);
}

#[test]
fn shared_session_survives_removal_of_its_tunnel() {
    let [[left, _], [left2, _]] =
        [make_initiator_configs(), with_subnets(make_initiator_configs(), ["10.3.0.0/24", "10.4.0.0/24"])];
    let [_, mut right] = make_two_tunnels();
    for config in &mut right {
        config.is_initiation_enabled = false;
    }
    let mut network = Network::with_tunnels(1, [vec![left], right]);
    network.run(secs(5));
    network.send_request(LEFT, Exchange::CREATE_CHILD, &make_child_request(&left2, 0x1234));
    network.run(millis(10));
    let tunnels = |network: &Network| Vec::from_iter(network.hosts[RIGHT].installed.values().map(|it| it.tunnel.0));
    assert!(tunnels(&network).contains(&1));

    network.hosts[RIGHT].endpoint.remove_tunnel(network.now, TunnelId(0));
    network.run(millis(100));
    assert_eq!(
        (tunnels(&network), network.hosts[RIGHT].endpoint.tunnels[TunnelId(1)].list_own_sessions().len()),
        (vec![1], 1)
    );
}

#[test]
fn shorter_lifetimes_apply_to_existing_sas_without_packet_loss() {
    let mut network = Network::connected(1, make_initiator_configs());
    let [config, _] = change_both(make_initiator_configs(), |config| {
        (config.rekey_after, config.ike_rekey_after) = (secs(10), secs(15))
    });
    network.hosts[LEFT].endpoint.update_tunnel_timers(network.now, TunnelId(0), &config);
    network.run_with_traffic(secs(16));
    assert_eq!((network.get_status(LEFT).rekeys, network.get_status(LEFT).ike_rekeys), (1, 1));
    network.assert_lossless();
}

#[test]
fn tunnel_replaced_on_lossy_link_converges_without_leaks() {
    for seed in 0..100 {
        let configs = change_both(make_initiator_configs(), |config| {
            (config.rekey_after, config.ike_rekey_after) = (secs(2), secs(3))
        });
        let (mut network, mut tunnel_ids) = (Network::new(seed, configs.clone()), [0, 0]);
        network.link = Link::LOSSY;
        for _ in 0..10 {
            let (side, pause) = (network.rng.random_range(..2usize), network.rng.random_range(..3000));
            network.run(millis(pause));
            network.hosts[side].endpoint.remove_tunnel(network.now, TunnelId(tunnel_ids[side]));
            tunnel_ids[side] = add_tunnel(&mut network, side, configs[side].clone());
        }
        network.link = Link::LOSSLESS;
        for side in [LEFT, RIGHT] {
            network.hosts[side].endpoint.update_tunnel_timers(
                network.now,
                TunnelId(tunnel_ids[side]),
                &make_initiator_configs()[side],
            );
        }
        network.run(secs(100));
        for (host, tunnel_id) in network.hosts.iter().zip(tunnel_ids) {
            assert_eq!(host.endpoint.get_status(TunnelId(tunnel_id)).state, TunnelState::Up, "seed {seed}");
            assert_eq!((host.endpoint.iter_ike_sas().count(), host.installed.len()), (1, 1), "seed {seed}");
        }
    }
}
