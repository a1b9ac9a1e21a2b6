//! One IKE SA: its keys, message IDs and Encrypted payloads (RFC 7296 sections 2.2 and 3.14, RFC 5282, RFC 7383 section
//! 2.5).

use rand::rngs::StdRng;
use sprat_crypto::{Framing, JobStatus, Keys, PacketKey, SoftwareKey};

use super::fragmentation::{Fragment, Reassembly};
use super::keys::Derivation;
use super::request::{Request, SealedMessage};
use super::wire::{ENCRYPTED, ENCRYPTED_FRAGMENT, Exchange, GENERIC_HEADER_LEN, Header, PayloadChain, emit_structure};
use crate::event::Discard;
use crate::negotiation::nat::NatStatus;
use crate::negotiation::proposal::IkeSuite;
use crate::types::{IkeSpi, Pair, Path, Role};

pub struct IkeSa {
    pub role: Role,
    pub spis: Pair<IkeSpi>,
    pub suite: IkeSuite,
    pub derivation: Derivation,
    /// Stored without their key schedules, because an SA is nearly always idle and a hub has thousands.
    pub keys: Pair<Keys>,
    pub path: Path,
    pub nat: NatStatus,
    pub may_fragment: bool,
    pub window: Window,
    /// The outstanding local request.
    pub request: Option<Request>,
}

/// The message IDs and buffers for a window of one request in each direction.
#[derive(Default)]
pub struct Window {
    pub next_request_id: u32,
    pub expected_request_id: u32,
    /// Retransmitted if the peer retransmits its last request.
    pub last_response: SealedMessage,
    /// The keys that protected that request, if its exchange replaced them.
    pub previous_keys: Option<Keys>,
    pub request_reassembly: Reassembly,
    pub response_reassembly: Reassembly,
    sealed_count: u64,
}

/// The minimum IPv6 MTU, less the IP and UDP headers and the non-ESP marker.
pub const MAX_UNFRAGMENTED_LEN: usize = 1280 - 40 - 8 - 4;
const UNFRAGMENTED_HEADER_LEN: usize = Header::LEN + GENERIC_HEADER_LEN;
/// Includes the Fragment Number and Total Fragments fields.
const FRAGMENT_HEADER_LEN: usize = UNFRAGMENTED_HEADER_LEN + 4;

impl IkeSa {
    pub fn get_local_spi(&self) -> IkeSpi {
        *self.spis.get(self.role)
    }

    pub fn is_addressed_by(&self, header: &Header) -> bool {
        (header.initiator_spi, header.responder_spi) == (self.spis.initiator, self.spis.responder)
            && header.from_initiator == (self.role == Role::Responder)
    }

    pub fn is_retransmitted_request(&self, header: &Header) -> bool {
        !header.is_response && self.window.expected_request_id.checked_sub(header.message_id) == Some(1)
    }

    pub fn next_request_header(&mut self, exchange: Exchange) -> Header {
        let message_id = self.window.next_request_id;
        self.window.next_request_id = message_id.saturating_add(1);
        Header {
            initiator_spi: self.spis.initiator,
            responder_spi: self.spis.responder,
            exchange,
            from_initiator: self.role == Role::Initiator,
            is_response: false,
            message_id,
        }
    }

    pub fn seal(&mut self, header: &Header, (first_payload, chain): &PayloadChain, rng: &mut StdRng) -> SealedMessage {
        if !self.may_fragment || chain.len() <= self.get_plaintext_capacity(UNFRAGMENTED_HEADER_LEN) {
            return vec![self.seal_datagram(header, *first_payload, &[], chain, rng)];
        }
        let chunks = chain.chunks(self.get_plaintext_capacity(FRAGMENT_HEADER_LEN));
        let total = chunks.len() as u16;
        let seal = |(number, chunk): (u16, _)| {
            let fragment_fields = [number.to_be_bytes(), total.to_be_bytes()];
            self.seal_datagram(
                header,
                if number == 1 { *first_payload } else { 0 },
                fragment_fields.as_flattened(),
                chunk,
                rng,
            )
        };
        (1..).zip(chunks).map(seal).collect()
    }

