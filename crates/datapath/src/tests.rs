//! Tests of two data paths connected over loopback, with socket pairs as TUN devices.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use nix::poll::{PollFd, PollFlags, poll};
use rand::SeedableRng;
use rand::rngs::StdRng;
use sprat_crypto::testing::{Delayed, random_keys};
use sprat_crypto::{Backend, Batch, InstallError, JobStatus, Key, Keys, Queue, Software, Suite};
use sprat_ip::testing::PacketTemplate;
use sprat_ipsec::{Sa, Selectors, Spd};
use sprat_packet_io::offload::VirtioHeader;
use sprat_packet_io::socket::{Destination, Socket};
use sprat_packet_io::tun;
use sprat_simd::Simd;

use super::*;

mod memory_io;
mod reservation;

type InboundPath<'a> = super::inbound::InboundPath<'a, tun::Queue, Socket>;
type OutboundPath<'a> = super::outbound::OutboundPath<'a, tun::Queue, Socket>;

struct TestGateway {
    shared: SharedState,
    io: WorkerIo,
    completion_mode: CompletionMode,
    /// The kernel's side of the TUN device.
    kernel: UnixDatagram,
    event_receiver: WorkerEventReceiver,
}

const MTU: usize = 1400;

fn make_gateways(backend: &dyn Backend, suite: &str) -> [TestGateway; 2] {
    make_gateways_with_mode(backend, suite, CompletionMode::Synchronous)
}

fn make_gateways_with_mode(backend: &dyn Backend, suite: &str, completion_mode: CompletionMode) -> [TestGateway; 2] {
    let sockets = [(); 2].map(|()| Arc::new(Socket::open_udp(true, 0, 1, true, 0).unwrap().remove(0)));
    [(0, 1), (1, 0)].map(|(local_index, peer_index)| {
        let local = Ipv4Addr::LOCALHOST.into();
        let destination =
            Destination { local, remote: SocketAddr::new(local, sockets[peer_index].port()), in_udp: true };
        let (shared, event_receiver) = make_shared_state(backend, suite, local_index, destination);
        let (device, kernel) = UnixDatagram::pair().unwrap();
        for socket in [&device, &kernel] {
            socket.set_nonblocking(true).unwrap();
        }
        let tun = tun::Queue::new(device.into(), tun::Offloads::Tcp).unwrap();
        TestGateway {
            shared,
            completion_mode,
            io: WorkerIo {
                offloads: tun.offloads(),
                tun_queues: vec![Some(tun.into())],
                sockets: vec![sockets[local_index].clone()],
                is_raw_socket_reader: false,
            },
            kernel,
            event_receiver,
        }
    })
}

/// Creates the state of gateway `local_index` (0 or 1), with one SA pair to the other gateway at `destination`.
fn make_shared_state(
    backend: &dyn Backend,
    suite: &str,
    local_index: usize,
    destination: Destination,
) -> (SharedState, WorkerEventReceiver) {
    let suite: Suite = suite.parse().unwrap();
    let keys = random_keys(suite, &mut StdRng::seed_from_u64(1));
    let subnets = ["10.1.0.0/24", "10.2.0.0/24"].map(|subnet| [subnet.parse().unwrap()]);
    let peer_index = 1 - local_index;
    let make_sa =
        |index: usize| Sa::negotiated(256 + index as u32, suite, backend.install(suite, &keys).unwrap(), true);
    let pair = SaPair::new(
        TunnelBinding { tunnel: 0, interface: 0 },
        sprat_ipsec::OutboundSa::new(make_sa(peer_index)),
        sprat_ipsec::InboundSa::new(make_sa(local_index), 0),
        Selectors::from_subnets(&subnets[local_index], &subnets[peer_index]),
        destination,
    );
    pair.mtu.store(MTU, Relaxed);
    let mut sad = Sad::default();
    sad.insert(Arc::new(pair));
    sad.set_sending(256 + local_index as u32, true);
    let spd = Spd::new([(0, &subnets[local_index][..], &subnets[peer_index][..])].into_iter());
    let databases = ArcSwap::from_pointee(SecurityDatabases { spds: [spd].into(), sad });
    let (event_sender, event_receiver) = WorkerEventSender::new(sprat_ike::is_initial_message);
    (SharedState { databases, drops: DropCounters::default(), event_sender }, event_receiver)
}

