//! Two real endpoints, and a fault injector between them that has their keys.
//!
//! The injector edits any message of any exchange, encrypted or not, and seals it again, whole or in fragments. In
//! every case no endpoint installs a Child SA that its config forbids, untrusted peers get none, the tunnel recovers
//! once the faults stop, and no state remains after `disable_tunnel`.

mod message;
mod network;
mod scenarios;
mod site;

use std::net::SocketAddr;
use std::time::Duration;

use sprat_ike::{NAT_PORT, PORT, Path, TunnelId};

use self::message::{Message, Payload, Plaintext};
use self::network::{ADDRESSES, Network};
use self::scenarios::SCENARIOS;
use crate::Target;
use crate::input::{Input, chunk, damage, steps};

pub const TARGET: Target = Target { name: "ike", run, seeds };

// "It" is the first message in flight.
steps! {
    Deliver,
    Drop,
    /// Puts it last.
    Delay,
    /// Puts an earlier message first.
    Replay,
    Wait,
    RekeyChildren,
    RekeyIke,
    Down,
    Up,
    Restart,
    /// ESP arrives: for an unknown SA, or for a known one from a new port.
    Traffic,
    /// Delivers it in fragments, in any order.
    Fragment,
    // The steps below can leave the two endpoints with inconsistent state.
    Reroute,
    DamageHeader,
    DamagePayload,
    ResizePayload,
    ReplacePayload,
    InsertPayload,
    RemovePayload,
    /// Gives it one payload of an earlier message.
    CopyPayload,
    /// Gives it the exchange and payloads of an earlier message.
    CopyMessage,
    /// Removes its encryption.
    RemoveEncryption,
    /// Delivers it with damage to the payloads' headers or the padding.
    DamageChain,
    /// Delivers any part of it as any fragment, and keeps it in flight.
    ArbitraryFragment,
    /// Delivers it with damage after sealing, and keeps it in flight.
    DamageCiphertext,
}

const MAX_STEPS: usize = 64;
/// Several times the sum of dead peer detection, a failed initiation and the maximum backoff.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(300);
/// Exceeds the maximum length of a reassembled message.
const MAX_PAYLOAD_LEN: usize = 34_000;

fn run(input: &[u8]) -> bool {
    let input = &mut Input(input);
    let (scenario, restarted) = (&SCENARIOS[input.below(SCENARIOS.len())], input.below(2));
    let mut network = Network::new(&scenario.configs);
    let mut has_corrupted = false;
    for _ in 0..MAX_STEPS {
        let Some(step) = input.step(Step::ALL) else { break };
        has_corrupted |= step as u8 >= Step::Reroute as u8;
        apply_step(&mut network, step, input);
        network.drain();
        network.sites.iter().for_each(site::Site::check_status);
    }
    let is_expected_outcome = network.has_had_child_sa == scenario.may_connect;

    for site in &mut network.sites {
        site.endpoint.enable_tunnel(network.now, TunnelId(0));
    }
    if has_corrupted {
        network.run_until(Duration::ZERO, |_| true);
        network.restart(restarted);
    }
    network.drain();
    if scenario.may_connect {
        let has_recovered =
            network.run_until(RECOVERY_TIMEOUT, |[left, right]| left.can_send_to(right) && right.can_send_to(left));
        assert!(
            has_recovered,
            "still down: {:?}",
            network.sites.each_ref().map(|site| site.endpoint.get_status(TunnelId(0)))
        );
    } else {
        network.run_until(Duration::ZERO, |_| true);
        assert!(!network.has_had_child_sa, "an untrusted peer got a Child SA");
    }

    for site in &mut network.sites {
        site.endpoint.disable_tunnel(network.now, TunnelId(0), String::new());
    }
    network.drain();
    let is_idle = |site: &site::Site| site.installed.is_empty() && site.endpoint.poll_timeout().is_none();
    assert!(
        network.run_until(RECOVERY_TIMEOUT, |sites| sites.iter().all(is_idle)),
        "a Child SA or a timer outlived its tunnel"
    );
    is_expected_outcome
}

