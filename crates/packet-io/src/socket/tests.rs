//! Tests of the sockets against the kernel, on loopback.

use nix::errno::Errno;

use super::*;

struct LoopbackLink {
    from: Socket,
    to: Socket,
    destination: Destination,
}

impl LoopbackLink {
    fn new(local: IpAddr, offload: bool) -> Self {
        let open = || Socket::open_udp(local.is_ipv4(), 0, 1, offload, 0).unwrap().remove(0);
        let (from, to) = (open(), open());
        Self { destination: Destination { local, remote: SocketAddr::new(local, to.port), in_udp: true }, from, to }
    }

    /// Asserts that datagrams of lengths `lens` are received intact and in order. Returns the send result and the
    /// number of messages received.
    fn transfer_datagrams(&self, lens: &[usize]) -> (SendResult, usize) {
        let expected: Vec<Vec<u8>> = lens.iter().enumerate().map(|(index, &len)| vec![index as u8; len]).collect();
        let (mut datagrams, mut offset) = (Vec::new(), 0);
        for len in lens {
            datagrams.push(offset..offset + len);
            offset += len;
        }
        let sent =
            BatchSender::default().send(&self.from, (&self.destination, 0xba), &expected.concat(), &datagrams, true);

        let (mut receiver, mut buffer) = (BatchReceiver::new(8), vec![0; BatchReceiver::buffer_len(8)]);
        let (mut received, mut message_count) = (Vec::new(), 0);
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(10);
        while received.len() < expected.len() && std::time::Instant::now() < deadline {
            for slot in 0..receiver.receive(&self.to, &mut buffer).unwrap_or_default().0 {
                let meta = receiver.get_meta(&self.to, &buffer, slot);
                let sender = SocketAddr::new(self.destination.local, self.from.port);
                assert_eq!(receiver.get_local_address(&meta), Some(self.destination.remote.ip()));
                assert_eq!(receiver.get_source_address(slot), Some(sender));
                assert_eq!(meta.traffic_class, 0xba);
                received.extend(meta.datagrams().map(|bytes| buffer[bytes].to_vec()));
                message_count += 1;
            }
        }
        assert_eq!(received, expected);
        (sent, message_count)
    }
}

#[test]
fn batch_above_kernel_limits_is_split_without_loss() {
    for local in [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()] {
        let link = LoopbackLink::new(local, true);
        assert_eq!(link.transfer_datagrams(&[1472; 47]), (SendResult::default(), 2));
        assert_eq!(link.transfer_datagrams(&[100; 130]), (SendResult::default(), 3));
        assert_eq!(link.transfer_datagrams(&[100, 100, 60, 60, 200, 200]), (SendResult::default(), 3));
        assert_eq!(link.transfer_datagrams(&[0]), (SendResult::default(), 1));
        assert_eq!(LoopbackLink::new(local, false).transfer_datagrams(&[100; 70]), (SendResult::default(), 70));
    }
}

#[test]
fn rejected_gso_send_falls_back_to_individual_datagrams() {
    let link = LoopbackLink::new(Ipv4Addr::LOCALHOST.into(), true);
    // Segmenting needs checksums, so this makes it fail after the probe has passed.
    option::set(&link.from, libc::SOL_SOCKET, libc::SO_NO_CHECK, 1).unwrap();
    assert_eq!(
        link.transfer_datagrams(&[50, 1000, 1000, 1000]),
        (SendResult { failed_count: 0, gso_error: Some(Errno::EINVAL) }, 4)
    );
}

#[test]
fn binding_port_in_use_fails_despite_reuseport() {
    let port = LoopbackLink::new(Ipv4Addr::LOCALHOST.into(), false).to.port;
    let _owner = Socket::open_udp(true, port, 2, false, 0).unwrap();
    assert_eq!(Socket::open_udp(true, port, 2, false, 0).unwrap_err().kind(), io::ErrorKind::AddrInUse);
}