impl TestGateway {
    fn make_outbound_path(&self, backend: &dyn Backend) -> OutboundPath<'_> {
        OutboundPath::new(&self.shared, &self.io, backend, self.completion_mode)
    }

    fn make_inbound_path(&self, backend: &dyn Backend) -> InboundPath<'_> {
        InboundPath::new(&self.shared, &self.io, backend, self.completion_mode)
    }

    fn send(&self, packet: &[u8]) {
        self.kernel.send(&[&VirtioHeader::default().emit()[..], packet].concat()).unwrap();
    }

    fn read_delivered_packets(&self) -> Vec<Vec<u8>> {
        let mut buffer = vec![0; tun::MAX_READ];
        std::iter::from_fn(|| self.kernel.recv(&mut buffer).ok().map(|len| buffer[VirtioHeader::LEN..len].to_vec()))
            .collect()
    }

    fn get_nonzero_drops(&self) -> Vec<(String, u64)> {
        self.shared.drops.get_counts_by_name().into_iter().filter(|(_, count)| *count > 0).collect()
    }
}

/// Runs both paths until `to` has delivered `count` packets, or for 10 seconds.
fn forward_packets(
    outbound: &mut OutboundPath<'_>,
    inbound: &mut InboundPath<'_>,
    to: &TestGateway,
    count: usize,
) -> Vec<Vec<u8>> {
    let (mut delivered, deadline) = (Vec::new(), Instant::now() + Duration::from_secs(10));
    while delivered.len() < count && Instant::now() < deadline {
        outbound.poll_completions();
        outbound.process_batch(0).unwrap();
        inbound.process_batch(&to.io.sockets[0]);
        inbound.poll_completions();
        delivered.extend(to.read_delivered_packets());
    }
    delivered
}

#[test]
fn packet_order_is_preserved_when_backend_reorders_batches() {
    for seed in 0..10 {
        let backend = Delayed { seed };
        let [from, to] = make_gateways_with_mode(&backend, "aes128-sha256", CompletionMode::Asynchronous);
        let mut outbound = from.make_outbound_path(&backend);
        let mut inbound = to.make_inbound_path(&backend);
        let packets: Vec<_> =
            (0..90).map(|index| PacketTemplate::IPV4.build_udp(&vec![index as u8; index * 7 % 400])).collect();
        for batch in packets.chunks(3) {
            for packet in batch {
                from.send(packet);
            }
            outbound.process_batch(0).unwrap();
        }
        assert_eq!(forward_packets(&mut outbound, &mut inbound, &to, packets.len()), packets);
        assert_eq!((from.get_nonzero_drops(), to.get_nonzero_drops()), (vec![], vec![]));
    }
}