fn apply_step(network: &mut Network, step: Step, input: &mut Input<'_>) {
    let now = network.now;
    match step {
        Step::Deliver => {
            for _ in 0..input.below(32) {
                network.deliver();
            }
        }
        Step::Drop => drop(network.in_flight.pop_front()),
        Step::Delay => network.in_flight.rotate_left(network.in_flight.len().min(1)),
        Step::Replay => network.in_flight.push_front(pick_sent_message(network, input)),
        Step::Wait => {
            let end = now + Duration::from_millis(input.word().into());
            while network.advance_clock(end) {}
        }
        Step::RekeyChildren => _ = network.sites[input.below(2)].endpoint.rekey_children(now, TunnelId(0)),
        Step::RekeyIke => _ = network.sites[input.below(2)].endpoint.rekey_ike(now, TunnelId(0)),
        Step::Down => network.sites[input.below(2)].endpoint.disable_tunnel(now, TunnelId(0), "down".into()),
        Step::Up => network.sites[input.below(2)].endpoint.enable_tunnel(now, TunnelId(0)),
        Step::Restart => network.restart(input.below(2)),
        Step::Traffic => {
            let (side, port) = (input.below(2), NAT_PORT + u16::from(input.byte()));
            let (local, remote) = ((ADDRESSES[side], NAT_PORT).into(), (ADDRESSES[1 - side], port).into());
            let sender = &network.sites[1 - side];
            let Some(spi) = sender.sending.last().map(|spi| sender.installed[spi].outbound_spi) else { return };
            let site = &mut network.sites[side];
            if site.installed.contains_key(&spi) {
                site.endpoint.report_received_traffic(now, spi);
                site.endpoint.report_peer_address(now, spi, remote);
            } else {
                site.endpoint.report_unknown_spi(now, Path { local, remote }, spi);
            }
        }
        _ => {
            let Some(mut message) = network.in_flight.pop_front() else { return };
            match step {
                Step::Fragment | Step::DamageChain | Step::ArbitraryFragment | Step::DamageCiphertext => {
                    for datagram in build_datagrams(&message, step, input).iter() {
                        network.inject(&message, datagram);
                    }
                }
                _ => edit_message(&mut message, step, input, network),
            }
            if ![Step::Fragment, Step::DamageChain].contains(&step) {
                network.in_flight.push_front(message);
            }
        }
    }
}

/// One endpoint always initiates, so the history is not empty.
fn pick_sent_message(network: &Network, input: &mut Input<'_>) -> Message {
    let history = &network.history;
    history[history.len() - 1 - input.below(history.len())].clone()
}

fn edit_message(message: &mut Message, step: Step, input: &mut Input<'_>, network: &Network) {
    let payloads = &mut message.payloads;
    let index = input.below(payloads.len() + 1);
    match (step, payloads.get_mut(index)) {
        (Step::Reroute, _) => {
            let address = input.pick(&[message.source.ip(), [198, 51, 100, 7].into(), [0x2001; 8].into()]);
            message.source = SocketAddr::new(address, message.source.port() ^ u16::from(input.byte()));
            message.port = input.pick(&[message.port, PORT, NAT_PORT]);
        }
        (Step::DamageHeader, _) => input.damage(&mut message.header),
        (Step::DamagePayload, Some(payload)) => input.damage(&mut payload.body),
        (Step::ResizePayload, Some(payload)) => payload.body.resize(usize::from(input.word()) % MAX_PAYLOAD_LEN, 1),
        (Step::ReplacePayload, Some(payload)) => payload.body = input.chunk().into(),
        (Step::InsertPayload, _) => {
            payloads.insert(index, Payload { kind: input.byte(), flags: input.byte(), body: input.chunk().into() });
        }
        (Step::RemovePayload, Some(_)) => drop(payloads.remove(index)),
        (Step::CopyPayload, _) => {
            let source_message = pick_sent_message(network, input).payloads;
            payloads.splice(index..index, source_message.get(input.below(source_message.len())).cloned());
        }
        (Step::CopyMessage, _) => {
            let source_message = pick_sent_message(network, input);
            (message.header[18], message.payloads) = (source_message.header[18], source_message.payloads);
        }
        (Step::RemoveEncryption, _) => message.key = None,
        _ => {}
    }
    for payload in &mut message.payloads {
        payload.body.truncate(MAX_PAYLOAD_LEN);
    }
}

fn build_datagrams(message: &Message, step: Step, input: &mut Input<'_>) -> Vec<Vec<u8>> {
    let whole = message.to_plaintext();
    let fragment = |number, total, bytes: &[u8]| {
        let first_payload = if number == 1 { whole.first_payload } else { 0 };
        message
            .emit(&Plaintext { first_payload, fragment_position: Some([number, total]), bytes: bytes.into() }, |_| ())
    };
    match step {
        Step::Fragment if message.key.is_some() => {
            let (total, first, len) = (input.below(16) + 1, input.below(16), whole.bytes.len());
            let nth = |n| fragment(n as u16 + 1, total as u16, &whole.bytes[n * len / total..(n + 1) * len / total]);
            (first..first + total).map(|n| nth(n % total)).collect()
        }
        Step::ArbitraryFragment => {
            let (number, total, start, len) = (input.word(), input.word(), input.word(), input.word());
            let rest = whole.bytes.get(start.into()..).unwrap_or_default();
            vec![fragment(number, total, &rest[..rest.len().min(len.into())])]
        }
        Step::DamageChain => vec![message.emit(&whole, |plain| input.damage(plain))],
        Step::DamageCiphertext => {
            let mut datagram = message.emit(&whole, |_| ());
            input.damage(&mut datagram);
            datagram.truncate(datagram.len().saturating_sub(input.byte().into()));
            vec![datagram]
        }
        _ => vec![message.emit(&whole, |_| ())],
    }
}

