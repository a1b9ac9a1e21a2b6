//! Tests of complete packets through an SA pair, and of third-party packet captures.

use std::collections::HashSet;

use pcap_file::pcap::PcapReader;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sprat_crypto::testing::{random_keys, read_vector_file};
use sprat_crypto::{Backend, Framing, JobStatus, Keys, PacketKey, Software, SoftwareKey, Suite};
use sprat_ip::testing::PacketTemplate;
use sprat_ip::{IpHeader, UDP, UDP_HEADER_LEN};
use sprat_ipsec::{DatagramKind, InboundSa, OutboundSa, RejectReason, SMALL_BLOCK_BYTE_LIMIT, Sa};

struct SaFixture {
    outbound: OutboundSa,
    inbound: InboundSa,
    key: SoftwareKey,
    rng: StdRng,
}

impl SaFixture {
    fn new(suite: Suite, extended: bool, last_used: u64) -> Self {
        Self::with_keys(suite, &random_keys(suite, &mut StdRng::seed_from_u64(1)), extended, last_used)
    }

    fn with_keys(suite: Suite, keys: &Keys, extended: bool, last_used: u64) -> Self {
        let sa = || Sa::negotiated(0x1001, suite, Software.install(suite, keys).unwrap(), extended);
        let outbound = OutboundSa::resume(sa(), last_used);
        outbound.set_sequence_limit(u64::MAX);
        let key = SoftwareKey::new(suite, keys).unwrap();
        Self { outbound, inbound: InboundSa::new(sa(), last_used), key, rng: StdRng::seed_from_u64(2) }
    }

    fn seal(&mut self, inner: &[u8]) -> Option<Vec<u8>> {
        let layout = self.outbound.sa.layout;
        let mut packet = vec![0; layout.packet_len(inner.len())];
        packet[layout.inner_start()..][..inner.len()].copy_from_slice(inner);
        layout.write_trailer(&mut packet, inner.len(), inner[0] >> 4 == 4);
        let sequence = self.outbound.reserve_sequence_numbers(1, packet.len() as u64)?.start;
        let framing = self.outbound.write_header(&mut packet, sequence, &mut self.rng);
        assert_eq!(self.key.seal(&mut packet, framing), JobStatus::Done);
        Some(packet)
    }

    /// Returns `Err(None)` if authentication fails.
    fn open(&self, mut packet: Vec<u8>) -> Result<Vec<u8>, Option<RejectReason>> {
        let (mut guard, layout) = (self.inbound.lock(), self.inbound.sa.layout);
        let framing = guard.check_replay(&packet)?;
        if self.key.open(&mut packet, framing) != JobStatus::Done {
            return Err(None);
        }
        guard.update_replay_window(&packet, framing)?;
        Ok(packet[layout.inner_start()..][..layout.read_inner(&packet)?.len].to_vec())
    }
}

fn parse_suite(name: &str) -> Suite {
    name.parse().unwrap()
}

#[test]
fn every_suite_round_trips_across_32_bit_boundary_with_unique_ivs() {
    for suite in Suite::all() {
        let mut pair = SaFixture::new(suite, true, u64::from(u32::MAX) - 20);
        let mut ivs = HashSet::new();
        for len in 0..40 {
            let inner = PacketTemplate::both_families()[len % 2].build_udp(&vec![7; len]);
            let packet = pair.seal(&inner).unwrap();
            assert!(ivs.insert(packet[8..][..suite.iv_len()].to_vec()));
            assert_eq!(pair.open(packet.clone()), Ok(inner), "{suite}");
            assert_eq!(pair.open(packet), Err(Some(RejectReason::Replayed)));
        }
        assert!(pair.inbound.lock().highest_seen() > u32::MAX.into());
    }
}

#[test]
fn sequence_number_without_esn_never_wraps() {
    let mut pair = SaFixture::new(parse_suite("aes128gcm16"), false, u64::from(u32::MAX) - 2);
    assert!(pair.outbound.is_soft_expired() && pair.outbound.reserve_sequence_numbers(3, 0).is_none());
    let sent: Vec<_> =
        (0..4).filter_map(|_| pair.seal(&PacketTemplate::IPV4.build_udp(b""))).map(|p| p[4..8].to_vec()).collect();
    assert_eq!(sent, [[0xff, 0xff, 0xff, 0xfe], [0xff; 4]]);
}

#[test]
fn small_block_cipher_expires_at_one_gigabyte_in_both_directions() {
    let pair = SaFixture::new(parse_suite("3des-sha1"), false, 0);
    let half = SMALL_BLOCK_BYTE_LIMIT / 2;
    assert!(pair.outbound.reserve_sequence_numbers(1, half).is_some() && !pair.outbound.is_soft_expired());
    assert!(pair.outbound.reserve_sequence_numbers(1, half).is_some() && pair.outbound.is_soft_expired());
    assert!(pair.outbound.reserve_sequence_numbers(1, 1).is_none());

    let mut guard = pair.inbound.lock();
    let mut megabyte = vec![0; 1_000_000];
    for sequence in 1..=1001u32 {
        assert_eq!(guard.is_soft_expired(), sequence > 501);
        megabyte[4..8].copy_from_slice(&sequence.to_be_bytes());
        let expected = if sequence <= 1000 { Ok(()) } else { Err(RejectReason::Exhausted) };
        assert_eq!(guard.update_replay_window(&megabyte, Framing::esp(None)), expected);
    }
    assert!(
        SaFixture::new(parse_suite("aes128-sha1"), false, 0).outbound.reserve_sequence_numbers(1, 100 * half).is_some()
    );
}