#[test]
fn backend_migration_preserves_sequence_numbers_window_and_counters() {
    let [from, to] = make_gateways(&Software, "aes128-sha256");
    let packets = [PacketTemplate::IPV4.build_udp(b"hello")];
    let assert_forwarded = |backend: &dyn Backend| {
        from.send(&packets[0]);
        assert_eq!(
            forward_packets(&mut from.make_outbound_path(backend), &mut to.make_inbound_path(backend), &to, 1),
            packets
        );
    };
    assert_forwarded(&Software);
    let (simd, suite) = (Simd::default(), "aes128-sha256".parse().unwrap());
    let key = simd.install(suite, &random_keys(suite, &mut StdRng::seed_from_u64(1))).unwrap();
    let [sender, receiver] = [(&from, 256), (&to, 257)].map(|(gateway, spi)| {
        let databases = gateway.shared.databases.load();
        let migrated = Arc::new(databases.sad.get(spi).unwrap().clone_for_backend([key.clone(), key.clone()]));
        migrated.copy_state_from(databases.sad.get(spi).unwrap());
        gateway.shared.databases.store(
            SecurityDatabases { spds: databases.spds.clone(), sad: databases.sad.map_pairs(|_| migrated.clone()) }
                .into(),
        );
        migrated
    });
    assert_eq!(receiver.inbound.lock().highest_seen(), 1);
    assert_forwarded(&simd);
    assert_eq!(
        (sender.outbound.last_sequence_number(), sender.outbound.sa.packets(), receiver.inbound.sa.packets()),
        (2, 2, 2)
    );

    assert_eq!((sender.outbound.close(), receiver.inbound.close()), (2, 2));
    assert_eq!(sender.outbound.reserve_sequence_numbers(1, 100), None);
}

/// A backend that completes a batch only when the test allows it.
#[derive(Clone, Default)]
struct GatedBackend {
    allowed_completions: Arc<AtomicUsize>,
    /// The packet count of each submitted batch.
    batches: Arc<Mutex<Vec<usize>>>,
}

impl Backend for GatedBackend {
    fn name(&self) -> &'static str {
        "gated"
    }
    fn install(&self, suite: Suite, keys: &Keys) -> Result<Key, InstallError> {
        Software.install(suite, keys)
    }
    fn open_queue(&self) -> Box<dyn Queue> {
        Box::new(GatedQueue(self.clone(), VecDeque::new()))
    }
}

struct GatedQueue(GatedBackend, VecDeque<Batch>);

impl Queue for GatedQueue {
    fn submit(&mut self, batch: Batch) -> Result<(), Batch> {
        self.0.batches.lock().unwrap().push(batch.jobs().len());
        self.1.push_back(batch);
        Ok(())
    }
    fn poll(&mut self) -> Option<Batch> {
        self.1.front()?;
        self.0.allowed_completions.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok()?;
        Some(Software.open_queue().finish(self.1.pop_front()?))
    }
}

#[test]
fn small_packets_accumulate_behind_outstanding_batch_until_large_packet() {
    let lengths = [&[1000][..], &[10; 20], &[1000], &[10; 3]].concat();
    let packets: Vec<_> =
        lengths.iter().zip(0..).map(|(&len, fill)| PacketTemplate::IPV4.build_udp(&vec![fill; len])).collect();
    for is_sealing in [true, false] {
        let gated = GatedBackend::default();
        let [sealing, opening]: [&dyn Backend; 2] = if is_sealing { [&gated, &Software] } else { [&Software, &gated] };
        let [from, to] = make_gateways_with_mode(&Software, "aes128gcm16", CompletionMode::Asynchronous);
        let mut outbound = from.make_outbound_path(sealing);
        let mut inbound = to.make_inbound_path(opening);
        for packet in &packets {
            from.send(packet);
            outbound.process_batch(0).unwrap();
            if !is_sealing {
                poll(&mut [PollFd::new(to.io.sockets[0].as_fd(), PollFlags::POLLIN)], 10_000u16).unwrap();
                inbound.process_batch(&to.io.sockets[0]);
            }
        }
        assert_eq!(*gated.batches.lock().unwrap(), [1, 21]);
        gated.allowed_completions.store(usize::MAX, Relaxed);
        assert_eq!(forward_packets(&mut outbound, &mut inbound, &to, packets.len()), packets);
    }
}