fn seeds() -> Vec<Vec<u8>> {
    const NOTIFY: u8 = 41;
    let deliver = |count: u8| Step::Deliver.with(&[&[count]]);
    let wait = |millis: u16| Step::Wait.with(&[&millis.to_be_bytes()]);
    let notify = |kind: u16, data: &[u8]| {
        Step::InsertPayload.with(&[&[0, NOTIFY, 0], &chunk(&[&[0, 0], &kind.to_be_bytes(), data].concat())])
    };
    let edits = [
        Step::Fragment.with(&[&[2, 1]]),
        Step::DamagePayload.with(&[&[0], &damage(9, &[1])]),
        Step::DamagePayload.with(&[&[3], &damage(14, &[2])]),
        Step::ResizePayload.with(&[&[1, 0, 20]]),
        Step::ReplacePayload.with(&[&[0], &chunk(b"\x02\0\0\0\x1b[2J")]),
        Step::RemovePayload.with(&[&[1]]),
        Step::CopyPayload.with(&[&[0, 2, 1]]),
        Step::CopyMessage.with(&[&[0, 2]]),
        Step::DamageHeader.with(&[&[0], &damage(18, &[1])]),
        Step::DamageChain.with(&[&damage(2, &[1])]),
        Step::ArbitraryFragment.with(&[&[0, 1, 0, 2, 0, 0, 0, 30]]),
        Step::DamageCiphertext.with(&[&damage(40, &[1]), &[0]]),
        Step::Reroute.with(&[&[0, 1, 1, 0]]),
        Step::RemoveEncryption.with(&[&[0]]),
        Step::Replay.with(&[&[3]]),
        // INVALID_KE_PAYLOAD, TEMPORARY_FAILURE, COOKIE and AUTH_LIFETIME.
        notify(17, &[0, 19]),
        notify(43, &[]),
        notify(16390, &[5; 16]),
        notify(16403, &[0, 0, 0, 9]),
    ];
    let (rekey, rekey_ike) = (|side| Step::RekeyChildren.with(&[&[side]]), |side| Step::RekeyIke.with(&[&[side]]));
    let triggers = [
        rekey(0),
        rekey_ike(1),
        [rekey(0), rekey(1)].concat(),
        [rekey_ike(0), rekey_ike(1)].concat(),
        [Step::Restart.with(&[&[1]]), Step::Traffic.with(&[&[1, 0]])].concat(),
        Step::Down.with(&[&[0]]),
        wait(11_000),
    ];
    let connect = [deliver(31), wait(3000), deliver(31)].concat();
    let ending = [deliver(31), wait(1000), deliver(31), wait(30_000), Step::Restart.with(&[&[0]])].concat();
    let ending = [ending, deliver(31), deliver(31)].concat();
    let (mut seeds, mut edits) = (Vec::new(), edits.iter().cycle());
    // After `start`, delivers `passed` messages and edits the next.
    let mut seed = |scenario: usize, start: &[u8], passed: u8, edit: &[u8]| {
        seeds.push([&[scenario as u8, passed], start, &deliver(passed), edit, &ending].concat());
    };
    for (number, scenario) in SCENARIOS.iter().enumerate() {
        for passed in 0..6 {
            seed(number, &[], passed, edits.next().unwrap());
        }
        for trigger in triggers.iter().filter(|_| scenario.may_connect) {
            for passed in 0..3 {
                seed(number, &[&connect[..], trigger].concat(), passed, edits.next().unwrap());
            }
        }
    }
    // In a payload of selectors, this widens the first. They are in IKE_AUTH and in a rekey.
    for widen in (0..7).map(|payload| Step::DamagePayload.with(&[&[payload], &damage(18, &[1])])) {
        for passed in 4..6 {
            seed(1, &[], passed, &widen);
        }
        for passed in 0..2 {
            seed(1, &[connect.clone(), rekey(0)].concat(), passed, &widen);
        }
    }
    seeds
}
