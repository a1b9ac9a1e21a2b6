//! Two endpoints on a simulated link and clock.

mod certificates;
mod connecting;
mod diagnosis;
mod host;
mod invalid_input;
mod known_failures;
mod liveness;
mod mutation;
mod network;
mod post_quantum;
mod rekeying;
mod reloading;
mod restarting;
mod revocation;
mod schedules;
mod subnets;

use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;
use std::time::Duration;

use sprat_ipsec::{Selector, Selectors};

use self::host::Host;
use self::network::{Link, Network, PacketAction};
use super::Endpoint;
use crate::services::timers::Timer;
use crate::types::{ChildSpi, IkeSpi, TunnelId};
use crate::v2::wire::{Payload, Payloads};
use crate::{
    Authentication, ChildSaParameters, DpdConfig, Encapsulation, EspProposal, Grouping, IkeProposal, TunnelConfig,
};

const LEFT: usize = 0;
const RIGHT: usize = 1;
const ADDRESSES: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2))];

/// Returns the configs that the minimal configuration file gives: both hosts initiate.
fn make_initiator_configs() -> [TunnelConfig; 2] {
    let lans = ["10.1.0.0/24", "10.2.0.0/24"];
    [LEFT, RIGHT].map(|side| TunnelConfig {
        name: "site".into(),
        is_initiation_enabled: true,
        remote_address: Some(ADDRESSES[1 - side]),
        local_address: None,
        local_id: None,
        remote_id: None,
        authentication: make_shared_key("correct horse"),
        ike: IkeProposal::defaults(),
        esp: EspProposal::defaults(),
        legacy: false,
        selectors: parse_selectors(lans[side], lans[1 - side]),
        grouping: Grouping::Auto,
        encapsulation: Encapsulation::Udp,
        raw_available: true,
        rekey_after: secs(3600),
        ike_rekey_after: secs(4 * 3600),
        dpd: DpdConfig::default(),
    })
}

/// Returns configs in which the right host only responds, to any address.
fn make_hub_configs() -> [TunnelConfig; 2] {
    let [left, right] = make_initiator_configs();
    let branch = Some("branch.example".parse::<crate::Identity>().unwrap());
    [
        TunnelConfig { local_id: branch.clone(), ..left },
        TunnelConfig { is_initiation_enabled: false, remote_address: None, remote_id: branch, ..right },
    ]
}

/// Applies `change` to both configs.
fn change_both(mut configs: [TunnelConfig; 2], change: impl Fn(&mut TunnelConfig)) -> [TunnelConfig; 2] {
    configs.iter_mut().for_each(change);
    configs
}

/// Configures a peer that does not support ML-KEM.
fn disable_ml_kem(config: &mut TunnelConfig) {
    config.ike = parse_list("aes128gcm16-prfsha256-x25519");
}

fn with_subnets(mut configs: [TunnelConfig; 2], [left, right]: [&str; 2]) -> [TunnelConfig; 2] {
    (configs[LEFT].selectors, configs[RIGHT].selectors) = (parse_selectors(left, right), parse_selectors(right, left));
    configs
}

fn make_child_request(config: &TunnelConfig, spi: u32) -> Payloads {
    Payloads(vec![
        Payload::Proposals(EspProposal::build_offer(
            &config.esp,
            crate::negotiation::proposal::Pfs::Impossible,
            None,
            ChildSpi(spi),
        )),
        Payload::Nonce(vec![7; 32]),
        Payload::InitiatorSelectors(config.selectors.local.clone()),
        Payload::ResponderSelectors(config.selectors.remote.clone()),
    ])
}

fn make_shared_key(key: &str) -> Authentication {
    Authentication::SharedKey(key.as_bytes().into())
}

fn parse_selectors(local: &str, remote: &str) -> Selectors {
    let side = |text| parse_list::<ipnet::IpNet>(text).into_iter().map(Selector::from).collect();
    Selectors { local: side(local), remote: side(remote) }
}

fn parse_list<T: FromStr<Err: std::fmt::Debug>>(text: &str) -> Vec<T> {
    text.split(' ').map(|word| word.parse().unwrap()).collect()
}

fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}
