//! Convergence after random faults, and constant memory use over a long run.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// `SPRAT_SCHEDULES` sets another number.
const SCHEDULES: u64 = 10_000;

fn make_random_network(seed: u64) -> Network {
    let rng = &mut StdRng::seed_from_u64(seed);
    let is_hub = rng.random();
    let mut configs = if is_hub { make_hub_configs() } else { make_initiator_configs() };
    let is_split = rng.random_bool(0.2);
    if is_split {
        configs = with_subnets(configs, ["10.1.0.0/24", "10.2.0.0/24 10.2.1.0/24 10.2.2.0/24"]);
        configs[rng.random_range(0..2)].grouping = Grouping::PerPair;
    }
    let encapsulation = if rng.random_bool(0.2) { Encapsulation::Raw } else { Encapsulation::Udp };
    for config in &mut configs {
        if rng.random_bool(0.2) {
            disable_ml_kem(config);
        }
        config.encapsulation = encapsulation;
        config.rekey_after = millis(rng.random_range(2000..20_000));
        config.ike_rekey_after = millis(rng.random_range(2000..20_000));
        if rng.random_bool(0.3) {
            config.dpd = DpdConfig { delay: secs(3), timeout: millis(rng.random_range(1000..5000)) };
        }
    }
    let mut network = Network::new(seed, configs);
    network.children_per_tunnel = if is_split { 3 } else { 1 };
    network.reports_unanswered_traffic = rng.random();
    network.nat_offset = (is_hub && rng.random()).then_some(1000);
    let (loss, duplication) = (rng.random_range(0.0..0.35), rng.random_range(0.0..0.3));
    network.link = Link { loss, duplication, jitter: millis(rng.random_range(0..30u64).pow(2)) };
    network
}

fn inject_random_event(network: &mut Network) {
    let (side, now) = (network.rng.random_range(0..2), network.now);
    let host = &mut network.hosts[side];
    let session = host.endpoint.tunnels[TunnelId(0)].list_own_sessions().last().copied();
    match (network.rng.random_range(0..10), session) {
        (0..3, _) => network.restart(side),
        (3..6, _) => {
            for Host { endpoint, .. } in &mut network.hosts {
                let rekey = if network.rng.random() { Endpoint::rekey_children } else { Endpoint::rekey_ike };
                rekey(endpoint, now, TunnelId(0));
            }
        }
        (6, Some(id)) => host.start_reauthentication(id),
        (7, Some(id)) => match host.endpoint.sessions[&id].find_oldest_child() {
            Some(child) if network.rng.random() => host.delete_child(child),
            _ => host.close_session(id),
        },
        (8, _) => {
            host.endpoint.disable_tunnel(now, TunnelId(0), "down".into());
            let pause = millis(network.rng.random_range(0..500));
            network.run(pause);
            network.hosts[side].endpoint.enable_tunnel(network.now, TunnelId(0));
        }
        _ => network.nat_offset = network.nat_offset.map(|offset| offset + 1000),
    }
}

#[test]
fn random_schedule_converges_without_leaks() {
    let count = std::env::var("SPRAT_SCHEDULES").map_or(SCHEDULES, |count| count.parse().expect("a number"));
    for seed in 0..count {
        let mut network = make_random_network(seed);
        for _ in 0..4 {
            for _ in 0..network.rng.random_range(1..6) {
                let pause = millis(network.rng.random_range(0..40u64).pow(2));
                network.run(pause);
                network.send_traffic();
            }
            inject_random_event(&mut network);
        }
        network.run(secs(2));
        network.assert_converges();
    }
}

#[test]
fn memory_is_constant_over_one_year_of_rekeys() {
    // Liveness checks every 10 s would dominate the run time.
    let mut network =
        Network::connected(1, change_both(make_initiator_configs(), |config| config.dpd.delay = secs(1800)));
    network.link = Link { loss: 0.01, ..Link::LOSSY };
    let mut run_days = |days| {
        for _ in 0..days {
            network.run(secs(24 * 3600));
            network.sent = Vec::new();
        }
    };
    run_days(7);
    let heap = allocation_counter::measure(|| run_days(358));
    let growth = heap.bytes_current;
    network.assert_converges();
    let status = network.get_status(LEFT);
    println!("{} child rekeys, {} IKE rekeys, {growth} bytes", status.rekeys, status.ike_rekeys);
    assert!(status.rekeys > 8760 && status.ike_rekeys > 2190 && status.post_quantum);
    assert_eq!(network.hosts.each_ref().map(|host| host.initiation_count), [1, 1]);
    // A hash table may still double once. A leak of one byte in each rekey would exceed the limit.
    assert!(heap.count_total > 8760 && growth < 8760, "{growth}");
}
