//! Tests of worker threads that run on the in-memory implementations of `InnerIo` and `OuterIo`.

use sprat_packet_io::OuterIo;
use sprat_packet_io::memory::{MemorySocket, MemoryTun};

use super::*;

struct MemoryGateway {
    shared: Arc<SharedState>,
    tun: Arc<MemoryTun>,
    socket: Arc<MemorySocket>,
    destination: Destination,
    event_receiver: WorkerEventReceiver,
    workers: WorkerPool,
}

fn start_gateways() -> [MemoryGateway; 2] {
    let addresses: [SocketAddr; 2] = ["192.0.2.1:4500", "192.0.2.2:4500"].map(|address| address.parse().unwrap());
    let sockets = MemorySocket::create_pair(addresses).map(Arc::new);
    let backend: Arc<dyn Backend> = Arc::new(Software);
    [0, 1].map(|index| {
        let destination = Destination { local: addresses[index].ip(), remote: addresses[1 - index], in_udp: true };
        let (shared, event_receiver) = make_shared_state(&*backend, "aes128gcm16", index, destination);
        let (shared, tun, socket) = (Arc::new(shared), Arc::new(MemoryTun::default()), sockets[index].clone());
        let io = WorkerIo {
            tun_queues: vec![Some(tun.clone())],
            offloads: tun::Offloads::None,
            sockets: vec![socket.clone()],
            is_raw_socket_reader: false,
        };
        let workers = WorkerPool::spawn_workers(&shared, vec![io], &backend, CompletionMode::Synchronous).unwrap();
        workers.start();
        MemoryGateway { shared, tun, socket, destination, event_receiver, workers }
    })
}

fn wait_for_value<T>(mut get_value: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        if let Some(value) = get_value() {
            return value;
        }
        assert!(Instant::now() < deadline, "no value within 30 seconds");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn workers_forward_packets_in_order_in_both_directions() {
    let mut gateways = start_gateways();
    let packets = [PacketTemplate::IPV4, PacketTemplate::IPV4.reversed()]
        .map(|template| (0..300).map(|index| template.build_udp(&vec![index as u8; index * 4])).collect::<Vec<_>>());
    for (gateway, packets) in gateways.iter().zip(&packets) {
        for packet in packets {
            gateway.tun.inject_packet(packet);
        }
    }
    for (gateway, expected_packets) in gateways.iter().rev().zip(&packets) {
        for expected in expected_packets {
            assert_eq!(&wait_for_value(|| gateway.tun.pop_written_packet()), expected);
        }
    }
    for gateway in &mut gateways {
        gateway.workers.stop();
        assert_eq!(gateway.tun.pop_written_packet(), None);
        assert_eq!(gateway.shared.drops.get_counts_by_name().values().sum::<u64>(), 0);
    }
}

#[test]
fn oversized_packet_yields_icmp_error_on_inner_io() {
    let [gateway, _peer] = start_gateways();
    gateway.tun.inject_packet(&PacketTemplate::IPV4.build_udp(&[0; MTU]));
    assert_eq!(wait_for_value(|| gateway.tun.pop_written_packet())[20..22], [3, 4]);
    assert_eq!(gateway.shared.drops.get(DropCause::TooBig), 1);
}

#[test]
fn ike_datagram_reaches_control_plane_with_its_addresses() {
    let [sender, mut receiver] = start_gateways();
    let message = [&[0; 4][..], &[1; 28]].concat();
    let range = 0..message.len();
    sender.socket.send_batch(&mut (), (&sender.destination, 0), &message, &[range], false);
    let event = wait_for_value(|| receiver.event_receiver.established_queue.try_recv().ok());
    let WorkerEvent::Ike(datagram) = event else { panic!("expected an IKE datagram") };
    assert_eq!((datagram.local, datagram.remote), (sender.destination.remote, receiver.destination.remote));
    assert_eq!(datagram.bytes, message);
}
