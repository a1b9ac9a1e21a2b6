//! Randomly mutated messages, from an on-path attacker and from a peer that has the keys.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use rand::rngs::StdRng;
use sprat_pki::testing::Authority;

use super::certificates::make_certificate_configs;
use super::network::{parse_message, reverse_path};
use super::*;
use crate::endpoint::half_open::COOKIE_THRESHOLD;
use crate::negotiation::narrowing::covers;
use crate::types::Role;
use crate::v2::fragmentation::Fragment;
use crate::v2::wire::{
    Datagram, ENCRYPTED, ENCRYPTED_FRAGMENT, Exchange, Header, Message, PayloadChain, PayloadError, frame_message,
};
use crate::{Discard, Event, NAT_PORT, Path, Transmit};

/// Limits for one endpoint. With a rekey every second, they include replaced SAs that are not yet removed.
const MAX_IKE_SAS: usize = 8;
const MAX_CHILD_SAS: usize = 16;

fn mutate_bytes(bytes: &mut Vec<u8>, rng: &mut StdRng) {
    for _ in 0..rng.random_range(1..4) {
        let index = rng.random_range(0..=bytes.len());
        match (rng.random_range(0..10), bytes.get_mut(index)) {
            (0, _) => bytes.truncate(index),
            (1, _) | (_, None) => bytes.insert(index, rng.random()),
            (2..5, Some(byte)) => *byte = [0, 1, 4, 0x80, 0xff][rng.random_range(0..5)],
            (_, Some(byte)) => *byte ^= 1 << rng.random_range(0..8),
        }
    }
}

/// Whether `bytes` is a keepalive or one of the messages that IKE sends without an integrity check.
fn is_unprotected(local_port: u16, bytes: &[u8]) -> bool {
    match Datagram::parse(local_port, bytes) {
        Ok(Datagram::Keepalive) => true,
        Ok(Datagram::Version2(Message { header, first_payload, .. })) => {
            let is_encrypted = [ENCRYPTED, ENCRYPTED_FRAGMENT].contains(&first_payload);
            header.exchange == Exchange::INIT || (header.exchange == Exchange::INFORMATIONAL && !is_encrypted)
        }
        _ => false,
    }
}

/// Returns the local SPIs of the IKE SAs whose peer is authenticated.
fn get_authenticated_spis(endpoint: &Endpoint) -> BTreeSet<IkeSpi> {
    endpoint.sessions.values().flat_map(|session| session.iter_sas()).map(|sa| sa.get_local_spi()).collect()
}

#[test]
fn mutated_and_replayed_datagrams_change_no_sa() {
    let mut network = Network::connected(1, make_initiator_configs());
    network.rekey_child(LEFT);
    network.run(secs(3));
    let (path, outbound_spi) = (network.make_path_to(RIGHT, NAT_PORT), network.get_child(LEFT).outbound_spi);
    network.hosts[RIGHT].endpoint.report_unknown_spi(network.now, path, ChildSpi(outbound_spi.0 ^ 1));
    network.run(millis(10));
    let (samples, child_spi) = (network.sent.clone(), network.get_child(LEFT).inbound_spi);
    let mut discard_causes = BTreeSet::new();
    for (round, (sender, sample)) in samples.iter().cycle().take(30_000).enumerate() {
        let (receiver, path, mut bytes) = (1 - sender, reverse_path(sample), sample.bytes.clone());
        if round % 11 != 0 {
            mutate_bytes(&mut bytes, &mut network.rng);
        }
        let expected_spis = get_authenticated_spis(&network.hosts[receiver].endpoint);
        let result = network.inject(receiver, path, &bytes);

        let endpoint = &network.hosts[receiver].endpoint;
        if bytes != sample.bytes && !is_unprotected(path.local.port(), &bytes) {
            assert!(result.is_err(), "round {round}: accepted the altered datagram {}", hex::encode(bytes));
        }
        assert!(endpoint.services.events.is_empty(), "round {round}: {:?}", endpoint.services.events);
        assert_eq!(get_authenticated_spis(endpoint), expected_spis, "round {round}");
        assert!(endpoint.iter_ike_sas().count() <= expected_spis.len() + COOKIE_THRESHOLD, "round {round}");
        discard_causes.extend(result.err().map(|cause| format!("{cause:?}")));

        network.run(millis(5));
        network.assert_up();
    }
    assert_eq!(Vec::from_iter(discard_causes), ["AuthFailed", "Busy", "Malformed", "Unexpected", "UnknownSa"]);
    network.assert_converges();
    assert_eq!(network.get_child(LEFT).inbound_spi, child_spi);
}