#[test]
fn packets_queue_in_kernel_when_batch_pool_is_empty() {
    let gated = GatedBackend::default();
    let [from, to] = make_gateways_with_mode(&Software, "aes128gcm16", CompletionMode::Asynchronous);
    let mut outbound = from.make_outbound_path(&gated);
    let packets: Vec<_> = (0..20).map(|fill| PacketTemplate::IPV4.build_udp(&[fill; 1000])).collect();
    for packet in &packets {
        from.send(packet);
        assert_eq!(outbound.process_batch(0).unwrap(), Backlog::None);
    }
    assert!(!outbound.has_capacity());
    gated.allowed_completions.store(usize::MAX, Relaxed);
    assert_eq!(forward_packets(&mut outbound, &mut to.make_inbound_path(&Software), &to, 20), packets);
}

#[test]
fn worker_does_not_block_on_outstanding_batch_of_another() {
    let gated = GatedBackend::default();
    let [from, to] = make_gateways_with_mode(&Software, "aes128gcm16", CompletionMode::Asynchronous);
    let mut workers = [&gated as &dyn Backend, &Software].map(|each| from.make_outbound_path(each));
    let packets = [1000, 10].map(|len| PacketTemplate::IPV4.build_udp(&vec![1; len]));
    for (worker, packet) in workers.iter_mut().zip(&packets) {
        from.send(packet);
        worker.process_batch(0).unwrap();
    }
    let [first, second] = &mut workers;
    assert!(second.poll_completions() && !second.register_completion_waker(Waker::noop()));
    gated.allowed_completions.store(1, Relaxed);
    assert!(!first.poll_completions());
    assert_eq!(forward_packets(second, &mut to.make_inbound_path(&Software), &to, 2), packets);
}

#[test]
fn forwarding_does_not_allocate() {
    for (backend, suite) in
        [(&Simd::default() as &dyn Backend, "aes128gcm16"), (&Software, "aes128gcm16"), (&Simd::default(), "3des-md5")]
    {
        let [from, to] = make_gateways(backend, suite);
        let mut outbound = from.make_outbound_path(backend);
        let mut inbound = to.make_inbound_path(backend);
        for round in 0..20 {
            for index in 0..8 {
                from.send(&PacketTemplate::IPV4.advance_id(index).build_tcp(1000 * index as u32, false, &[7; 1000]));
            }
            let allocations = allocation_counter::measure(|| {
                outbound.process_batch(0).unwrap();
                while to.shared.databases.load().sad.get(257).unwrap().inbound.sa.packets() < 8 * (round + 1) {
                    inbound.process_batch(&to.io.sockets[0]);
                }
            });
            assert_eq!(to.read_delivered_packets().iter().map(|packet| packet.len() - 52).sum::<usize>(), 8000);
            // The first round sets the traffic event flag and initializes thread-local state.
            assert!(round == 0 || allocations.count_total == 0, "{suite}: {allocations:?}");
        }
    }
}

#[test]
fn outbound_drops_are_counted_and_oversized_packet_yields_icmp_error() {
    let [from, _to] = make_gateways(&Software, "aes128gcm16");
    from.send(&PacketTemplate::IPV4.build_udp(&[0; MTU - 27]));
    from.send(&PacketTemplate::IPV4.reversed().build_udp(b"from outside local_subnets"));
    from.send(b"not a packet");
    from.make_outbound_path(&Software).process_batch(0).unwrap();
    assert_eq!(from.get_nonzero_drops(), ["no_policy", "too_big", "tun_malformed"].map(|cause| (cause.into(), 1)));
    assert!(
        matches!(&from.read_delivered_packets()[..], [error] if error[20..22] == [3, 4] && error[26..28] == [0x05, 0x78])
    );
}

