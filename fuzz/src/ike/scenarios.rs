//! The pairs of configs that the fuzz target runs.

use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use ipnet::IpNet;
use sprat_ike::{Authentication, DpdConfig, Encapsulation, EspProposal, Grouping, IkeProposal, TunnelConfig};
use sprat_ipsec::Selectors;
use sprat_pki::testing::{Authority, pinned_pair};

use super::network::ADDRESSES;

pub struct Scenario {
    pub configs: [TunnelConfig; 2],
    /// False if the two peers do not trust each other.
    pub may_connect: bool,
}

pub static SCENARIOS: LazyLock<Vec<Scenario>> = LazyLock::new(|| {
    let authorities = [Authority::root("CN=CA"), Authority::root("CN=CA")];
    let certified = |side: usize, issuer: usize| Authentication::PublicKey {
        credential: (authorities[issuer].intermediate("CN=Sites"))
            .credential("O=Example, CN=Site", &[["branch.example", "192.0.2.2"][side]]),
        trust: authorities[0].trust(),
    };
    let pinned = [pinned_pair(), pinned_pair()];
    let connecting = [
        // The defaults: ML-KEM, and both peers initiate.
        make_configs(|_, _| ()),
        make_configs(configure_hub),
        make_configs(|side, config| {
            configure_hub(side, config);
            config.authentication = certified(side, 0);
        }),
        make_configs(|side, config| {
            let (credential, trust) = (pinned[side].0.clone(), pinned[1 - side].1.clone());
            config.authentication = Authentication::PublicKey { credential, trust };
            (config.ike, config.encapsulation) = (parse_list("aes128gcm16-prfsha256-x25519"), Encapsulation::Raw);
        }),
        // The initiator's first group is rejected, and each pair of subnets has its own Child SA.
        make_configs(|side, config| {
            configure_hub(side, config);
            let lans = ["10.1.0.0/24 10.1.1.0/24 fd01::/64", "10.2.0.0/24 fd02::/64"].map(parse_list::<IpNet>);
            config.selectors = Selectors::from_subnets(&lans[side], &lans[1 - side]);
            config.ike = parse_list(["aes128-sha256-ecp256-x25519", "aes128-sha256-x25519"][side]);
            config.esp = parse_list(["aes256-sha256-x25519-ecp256-esn", "aes256-sha256-ecp256-esn"][side]);
            config.grouping = Grouping::PerPair;
        }),
        // Rekeys collide.
        make_configs(|_, config| {
            config.ike = parse_list("chacha20poly1305-prfsha256-x25519");
            (config.rekey_after, config.ike_rekey_after) = (Duration::from_secs(20), Duration::from_secs(30));
        }),
        make_configs(|side, config| {
            configure_hub(side, config);
            (config.ike, config.esp, config.legacy) =
                (parse_list("aes128-sha1-modp1024"), parse_list("3des-md5"), true);
        }),
    ];
    let untrusted = [
        make_configs(|side, config| {
            configure_hub(side, config);
            config.authentication = Authentication::SharedKey(vec![side as u8; 32].into());
        }),
        make_configs(|side, config| {
            configure_hub(side, config);
            config.authentication = certified(side, 1);
        }),
    ];
    let connecting = connecting.map(|configs| Scenario { configs, may_connect: true });
    connecting.into_iter().chain(untrusted.map(|configs| Scenario { configs, may_connect: false })).collect()
});

fn make_configs(change: impl Fn(usize, &mut TunnelConfig)) -> [TunnelConfig; 2] {
    let lans = ["10.1.0.0/24", "10.2.0.0/24"].map(parse_list::<IpNet>);
    [0, 1].map(|side| {
        let mut config = TunnelConfig {
            name: "site".into(),
            is_initiation_enabled: true,
            remote_address: Some(ADDRESSES[1 - side]),
            local_address: None,
            local_id: None,
            remote_id: None,
            authentication: Authentication::SharedKey(vec![7; 32].into()),
            ike: IkeProposal::defaults(),
            esp: EspProposal::defaults(),
            legacy: false,
            selectors: Selectors::from_subnets(&lans[side], &lans[1 - side]),
            grouping: Grouping::Auto,
            encapsulation: Encapsulation::Udp,
            raw_available: true,
            rekey_after: Duration::from_hours(1),
            ike_rekey_after: Duration::from_hours(4),
            dpd: DpdConfig::default(),
        };
        change(side, &mut config);
        config
    })
}

/// Makes the second site respond only, to any address.
fn configure_hub(side: usize, config: &mut TunnelConfig) {
    let branch = "branch.example".parse().ok();
    match side {
        0 => config.local_id = branch,
        _ => (config.is_initiation_enabled, config.remote_address, config.remote_id) = (false, None, branch),
    }
}

fn parse_list<T: FromStr<Err: std::fmt::Debug>>(text: &str) -> Vec<T> {
    text.split(' ').map(|word| word.parse().unwrap()).collect()
}