/// A message whose plaintext was mutated and then sealed again with its sender's keys.
struct MutatedMessage {
    header: Header,
    original: Payloads,
    mutated: Result<Payloads, PayloadError>,
    datagram: Vec<u8>,
}

/// The properties that `inject_mutated_message` checks. Each applies to some mutations only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Property {
    MalformedRequestDeletesSa,
    UnparsableMessageInstallsNoChild,
    AlteredAuthRequestIsRejected,
    AlteredAuthResponseIsRejected,
}

/// Removes one payload from `chain`, or mutates its bytes.
fn mutate_chain((first_payload, mut bytes): PayloadChain, rng: &mut StdRng) -> PayloadChain {
    match Payloads::parse(first_payload, &bytes) {
        Ok(mut payloads) if rng.random_bool(0.3) && !payloads.0.is_empty() => {
            payloads.0.remove(rng.random_range(0..payloads.0.len()));
            payloads.emit()
        }
        _ => {
            mutate_bytes(&mut bytes, rng);
            (first_payload, bytes)
        }
    }
}

/// Returns `None` if `transmit` is not one whole encrypted message, or if either endpoint no longer has its SA.
fn mutate_message(network: &mut Network, sender: usize, transmit: &Transmit) -> Option<MutatedMessage> {
    let (header, outer_payload, message) = parse_message(transmit).filter(|(_, outer, _)| *outer == ENCRYPTED)?;
    let receiver_sa = network.hosts[1 - sender].endpoint.find_ike_sa(header.get_receiver_spi())?;
    let Fragment { first_payload, bytes, .. } = receiver_sa.open(&header, outer_payload, message).ok()?;
    let original = Payloads::parse(first_payload, &bytes).unwrap();
    let chain = mutate_chain((first_payload, bytes), &mut network.rng);
    let sender_sa = network.hosts[sender].find_ike_sa_mut(header.to_response().get_receiver_spi())?;
    let datagram = frame_message(transmit.path, &sender_sa.seal(&header, &chain, &mut network.rng)[0]).bytes;
    Some(MutatedMessage { header, original, mutated: Payloads::parse(chain.0, &chain.1), datagram })
}

