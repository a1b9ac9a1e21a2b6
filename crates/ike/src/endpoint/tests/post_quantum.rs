use super::network::{parse_message, reverse_path};
use super::*;
use crate::negotiation::transform::{Transform, TransformKind};
use crate::v2::sa::MAX_UNFRAGMENTED_LEN;
use crate::v2::wire::{ENCRYPTED_FRAGMENT, Exchange, Header, NotifyKind, Payload, Payloads, frame_message};
use crate::{Discard, Transmit, TunnelState};

fn get_key_exchanges(network: &Network) -> [String; 2] {
    [LEFT, RIGHT].map(|side| network.get_status(side).key_exchange.unwrap_or_default())
}

fn offers_kem(sent: &Transmit) -> bool {
    parse_message(sent).filter(|(header, ..)| header.exchange == Exchange::INIT).is_some_and(|(_, first, message)| {
        let request = Payloads::parse(first, &message[Header::LEN..]).unwrap();
        request.get_proposals().iter().flat_map(|proposal| &proposal.transforms).any(|it| it.kind.is_additional())
    })
}

#[test]
fn ml_kem_is_used_by_default_in_handshake_and_rekeys() {
    let mut network = Network::connected(1, make_hub_configs());
    for side in [LEFT, RIGHT] {
        for rekey in [Endpoint::rekey_children, Endpoint::rekey_ike] {
            network.sent.clear();
            rekey(&mut network.hosts[side].endpoint, network.now, TunnelId(0));
            network.run(millis(3));
            let request = network.list_messages(side, Exchange::FOLLOWUP).pop().unwrap();
            assert_eq!(request.find_key_exchange().map(|(method, key)| (method, key.len())), Some((36, 1184)));
            assert!(network.get_status(side).is_rekeying);
            network.run_with_traffic(secs(1));
            assert!(!network.get_status(side).is_rekeying);
        }
    }
    network.assert_lossless();
    assert_eq!((network.get_status(LEFT).rekeys, network.get_status(LEFT).ike_rekeys), (2, 2));
    assert_eq!(get_key_exchanges(&network), ["x25519+mlkem768"; 2]);
}

#[test]
fn ml_kem_negotiation_follows_required_optional_or_absent_setting() {
    let with = |kems: &str| parse_list(&format!("aes128gcm16-prfsha256-x25519{kems}"));
    for (local_kems, peer_setting, expected) in [
        ("-ke1_mlkem768-ke1_none", "", "x25519"),
        ("-ke1_mlkem768-ke1_none", "-ke1_mlkem768", "x25519+mlkem768"),
        ("-ke1_mlkem768-ke1_none", "-ke1_mlkem1024-ke1_none", "x25519"),
        ("-ke1_mlkem768-ke1_mlkem1024", "-ke1_mlkem1024", "x25519+mlkem1024"),
        ("-ke1_mlkem768", "", ""),
    ] {
        for side in [LEFT, RIGHT] {
            let mut configs = make_hub_configs();
            (configs[side].ike, configs[1 - side].ike) = (with(local_kems), with(peer_setting));
            let mut network = Network::new(2, configs);
            network.run(millis(10));
            assert_eq!(get_key_exchanges(&network), [expected; 2]);
            if expected.is_empty() {
                assert!(network.get_error(RIGHT).contains("ke1_mlkem768"), "{}", network.get_error(RIGHT));
                continue;
            }
            for Host { endpoint, .. } in &mut network.hosts {
                assert!(
                    endpoint.rekey_ike(network.now, TunnelId(0)) && endpoint.rekey_children(network.now, TunnelId(0))
                );
            }
            network.assert_converges();
            assert_eq!(get_key_exchanges(&network), [expected; 2]);
        }
    }
}

#[test]
fn esp_proposal_requires_ml_kem_independently_of_ike_sa() {
    for (peer_setting, rekeys) in
        [("aes128gcm16", 1), ("aes128gcm16-x25519-ke1_mlkem768", 1), ("aes128gcm16-x25519", 0)]
    {
        let [mut left, mut right] = change_both(make_hub_configs(), disable_ml_kem);
        (left.esp, right.esp) = (parse_list("aes128gcm16-x25519-ke1_mlkem768"), parse_list(peer_setting));
        let mut network = Network::connected(3, [left, right]);
        network.hosts[LEFT].endpoint.rekey_children(network.now, TunnelId(0));
        network.run(secs(1));
        assert_eq!((network.get_status(LEFT).rekeys, network.get_status(LEFT).is_rekeying), (rekeys, false));
        assert_eq!(network.list_messages(LEFT, Exchange::FOLLOWUP).len() as u64, rekeys);
        assert_eq!(network.get_error(LEFT).is_empty(), rekeys == 1);
    }
}

