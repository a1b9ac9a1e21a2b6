//! An inbound SA with a sequence number reservation.

use sprat_ipsec::Reservation;

use super::*;
use crate::unreserved::{MAX_SA_BYTES, RESERVATION_TIMEOUT, SavedQueues};

/// Returns the receiver's pair.
fn set_reservation(receiver: &TestGateway, limit: u64, renewal_threshold: u64) -> Arc<SaPair> {
    let pair = receiver.shared.databases.load().sad.get(257).unwrap().clone();
    pair.inbound.lock().set_reservation(Reservation { limit, renewal_threshold });
    pair
}

/// Returns the ESP datagrams that `sender` makes of `packets`.
fn seal_packets(sender: &TestGateway, packets: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let (capture, pair) = (bind_loopback(), sender.shared.databases.load().sad.get(256).unwrap().clone());
    pair.destination.store(Destination { remote: capture.local_addr().unwrap(), ..**pair.destination.load() }.into());
    let (mut outbound, mut buffer) = (sender.make_outbound_path(&Software), [0; 2000]);
    let seal_packet = |packet: &Vec<u8>| {
        sender.send(packet);
        outbound.process_batch(0).unwrap();
        capture.recv(&mut buffer).map(|len| buffer[..len].to_vec()).unwrap()
    };
    packets.iter().map(seal_packet).collect()
}

fn receive_datagrams(receiver: &TestGateway, inbound: &mut InboundPath<'_>, datagrams: &[Vec<u8>]) {
    let socket = bind_loopback();
    for datagram in datagrams {
        inject_datagram(receiver, inbound, &socket, datagram);
    }
}

fn make_packets(count: u8) -> Vec<Vec<u8>> {
    (0..count).map(|index| PacketTemplate::IPV4.build_udp(&[index; 100])).collect()
}

#[test]
fn packets_above_the_limit_are_delivered_in_order_once_reserved() {
    let [sender, receiver] = make_gateways(&Software, "aes128-sha256");
    let (packets, mut inbound) = (make_packets(6), receiver.make_inbound_path(&Software));
    let (datagrams, pair) = (seal_packets(&sender, &packets), set_reservation(&receiver, 2, 1));
    receive_datagrams(&receiver, &mut inbound, &datagrams[..1]);
    assert!(!pair.is_event_flag_set(SaEvent::ReservationDue));
    receive_datagrams(&receiver, &mut inbound, &datagrams[1..4]);
    inbound.release_unreserved_packets(Instant::now());
    assert!(pair.is_event_flag_set(SaEvent::ReservationDue));
    assert_eq!(receiver.read_delivered_packets(), packets[..2]);

    set_reservation(&receiver, 5, 5);
    receive_datagrams(&receiver, &mut inbound, &datagrams[4..]);
    inbound.release_unreserved_packets(Instant::now());
    assert_eq!(receiver.read_delivered_packets(), packets[2..5]);

    inbound.release_unreserved_packets(Instant::now() + RESERVATION_TIMEOUT);
    assert!(receiver.read_delivered_packets().is_empty() && !inbound.has_unreserved_packets());
    assert_eq!(receiver.get_nonzero_drops(), [("unreserved".into(), 1)]);
}

#[test]
fn queued_packets_pass_to_the_next_worker_unless_their_sa_was_removed() {
    for is_removed in [false, true] {
        let [sender, receiver] = make_gateways(&Software, "aes128-sha256");
        let (packets, mut inbound) = (make_packets(3), receiver.make_inbound_path(&Software));
        let pair = set_reservation(&receiver, 0, 0);
        receive_datagrams(&receiver, &mut inbound, &seal_packets(&sender, &packets));
        let (previous_queues, next_queues) = (SavedQueues::default(), SavedQueues::default());
        inbound.swap_unreserved_packets(&previous_queues);
        drop(inbound);

        let migrated = pair.clone_for_backend([pair.outbound.sa.key.clone(), pair.inbound.sa.key.clone()]);
        migrated.inbound.lock().set_reservation(Reservation { limit: 3, renewal_threshold: 3 });
        let mut databases = SecurityDatabases::default();
        if !is_removed {
            databases.sad.insert(migrated.into());
        }
        receiver.shared.databases.store(databases.into());
        next_queues.inherit_queues(&previous_queues, &receiver.shared);
        let mut inbound = receiver.make_inbound_path(&Software);
        inbound.swap_unreserved_packets(&next_queues);
        inbound.release_unreserved_packets(Instant::now());

        let delivered_count = if is_removed { 0 } else { 3 };
        assert_eq!(receiver.read_delivered_packets(), packets[..delivered_count]);
        assert_eq!(receiver.shared.drops.get(DropCause::Unreserved), 3 - delivered_count as u64);
    }
}

#[test]
fn forged_and_duplicate_packets_are_not_queued() {
    let [sender, receiver] = make_gateways(&Software, "aes128-sha256");
    let (packets, mut inbound) = (make_packets(1), receiver.make_inbound_path(&Software));
    let (datagram, pair) = (seal_packets(&sender, &packets).remove(0), set_reservation(&receiver, 0, 0));
    let mut forged = datagram.clone();
    forged[5] = 0x7f;
    receive_datagrams(&receiver, &mut inbound, &[forged]);
    assert!(!pair.is_event_flag_set(SaEvent::ReservationDue) && !inbound.has_unreserved_packets());
    assert_eq!(pair.inbound.lock().highest_seen(), 0);

    receive_datagrams(&receiver, &mut inbound, &[datagram.clone(), datagram]);
    set_reservation(&receiver, 1, 1);
    inbound.release_unreserved_packets(Instant::now());
    assert_eq!(receiver.read_delivered_packets(), packets);
    assert_eq!(receiver.get_nonzero_drops(), [("auth_failed".into(), 1), ("replayed".into(), 1)]);
}

#[test]
fn queue_is_bounded_and_is_dropped_with_its_sa() {
    let [sender, receiver] = make_gateways(&Software, "aes128-sha256");
    let packets = vec![PacketTemplate::IPV4.build_udp(&[0; MTU - 28]); MAX_SA_BYTES / MTU + 1];
    let mut inbound = receiver.make_inbound_path(&Software);
    set_reservation(&receiver, 0, 0);
    receive_datagrams(&receiver, &mut inbound, &seal_packets(&sender, &packets));
    assert!((1..packets.len() as u64 / 10).contains(&receiver.shared.drops.get(DropCause::Unreserved)));

    set_reservation(&receiver, u64::MAX, u64::MAX);
    receiver.shared.databases.store(SecurityDatabases::default().into());
    inbound.release_unreserved_packets(Instant::now());
    assert!(receiver.read_delivered_packets().is_empty());
    assert_eq!(receiver.get_nonzero_drops(), [("unreserved".into(), packets.len() as u64)]);
}