/// Delivers `message` to `receiver`, asserts each property that applies to it, and returns those properties.
fn inject_mutated_message(
    network: &mut Network,
    receiver: usize,
    path: Path,
    message: &MutatedMessage,
    seed: u64,
) -> Vec<Property> {
    let MutatedMessage { header, original, mutated, datagram } = message;
    let (endpoint, spi) = (&network.hosts[receiver].endpoint, header.get_receiver_spi());
    let was_authenticated = get_authenticated_spis(endpoint).contains(&spi);
    let is_new_request =
        !header.is_response && header.message_id == endpoint.find_ike_sa(spi).unwrap().window.expected_request_id;
    let previous_event_count = endpoint.services.events.len();
    let result = network.inject(receiver, path, datagram);

    let endpoint = &network.hosts[receiver].endpoint;
    let mut new_events = endpoint.services.events.iter().skip(previous_event_count);
    let has_installed_child = new_events.any(|event| matches!(event, Event::ChildInstalled(_)));
    let context = format!("seed {seed}: {header:?}, {original:?} mutated to {mutated:?}");
    let mut properties = Vec::new();
    // RFC 7296 section 2.21.3.
    if is_new_request && was_authenticated && *mutated == Err(PayloadError::Malformed) {
        assert_eq!(result, Err(Discard::Malformed), "{context}");
        assert!(endpoint.find_ike_sa(spi).is_none(), "{context}");
        properties.push(Property::MalformedRequestDeletesSa);
    }
    if mutated.is_err() {
        assert!(!has_installed_child, "{context}");
        properties.push(Property::UnparsableMessageInstallsNoChild);
    }
    if let Ok(mutated) = mutated
        && !was_authenticated
        && header.exchange == Exchange::AUTH
    {
        // The AUTH payload covers the sender's identity (RFC 7296 section 2.15).
        let sender = if header.from_initiator { Role::Initiator } else { Role::Responder };
        let get_proof = |payloads: &Payloads| payloads.find_auth().map(|(_, proof)| proof.to_vec());
        if get_proof(mutated) != get_proof(original) || mutated.find_identity(sender) != original.find_identity(sender)
        {
            assert!(!has_installed_child && !get_authenticated_spis(endpoint).contains(&spi), "{context}");
            properties.push(match sender {
                Role::Initiator => Property::AlteredAuthRequestIsRejected,
                Role::Responder => Property::AlteredAuthResponseIsRejected,
            });
        }
    }
    properties
}

/// Rekeys every second put every kind of request and response on the link, and one in five is mutated.
#[test]
fn peer_that_mutates_its_plaintext_stays_within_policy_and_converges() {
    let (certified, _) = make_certificate_configs(&Authority::root("CN=CA"));
    let split = with_subnets(make_initiator_configs(), ["10.1.0.0/24 10.1.1.0/24", "10.2.0.0/24"]);
    let split = change_both(split, |config| config.grouping = Grouping::PerPair);
    let scenarios = [(make_initiator_configs(), 1), (certified, 1), (split, 2)];
    let mut check_counts = BTreeMap::new();
    for (seed, (configs, child_count)) in (0..150).zip(scenarios.into_iter().cycle()) {
        let configs = change_both(configs, |config| (config.rekey_after, config.ike_rekey_after) = (secs(1), secs(1)));
        let mut network = Network::new(seed, configs);
        network.children_per_tunnel = child_count;
        // The loop below delivers the datagrams instead of the link.
        network.fault_injector = Box::new(|_, _| PacketAction::Drop);
        for _ in 0..200 {
            // Only an unfragmented message can be sealed again.
            for sa in network.hosts.iter_mut().flat_map(Host::iter_ike_sas_mut) {
                sa.may_fragment = false;
            }
            network.run(millis(50));
            for Host { endpoint, installed, configs, .. } in &network.hosts {
                assert!(installed.values().all(|child| covers(&configs[0].selectors, &child.selectors)), "seed {seed}");
                let counts = (endpoint.iter_ike_sas().count(), installed.len());
                assert!(counts.0 <= MAX_IKE_SAS && counts.1 <= MAX_CHILD_SAS, "seed {seed}: {counts:?}");
            }
            for (sender, transmit) in std::mem::take(&mut network.sent) {
                let (receiver, path) = (1 - sender, reverse_path(&transmit));
                if network.rng.random_bool(0.2)
                    && let Some(message) = mutate_message(&mut network, sender, &transmit)
                {
                    for property in inject_mutated_message(&mut network, receiver, path, &message, seed) {
                        *check_counts.entry(property).or_insert(0) += 1;
                    }
                } else {
                    // An earlier mutation may have deleted the SA of this unaltered datagram.
                    let _ = network.inject(receiver, path, &transmit.bytes);
                }
            }
        }
        network.assert_converges();
    }
    assert!(check_counts.len() == 4 && check_counts.values().all(|count| *count >= 10), "{check_counts:?}");
}
