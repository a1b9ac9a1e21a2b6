//! Parses and rebuilds IKE messages, with code that is independent of the `ike` crate's.

use std::net::SocketAddr;
use std::rc::Rc;

use sprat_crypto::{Framing, JobStatus, PacketKey, SoftwareKey, Suite};

pub const HEADER_LEN: usize = 28;
const ENCRYPTED: u8 = 46;
const ENCRYPTED_FRAGMENT: u8 = 53;

#[derive(Clone)]
pub struct Message {
    pub receiver: usize,
    pub source: SocketAddr,
    /// The receiver's UDP port.
    pub port: u16,
    pub header: [u8; HEADER_LEN],
    pub payloads: Vec<Payload>,
    /// `None` for an unencrypted message.
    pub key: Option<Rc<Key>>,
}

#[derive(Clone)]
pub struct Payload {
    pub kind: u8,
    pub flags: u8,
    pub body: Vec<u8>,
}

/// One direction of an IKE SA.
pub struct Key {
    pub suite: Suite,
    pub expanded: SoftwareKey,
}

/// The plaintext of one datagram.
pub struct Plaintext {
    pub first_payload: u8,
    /// The fragment number and the total, or `None` for an unfragmented message.
    pub fragment_position: Option<[u16; 2]>,
    pub bytes: Vec<u8>,
}

impl Message {
    /// Returns all the payloads as one unfragmented plaintext.
    pub fn to_plaintext(&self) -> Plaintext {
        let kind = |index: usize| self.payloads.get(index).map_or(0, |payload| payload.kind);
        let mut bytes = Vec::new();
        for (index, Payload { flags, body, .. }) in self.payloads.iter().enumerate() {
            bytes.extend([&[kind(index + 1), *flags], &(body.len() as u16 + 4).to_be_bytes(), &body[..]].concat());
        }
        Plaintext { first_payload: kind(0), fragment_position: None, bytes }
    }

    /// `corrupt` is called on the plaintext, including its padding.
    pub fn emit(&self, plaintext: &Plaintext, corrupt: impl FnOnce(&mut [u8])) -> Vec<u8> {
        let with_header = |first_payload, rest: &[u8]| {
            let len = ((HEADER_LEN + rest.len()) as u32).to_be_bytes();
            [&self.header[..16], &[first_payload], &self.header[17..24], &len, rest].concat()
        };
        let mut plain = plaintext.bytes.clone();
        let Some(Key { suite, expanded }) = self.key.as_deref() else {
            corrupt(&mut plain);
            return with_header(plaintext.first_payload, &plain);
        };
        plain.resize((plain.len() + 1).next_multiple_of(suite.block_len()) - 1, 0);
        plain.push((plain.len() - plaintext.bytes.len()) as u8);
        corrupt(&mut plain);
        let fragment_position =
            Vec::from_iter(plaintext.fragment_position.into_iter().flatten().flat_map(u16::to_be_bytes));
        let body = [&fragment_position[..], &vec![0; suite.iv_len()], &plain, &vec![0; suite.tag_len()]].concat();
        let payload = [&[plaintext.first_payload, 0], &((body.len() + 4) as u16).to_be_bytes(), &body[..]].concat();
        let mut datagram =
            with_header(if fragment_position.is_empty() { ENCRYPTED } else { ENCRYPTED_FRAGMENT }, &payload);
        let framing = get_framing(&datagram).unwrap();
        assert_eq!(expanded.seal(&mut datagram, framing), JobStatus::Done);
        datagram
    }
}

impl Key {
    /// `None` if it was sealed with another key.
    pub fn open(&self, datagram: &[u8]) -> Option<Plaintext> {
        let (framing, mut opened) = (get_framing(datagram)?, datagram.to_vec());
        (self.expanded.open(&mut opened, framing) == JobStatus::Done).then(|| {
            let (&pad_len, padded) = framing.split(self.suite, &mut opened).unwrap().body.split_last().unwrap();
            let fragment_position = (datagram[16] == ENCRYPTED_FRAGMENT)
                .then(|| [32, 34].map(|index| sprat_ip::read_be16(datagram, index)));
            let bytes = padded[..padded.len() - usize::from(pad_len)].into();
            Plaintext { first_payload: datagram[HEADER_LEN], fragment_position, bytes }
        })
    }
}

/// Returns `None` for an unencrypted datagram.
pub fn get_framing(datagram: &[u8]) -> Option<Framing> {
    let header_len = match datagram[16] {
        ENCRYPTED => HEADER_LEN + 4,
        ENCRYPTED_FRAGMENT => HEADER_LEN + 8,
        _ => return None,
    };
    Some(Framing { header_len, sequence_high: None })
}

/// Parses payloads that an endpoint sent, which must be well formed whatever it received.
pub fn parse_payloads(mut kind: u8, mut chain: &[u8]) -> Vec<Payload> {
    let mut payloads = Vec::new();
    while kind != 0 {
        let (payload, rest) = chain.split_at(sprat_ip::read_be16(chain, 2).into());
        payloads.push(Payload { kind, flags: payload[1], body: payload[4..].into() });
        (kind, chain) = (payload[0], rest);
    }
    assert!(chain.is_empty(), "bytes after the last payload");
    payloads
}