    pub fn open(&self, header: &Header, outer_payload: u8, message: &[u8]) -> Result<Fragment, Discard> {
        let read_u16 = |high, low| u16::from_be_bytes([high, low]);
        let (header_len, first_payload, len, number, total) = match (outer_payload, &message[Header::LEN..]) {
            (ENCRYPTED, &[first, _, a, b, ..]) => (UNFRAGMENTED_HEADER_LEN, first, read_u16(a, b), 1, 1),
            (ENCRYPTED_FRAGMENT, &[first, _, a, b, c, d, e, f, ..]) => {
                (FRAGMENT_HEADER_LEN, first, read_u16(a, b), read_u16(c, d), read_u16(e, f))
            }
            _ => return Err(Discard::Malformed),
        };
        if usize::from(len) != message.len() - Header::LEN {
            return Err(Discard::Malformed);
        }
        let previous_keys = self.window.previous_keys.as_ref().filter(|_| self.is_retransmitted_request(header));
        let (framing, mut message) = (Framing { header_len, sequence_high: None }, message.to_vec());
        match self
            .expand_keys(previous_keys.unwrap_or(self.keys.get(self.role.to_opposite())))
            .open(&mut message, framing)
        {
            JobStatus::Done => {}
            JobStatus::AuthenticationFailed => return Err(Discard::AuthFailed),
            JobStatus::Failed | JobStatus::Pending => return Err(Discard::Malformed),
        }
        let parts = framing.split(self.suite.protection, &mut message).ok_or(Discard::Malformed)?;
        Ok(Fragment {
            number,
            total,
            first_payload,
            bytes: strip_padding(parts.body).ok_or(Discard::Malformed)?.into(),
        })
    }

    /// Returns the number of plaintext bytes that fit in one datagram.
    fn get_plaintext_capacity(&self, header_len: usize) -> usize {
        let suite = self.suite.protection;
        let body_len = MAX_UNFRAGMENTED_LEN - header_len - suite.iv_len() - suite.tag_len();
        body_len - body_len % suite.block_len() - 1
    }

    /// `fragment_fields` is empty for an unfragmented message.
    fn seal_datagram(
        &mut self,
        header: &Header,
        first: u8,
        fragment_fields: &[u8],
        plaintext: &[u8],
        rng: &mut StdRng,
    ) -> Vec<u8> {
        let suite = self.suite.protection;
        let mut iv = vec![0; suite.iv_len()];
        self.window.sealed_count += 1;
        suite.write_iv(&mut iv, self.window.sealed_count, rng);
        let pad_len = (plaintext.len() + 1).next_multiple_of(suite.block_len()) - plaintext.len() - 1;
        let mut payload = Vec::new();
        emit_structure(&mut payload, [first, 0], |out| {
            for part in [fragment_fields, &iv, plaintext] {
                out.extend(part);
            }
            out.resize(out.len() + pad_len, 0);
            out.push(pad_len as u8);
            out.resize(out.len() + suite.tag_len(), 0);
        });
        let mut message =
            header.emit(if fragment_fields.is_empty() { ENCRYPTED } else { ENCRYPTED_FRAGMENT }, &payload);
        let framing = Framing { header_len: UNFRAGMENTED_HEADER_LEN + fragment_fields.len(), sequence_high: None };
        let outcome = self.expand_keys(self.keys.get(self.role)).seal(&mut message, framing);
        assert_eq!(outcome, JobStatus::Done, "the message was laid out for this suite");
        message
    }

    fn expand_keys(&self, keys: &Keys) -> SoftwareKey {
        SoftwareKey::new(self.suite.protection, keys).expect("the keys were derived for this suite")
    }
}

impl Window {
    /// IKE_SA_INIT was message 0.
    pub fn after_init(role: Role) -> Self {
        let initiated = role == Role::Initiator;
        Self { next_request_id: initiated.into(), expected_request_id: (!initiated).into(), ..Self::default() }
    }
}

fn strip_padding(body: &[u8]) -> Option<&[u8]> {
    let (&pad_len, padded) = body.split_last()?;
    padded.get(..padded.len().checked_sub(pad_len.into())?)
}
