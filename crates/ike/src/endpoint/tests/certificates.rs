use sprat_pki::testing::{self, Authority, Request};
use sprat_pki::{Credential, Trust};

use super::connecting::connect_without;
use super::diagnosis::assert_errors;
use super::*;
use crate::TunnelState;
use crate::v2::wire::{Exchange, NotifyKind, Payload};

pub fn make_public_key_auth(credential: &Credential, trust: &Trust) -> Authentication {
    Authentication::PublicKey { credential: credential.clone(), trust: trust.clone() }
}

/// Returns configs for a branch and a hub that are identified by the names in their certificates.
pub fn make_certificate_configs(authority: &Authority) -> ([TunnelConfig; 2], [Credential; 2]) {
    let credentials = [
        authority
            .intermediate("CN=Branches")
            .credential("O=Example, CN=Branch", &["branch.example", "ops@example.com"]),
        authority.credential("CN=Hub", &["192.0.2.2"]),
    ];
    let mut configs = make_hub_configs();
    for (config, credential) in configs.iter_mut().zip(&credentials) {
        config.authentication = make_public_key_auth(credential, &authority.trust());
    }
    (configs, credentials)
}

#[test]
fn certificate_authenticates_every_identity_type() {
    let (configs, _) = make_certificate_configs(&Authority::root("CN=CA"));
    for (sent, expected) in [
        ("branch.example", "Branch.Example"),
        ("ops@example.com", "ops@example.com"),
        ("o=example, cn=branch", "O=Example, CN=Branch"),
        ("", "O=Example, CN=Branch"),
    ] {
        let [mut left, mut right] = configs.clone();
        (left.local_id, right.remote_id) = (sent.parse().ok(), expected.parse().ok());
        let mut network = Network::connected(1, [left, right]);
        let status = network.get_status(RIGHT);
        assert!(status.authentication.unwrap().contains("certificate") && status.peer.is_some());
        assert!([sent, expected].contains(&&*status.peer_identity.unwrap()));
        let request = network.list_messages(LEFT, Exchange::AUTH).pop().unwrap();
        assert_eq!((request.find_auth().unwrap().0, request.list_certificates().len()), (14, 2));
        assert!(request.0.iter().any(|payload| matches!(payload, Payload::CertificateRequest(_))));
        network.assert_converges();
    }
}

#[test]
fn peer_without_rfc_7427_gets_older_method_or_error() {
    for (kind, method) in [("rsa2048", None), ("ecdsa256", Some(9)), ("ecdsa384", Some(10)), ("ed25519", None)] {
        let credential = Credential::new(testing::key(kind.parse().unwrap()), Vec::new()).unwrap();
        let authentication = make_public_key_auth(&credential, &Trust::pinned(vec![credential.public_key().clone()]));
        let configs = change_both(make_hub_configs(), |config| config.authentication = authentication.clone());
        let network = connect_without(&[NotifyKind::SIGNATURE_HASH_ALGORITHMS], configs);
        let used = [LEFT, RIGHT].map(|side| Some(network.list_messages(side, Exchange::AUTH).pop()?.find_auth()?.0));
        assert_eq!((used, network.get_status(LEFT).state == TunnelState::Up), ([method; 2], method.is_some()));
        assert_eq!(
            network.get_error(LEFT).contains(credential.public_key().kind()),
            method.is_none(),
            "{}",
            network.get_error(LEFT)
        );
    }
}

#[test]
fn pinned_key_authenticates_without_ca_and_other_key_is_rejected() {
    let [(left_key, left_pin), (right_key, right_pin), (_, other_pin)] = [(); 3].map(|()| testing::pinned_pair());
    let mut configs = make_hub_configs();
    (configs[LEFT].authentication, configs[RIGHT].authentication) =
        (make_public_key_auth(&left_key, &right_pin), make_public_key_auth(&right_key, &left_pin));
    let network = Network::connected(2, configs.clone());
    assert!(network.get_status(LEFT).authentication.unwrap().contains("pinned"));
    configs[RIGHT].authentication = make_public_key_auth(&right_key, &other_pin);
    assert_errors(configs, [&["refused us", "trusts our"], &["branch.example", "not the pinned one"]]);
}

#[test]
fn invalid_certificate_error_names_cause_and_peer() {
    let authority = Authority::root("CN=CA");
    let (configs, credentials) = make_certificate_configs(&authority);
    let expired = Request { until: testing::at(2025), ..Request::new("CN=Old", &["branch.example"]) };
    for (authentication, cause) in [
        (
            make_public_key_auth(
                &Authority::root("CN=Other CA").credential("CN=X", &["branch.example"]),
                &authority.trust(),
            ),
            "Other CA",
        ),
        (make_public_key_auth(&authority.grant(&expired), &authority.trust()), "expired"),
        (make_public_key_auth(&authority.credential("CN=Y", &["other.example"]), &authority.trust()), "does not name"),
        (make_shared_key("correct horse"), "uses a pre-shared key and we expect a certificate"),
    ] {
        let [left, right] = configs.clone();
        assert_errors([TunnelConfig { authentication, ..left }, right], [&["refused us"], &["branch.example", cause]]);
    }
    let [mut left, right] = configs;
    left.authentication = make_public_key_auth(&credentials[LEFT], &authority.trust_revoking(&[&credentials[RIGHT]]));
    assert_errors([left, right], [&["192.0.2.2", "revoked"], &["refused us"]]);
}

#[test]
fn new_crl_closes_only_revoked_sessions() {
    let authority = Authority::root("CN=CA");
    let (configs, [branch, hub]) = make_certificate_configs(&authority);
    let mut network = Network::connected(3, configs);
    let child = network.get_child(LEFT).inbound_spi;
    network.hosts[LEFT].endpoint.set_authentication(
        network.now,
        TunnelId(0),
        make_public_key_auth(&branch, &authority.trust_revoking(&[])),
    );
    network.assert_converges();
    assert_eq!(network.get_child(LEFT).inbound_spi, child);

    network.hosts[RIGHT].is_running = false;
    network.hosts[LEFT].endpoint.set_authentication(
        network.now,
        TunnelId(0),
        make_public_key_auth(&branch, &authority.trust_revoking(&[&hub])),
    );
    network.run(Duration::ZERO);
    assert!(network.hosts[LEFT].installed.is_empty() && network.get_error(LEFT).contains("revoked"));
}

#[test]
fn certificate_expiry_closes_tunnel_unless_renewed() {
    for (side, is_renewed) in [(LEFT, false), (RIGHT, false), (LEFT, true), (RIGHT, true)] {
        let authority = Authority::root("CN=CA");
        let (mut configs, _) = make_certificate_configs(&authority);
        let short_lived =
            Request { until: testing::now() + secs(400), ..Request::new("CN=Brief", &["branch.example", "192.0.2.2"]) };
        let long_lived = std::mem::replace(
            &mut configs[side].authentication,
            make_public_key_auth(&authority.grant(&short_lived), &authority.trust()),
        );
        let mut network = Network::connected(4, configs);
        if is_renewed {
            network.hosts[side].endpoint.set_authentication(network.now, TunnelId(0), long_lived);
        }
        network.run_with_traffic(secs(394));
        network.assert_lossless();
        network.run(secs(3));
        assert_eq!(network.get_status(1 - side).state == TunnelState::Up, is_renewed);
        assert_eq!(network.get_error(1 - side).contains("expired"), !is_renewed);
    }
}
