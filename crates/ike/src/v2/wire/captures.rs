//! Other implementations' messages, from the captures in the directory that `SPRAT_VECTORS` names.

use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use sprat_crypto::testing::read_vector_file;

use super::{Datagram, ENCRYPTED, Exchange, Header, Message, Payloads};

/// The destination port and payload of each UDP datagram over IPv4 in the file `capture`.
fn read_datagrams(capture: &str) -> Vec<(u16, Vec<u8>)> {
    let file = read_vector_file(&format!("tcpdump/{capture}"));
    let mut reader = PcapReader::new(&file[..]).unwrap();
    let link_len = if reader.header().datalink == DataLink::ETHERNET { 14 } else { 4 };
    let mut datagrams = Vec::new();
    while let Some(packet) = reader.next_packet() {
        let packet = packet.unwrap();
        let ip = &packet.data()[link_len..];
        if ip[0] >> 4 == 4 && ip[9] == 17 {
            let udp = &ip[usize::from(ip[0] & 15) * 4..];
            let field = |offset: usize| u16::from_be_bytes([udp[offset], udp[offset + 1]]);
            datagrams.push((field(2), udp[8..field(4).into()].to_vec()));
        }
    }
    datagrams
}

#[test]
#[ignore = "requires SPRAT_VECTORS"]
fn ikev2_capture_round_trips() {
    let datagrams = read_datagrams("ikev2four.pcap");
    let mut offers = 0;
    for (port, bytes) in &datagrams {
        let Ok(Datagram::Version2(Message { header, first_payload, bytes: message })) = Datagram::parse(*port, bytes)
        else {
            panic!("not IKEv2: {}", hex::encode(bytes));
        };
        assert_eq!(header.emit(first_payload, &message[Header::LEN..]), message);
        assert_eq!(first_payload == ENCRYPTED, header.exchange != Exchange::INIT);
        if header.exchange == Exchange::INIT {
            let payloads = Payloads::parse(first_payload, &message[Header::LEN..]).unwrap();
            assert_eq!(header.emit_unprotected(&payloads), message);
            offers += usize::from(
                crate::IkeProposal::choose(&crate::IkeProposal::legacy_defaults(), payloads.to_offer()).is_some(),
            );
        }
    }
    assert_eq!((datagrams.len(), offers), (21, 3));
}

#[test]
#[ignore = "requires SPRAT_VECTORS"]
fn ikev1_and_keepalives_are_distinguished_from_esp() {
    let datagrams = read_datagrams("isakmp4500.pcap");
    let mut counts = [0; 3];
    for (port, bytes) in &datagrams {
        counts[match Datagram::parse(*port, bytes) {
            Ok(Datagram::Version1) => 0,
            Ok(Datagram::Keepalive) => 1,
            Err(_) => 2,
            Ok(Datagram::Version2(_)) => panic!("not IKEv1: {}", hex::encode(bytes)),
        }] += 1;
    }
    assert_eq!(counts, [15, 4, 8]);
}