#[test]
fn packet_of_failed_job_is_not_sent() {
    struct LongPacketFailingBackend(Option<Batch>);
    impl Backend for LongPacketFailingBackend {
        fn name(&self) -> &'static str {
            "failing"
        }
        fn install(&self, suite: Suite, keys: &Keys) -> Result<Key, InstallError> {
            Software.install(suite, keys)
        }
        fn open_queue(&self) -> Box<dyn Queue> {
            Box::new(Self(None))
        }
    }
    impl Queue for LongPacketFailingBackend {
        fn submit(&mut self, mut batch: Batch) -> Result<(), Batch> {
            batch.run(|key, packet, framing| match key.state::<Box<dyn sprat_crypto::PacketKey>>() {
                Some(key) if packet.len() < 200 => key.seal(packet, framing),
                _ => JobStatus::Failed,
            });
            self.0 = Some(batch);
            Ok(())
        }
        fn poll(&mut self) -> Option<Batch> {
            self.0.take()
        }
    }
    let [from, to] = make_gateways(&Software, "aes128gcm16");
    let packets = [10, 500, 20].map(|len| PacketTemplate::IPV4.build_udp(&vec![1; len]));
    for packet in &packets {
        from.send(packet);
    }
    let mut outbound = from.make_outbound_path(&LongPacketFailingBackend(None));
    outbound.process_batch(0).unwrap();
    let delivered = forward_packets(&mut outbound, &mut to.make_inbound_path(&Software), &to, 2);
    assert_eq!(delivered, [&packets[0][..], &packets[2]]);
    assert_eq!((from.get_nonzero_drops(), to.get_nonzero_drops()), (vec![("backend_failed".into(), 1)], vec![]));
}

#[test]
fn workers_that_share_an_sa_send_in_sequence_order() {
    let [gateway, _] = make_gateways(&Software, "aes128gcm16");
    let (pair, sent) = (gateway.shared.databases.load().sad.get(256).unwrap().clone(), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for count in 1..=4 {
            let (pair, sent) = (&pair, &sent);
            scope.spawn(move || {
                for _ in 0..200 {
                    let sequences = pair.outbound.reserve_sequence_numbers(count, 0).unwrap();
                    std::thread::yield_now();
                    pair.send_in_sequence_order(sequences.clone(), || sent.lock().unwrap().extend(sequences));
                }
            });
        }
    });
    assert!(sent.into_inner().unwrap().into_iter().eq(1..=2000));
}

fn bind_loopback() -> UdpSocket {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    socket
}

/// Sends `datagram` from `sender` to `to`, and processes it.
fn inject_datagram(to: &TestGateway, inbound: &mut InboundPath<'_>, sender: &UdpSocket, datagram: &[u8]) {
    sender.send_to(datagram, (Ipv4Addr::LOCALHOST, to.io.sockets[0].port())).unwrap();
    poll(&mut [PollFd::new(to.io.sockets[0].as_fd(), PollFlags::POLLIN)], 10_000u16).unwrap();
    inbound.process_batch(&to.io.sockets[0]);
}

#[test]
fn peer_address_changes_only_on_newest_authenticated_packet() {
    let [from, to] = make_gateways(&Software, "aes128gcm16");
    let (old_port, new_port) = (bind_loopback(), bind_loopback());
    let [sending, receiving] = [(&from, 256), (&to, 257)].map(|(gateway, spi)| {
        let pair = gateway.shared.databases.load().sad.get(spi).unwrap().clone();
        let remote = old_port.local_addr().unwrap();
        pair.destination.store(Destination { remote, ..**pair.destination.load() }.into());
        pair
    });
    let mut outbound = from.make_outbound_path(&Software);
    let [first, second, third] = [(); 3].map(|()| {
        from.send(&PacketTemplate::IPV4.build_udp(b"hello"));
        outbound.process_batch(0).unwrap();
        let mut buffer = [0; 200];
        old_port.recv(&mut buffer).map(|len| buffer[..len].to_vec()).unwrap()
    });
    let forged = [&third[..third.len() - 1], &[!third[third.len() - 1]]].concat();
    let mut inbound = to.make_inbound_path(&Software);
    for (sender, packet) in [(&old_port, &second), (&new_port, &second), (&new_port, &first), (&new_port, &forged)] {
        inject_datagram(&to, &mut inbound, sender, packet);
        assert!(!receiving.is_event_flag_set(SaEvent::PeerAddressChanged));
    }
    inject_datagram(&to, &mut inbound, &new_port, &third);
    assert!(
        receiving.is_event_flag_set(SaEvent::PeerAddressChanged)
            && !sending.is_event_flag_set(SaEvent::PeerAddressChanged)
    );
    assert_eq!(*receiving.new_peer_address.lock().unwrap(), new_port.local_addr().ok());
    assert_eq!(to.read_delivered_packets().len(), 3);
}