#[test]
fn ml_kem_is_accepted_in_any_slot_if_other_slots_are_optional() {
    let make_transform = |slot: u8, id| TransformKind(TransformKind::ADDITIONAL.0 + slot - 1).with_id(id);
    let answer = |additional: &[Transform], announces: bool| {
        let mut proposals = IkeProposal::build_offer(&IkeProposal::defaults()[..1], false, None);
        proposals[0].transforms.extend(additional);
        let announcement = announces.then(|| NotifyKind::INTERMEDIATE_EXCHANGE_SUPPORTED.into());
        let request = Payloads([Payload::Proposals(proposals)].into_iter().chain(announcement).collect());
        let answer = Payloads(vec![
            IkeProposal::choose(&IkeProposal::defaults(), request.to_offer())?.build_response(None).into(),
        ]);
        Some(answer.get_proposals()[0].transforms[3..].to_vec())
    };
    let offered = [make_transform(2, 1031), make_transform(2, 0), make_transform(5, 37), make_transform(5, 36)];
    assert_eq!(answer(&offered, true), Some(vec![make_transform(2, 0), make_transform(5, 36)]));
    assert_eq!(answer(&offered[..2], true), Some(vec![make_transform(2, 0)]));
    assert_eq!(answer(&[make_transform(1, 36), make_transform(2, 1031)], true), None);
    assert_eq!(answer(&offered, false), None);
}

/// Simulates a peer that rejects, or only ignores, any request that offers ML-KEM.
fn run_with_kem_intolerant_peer(network: &mut Network, rejects: bool, duration: Duration) {
    network.fault_injector = Box::new(|_, sent| if offers_kem(sent) { PacketAction::Drop } else { PacketAction::Pass });
    for _ in 0..duration.as_millis() / 10 {
        network.run(millis(10));
        for (_, sent) in std::mem::take(&mut network.sent).iter().filter(|(_, sent)| rejects && offers_kem(sent)) {
            let rejection =
                parse_message(sent).unwrap().0.to_response().emit_unprotected(&NotifyKind::INVALID_SYNTAX.into());
            assert_eq!(network.inject(LEFT, sent.path, &rejection), Ok(()));
        }
    }
}

#[test]
fn peer_that_rejects_ml_kem_transform_type_connects_without_it() {
    for (rejects, limit) in [(true, millis(1200)), (false, secs(10))] {
        let [left, mut right] = make_hub_configs();
        disable_ml_kem(&mut right);
        let mut network = Network::new(4, [left, right]);
        run_with_kem_intolerant_peer(&mut network, rejects, limit);
        network.assert_up();
        network.hosts[LEFT].endpoint.rekey_ike(network.now, TunnelId(0));
        network.run(millis(1));
        assert_eq!(
            network.list_messages(LEFT, Exchange::CREATE_CHILD)[0].get_proposals().len(),
            IkeProposal::defaults().len()
        );
        network.assert_converges();
        assert_eq!(get_key_exchanges(&network), ["x25519"; 2]);
    }
}

#[test]
fn on_path_attacker_cannot_downgrade_ml_kem() {
    for rejects in [true, false] {
        let mut network = Network::new(5, make_hub_configs());
        run_with_kem_intolerant_peer(&mut network, rejects, secs(120));
        assert!(network.hosts.iter().all(|host| host.installed.is_empty()));
        network.assert_converges();
        assert_eq!(get_key_exchanges(&network), ["x25519+mlkem768"; 2]);
    }
}

#[test]
fn late_peer_negotiates_ml_kem_after_either_offer() {
    for outage_secs in 0..30 {
        let mut network = Network::new(6, make_hub_configs());
        network.hosts[RIGHT].is_running = false;
        network.run(secs(outage_secs));
        network.restart(RIGHT);
        network.run(secs(5));
        assert_eq!(get_key_exchanges(&network), ["x25519+mlkem768"; 2], "{outage_secs}");
    }
}