#[test]
fn configured_byte_limit_is_soft_and_cannot_raise_cipher_limit() {
    for (name, configured_limit, expected_limit) in
        [("aes128gcm16", 1000, 1000), ("3des-sha1", u64::MAX, SMALL_BLOCK_BYTE_LIMIT / 2)]
    {
        let outbound = OutboundSa::new(
            SaFixture::new(parse_suite(name), false, 0).outbound.sa.with_soft_byte_limit(configured_limit),
        );
        assert!(outbound.reserve_sequence_numbers(1, expected_limit).is_some() && !outbound.is_soft_expired());
        assert!(outbound.reserve_sequence_numbers(1, expected_limit).is_some() && outbound.is_soft_expired());
    }
}

#[test]
fn corrupt_packets_are_rejected_without_advancing_window() {
    let mut rng = StdRng::seed_from_u64(3);
    for name in ["aes128gcm16", "aes128-sha256", "aes128ctr-sha1", "3des-md5"] {
        let mut pair = SaFixture::new(parse_suite(name), true, 0);
        let valid = pair.seal(&PacketTemplate::IPV4.build_udp(&[1; 40])).unwrap();
        for _ in 0..2000 {
            let mut packet = valid.clone();
            match rng.random() {
                true => packet.truncate(rng.random_range(..valid.len())),
                false => packet[rng.random_range(..valid.len())] ^= rng.random_range(1..=255),
            }
            assert!(pair.open(packet).is_err());
        }
        assert_eq!(pair.inbound.lock().highest_seen(), 0);
        assert!(pair.open(valid).is_ok());
    }
}

/// Returns the ESP and port 4500 payloads of an Ethernet capture, each with whether it was UDP-encapsulated.
fn read_capture(name: &str) -> Vec<(Vec<u8>, bool)> {
    let file = read_vector_file(&format!("tcpdump/{name}"));
    let mut reader = PcapReader::new(&file[..]).unwrap();
    let mut payloads = Vec::new();
    while let Some(frame) = reader.next_raw_packet() {
        let packet = &frame.unwrap().data[14..];
        let Some(header) = IpHeader::parse(packet) else { continue };
        let payload = &packet[header.transport_offset..header.len];
        match (header.protocol, header.ports(packet)) {
            (50, _) => payloads.push((payload.to_vec(), false)),
            (UDP, Some((4500, _) | (_, 4500))) => payloads.push((payload[UDP_HEADER_LEN..].to_vec(), true)),
            _ => {}
        }
    }
    payloads
}

#[test]
#[ignore = "requires SPRAT_VECTORS"]
fn captured_3des_md5_packets_are_decrypted() {
    let key = |text| hex::decode(text).unwrap().into();
    let keys = Keys {
        encryption: key("4043434545464649494a4a4c4c4f4f515152525454575758"),
        integrity: key("87658765876587658765876587658765"),
    };
    for name in ["02-sunrise-sunset-esp.pcap", "espudp1.pcap"] {
        let payloads = read_capture(name);
        assert_eq!(payloads.len(), 8);
        let pair = SaFixture::with_keys(parse_suite("3des-md5"), &keys, false, 0);
        for (payload, in_udp) in payloads {
            assert_eq!(DatagramKind::classify(&payload, in_udp), DatagramKind::Esp { spi: 0x12345678 });
            let inner = pair.open(payload).unwrap();
            let header = IpHeader::parse(&inner).unwrap();
            assert_eq!((header.source, header.destination), ([192, 0, 2, 1].into(), [192, 0, 1, 1].into()));
            assert_eq!((header.len, header.protocol, inner[header.transport_offset]), (84, sprat_ip::ICMP, 8));
        }
    }
}

#[test]
#[ignore = "requires SPRAT_VECTORS"]
fn captured_ike_keepalive_and_esp_datagrams_are_classified() {
    let payloads = read_capture("isakmp4500.pcap");
    let kinds: Vec<_> = payloads.iter().map(|(payload, in_udp)| DatagramKind::classify(payload, *in_udp)).collect();
    let count = |filter: fn(&DatagramKind) -> bool| kinds.iter().filter(|kind| filter(kind)).count();
    let ike = count(|kind| *kind == DatagramKind::Ike);
    let keepalives = count(|kind| *kind == DatagramKind::Keepalive);
    let esp = count(|kind| matches!(kind, DatagramKind::Esp { .. }));
    assert_eq!((ike, keepalives, esp, kinds.len()), (11, 4, 8, 23));
}