#[test]
fn ike_sa_init_flood_is_bounded_and_does_not_displace_established_traffic() {
    let [_, to] = make_gateways(&Software, "aes128gcm16");
    let (mut inbound, sender) = (to.make_inbound_path(&Software), bind_loopback());
    let message = |responder_spi| [&[0; 4][..], &[1; 8], &[responder_spi; 8], &[0; 10_000]].concat();
    for _ in 0..300 {
        inject_datagram(&to, &mut inbound, &sender, &message(0));
    }
    inject_datagram(&to, &mut inbound, &sender, &message(1));
    let queued_count = to.event_receiver.unauthenticated_queue.len() as u64;
    assert!((90..110).contains(&queued_count));
    assert_eq!(
        (to.event_receiver.established_queue.len(), to.get_nonzero_drops()),
        (1, vec![("ike_busy".into(), 300 - queued_count)])
    );
}

#[test]
fn unknown_spi_packets_are_all_counted_and_events_are_rate_limited() {
    let [_, mut to] = make_gateways(&Software, "aes128gcm16");
    let (mut inbound, sender) = (to.make_inbound_path(&Software), bind_loopback());
    let start = Instant::now();
    for _ in 0..200 {
        inject_datagram(&to, &mut inbound, &sender, &[7; 64]);
    }
    assert_eq!(to.get_nonzero_drops(), [("unknown_spi".into(), 200 - 128)], "at most 128 packets are queued");
    drop(inbound);
    assert!(to.event_receiver.unauthenticated_queue.len() as u128 <= 2 + start.elapsed().as_millis() / 200);
    assert!(matches!(
        to.event_receiver.unauthenticated_queue.try_recv(),
        Ok(WorkerEvent::UnknownSpi(UnknownSpiEvent { spi: 0x07070707, .. }))
    ));
    assert_eq!(to.get_nonzero_drops(), [("unknown_spi".into(), 200)]);
}

#[test]
fn packets_received_before_sa_installation_are_delivered() {
    let [from, to] = make_gateways(&Software, "aes128gcm16");
    let (mut outbound, mut inbound) = (from.make_outbound_path(&Software), to.make_inbound_path(&Software));
    let original_databases = to.shared.databases.swap(SecurityDatabases::default().into());
    let packets = [b"first", b"later"].map(|text| PacketTemplate::IPV4.build_udp(text));
    for packet in &packets {
        from.send(packet);
        outbound.process_batch(0).unwrap();
        poll(&mut [PollFd::new(to.io.sockets[0].as_fd(), PollFlags::POLLIN)], 10_000u16).unwrap();
        inbound.process_batch(&to.io.sockets[0]);
    }
    assert!(to.read_delivered_packets().is_empty());
    to.shared.databases.store(original_databases);
    inbound.retry_pending_spi_packets();
    assert_eq!(
        (to.read_delivered_packets(), to.get_nonzero_drops(), inbound.has_pending_spi_packets()),
        (packets.into(), vec![], false)
    );
}

#[test]
fn every_drop_cause_is_documented() {
    let documentation = include_str!("../../../docs/reference/monitoring.md");
    for cause in DropCounters::default().get_counts_by_name().keys() {
        assert!(documentation.contains(&format!("| `{cause}` |")), "{cause}");
    }
}