#[test]
fn missing_or_unexpected_followup_ke_keeps_tunnel_up() {
    let mut network = Network::connected(7, make_hub_configs());
    let unexpected_request = NotifyKind::ADDITIONAL_KEY_EXCHANGE.with_data(b"link").into();
    assert_eq!(
        network.send_request(LEFT, Exchange::FOLLOWUP, &unexpected_request).find_error(),
        Some(NotifyKind::STATE_NOT_FOUND)
    );
    network.reconfigure(LEFT, |config| config.dpd.timeout = secs(60));
    network.fault_injector = Box::new(|_, sent| {
        if parse_message(sent).unwrap().0.exchange == Exchange::FOLLOWUP {
            PacketAction::Drop
        } else {
            PacketAction::Pass
        }
    });
    network.rekey_child(LEFT);
    network.run_with_traffic(secs(25));
    assert!(
        network.hosts[RIGHT].count_reserved_child_spis() == 1 && network.get_status(RIGHT).state == TunnelState::Up
    );
    network.assert_converges();
    assert_eq!((network.get_status(LEFT).rekeys, network.hosts[LEFT].initiation_count, network.lost_count), (1, 1, 0));
}

#[test]
fn empty_intermediate_exchanges_are_limited_and_ml_kem_cannot_be_skipped() {
    let is_auth = |sent: &Transmit| parse_message(sent).unwrap().0.exchange == Exchange::AUTH;
    for (is_lost, exchange, answered) in
        [(is_auth as fn(&Transmit) -> bool, Exchange::INTERMEDIATE, 3), (|sent| !offers_kem(sent), Exchange::AUTH, 0)]
    {
        let mut network = Network::new(9, make_hub_configs());
        network.fault_injector =
            Box::new(move |_, sent| if is_lost(sent) { PacketAction::Drop } else { PacketAction::Pass });
        network.run(millis(10));
        let sa = network.hosts[LEFT].iter_ike_sas_mut().next().unwrap();
        sa.window.next_request_id -= 1;
        let mut request = || {
            let header = sa.next_request_header(exchange);
            frame_message(sa.path, &sa.seal(&header, &Payloads::default().emit(), &mut network.rng)[0])
        };
        let outcomes = [(); 5].map(|()| request()).map(|sent| network.inject(RIGHT, reverse_path(&sent), &sent.bytes));
        assert!(outcomes[..answered].iter().all(Result::is_ok));
        assert!(outcomes[answered..].iter().all(|outcome| *outcome == Err(Discard::Unexpected)));
    }
}

#[test]
fn fragmented_handshake_completes_on_lossy_link_with_any_cipher() {
    let make_subnets = |site| (0..40).map(|index| format!("fd00:{site}:{index}::/64")).collect::<Vec<_>>().join(" ");
    for (seed, cipher) in (0..30).zip(["aes256-sha512", "3des-sha1", "chacha20poly1305-prfsha256"].iter().cycle()) {
        let configs = with_subnets(make_hub_configs(), [&make_subnets(1), &make_subnets(2)]);
        let mut network = Network::new(
            seed,
            change_both(configs, |config| config.ike = parse_list(&format!("{cipher}-x25519-ke1_mlkem1024"))),
        );
        network.link = Link::LOSSY;
        network.run(secs(30));
        network.assert_up();
        let datagrams = || network.sent.iter().filter_map(|(_, sent)| parse_message(sent));
        assert!(datagrams().all(|(.., message)| message.len() <= MAX_UNFRAGMENTED_LEN));
        assert!(datagrams().filter(|(_, outer, _)| *outer == ENCRYPTED_FRAGMENT).count() >= 10);
    }
}

#[test]
fn retransmitted_request_is_answered_only_for_first_fragment() {
    let mut network = Network::new(8, make_hub_configs());
    network.fault_injector = Box::new(|_, sent| {
        if parse_message(sent).unwrap().0.exchange == Exchange::AUTH { PacketAction::Drop } else { PacketAction::Pass }
    });
    network.run(millis(10));
    let [first, second, response] = [2, 3, 4].map(|index| network.sent[index].1.clone());
    for (fragment, expected) in [(second, None), (first, Some(response.bytes))] {
        assert_eq!(network.inject(RIGHT, reverse_path(&fragment), &fragment.bytes), Ok(()));
        assert_eq!(network.hosts[RIGHT].endpoint.poll_transmit().map(|sent| sent.bytes), expected);
    }
}
