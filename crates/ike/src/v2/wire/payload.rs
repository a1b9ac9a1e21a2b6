//! Payloads and the chain that links them (RFC 7296 sections 3.2 to 3.13).

use std::ops::RangeInclusive;

use sprat_ipsec::Selector;

use super::{Malformed, Notify, NotifyKind, Reader, emit_structure, selector};
use crate::negotiation::group::PublicValue;
use crate::negotiation::transform::{Offer, Proposal, Protocol};
use crate::types::{ChildSpi, Role};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payload {
    Proposals(Vec<Proposal>),
    KeyExchange {
        group: u16,
        value: Vec<u8>,
    },
    /// Identities are kept as received, because AUTH also covers their reserved bytes.
    InitiatorId(Vec<u8>),
    ResponderId(Vec<u8>),
    /// The encoding byte followed by the data, as in `CertificateRequest`.
    Certificate(Vec<u8>),
    CertificateRequest(Vec<u8>),
    Auth {
        method: u8,
        data: Vec<u8>,
    },
    Nonce(Vec<u8>),
    Notify(Notify),
    DeleteIke,
    DeleteChildren(Vec<ChildSpi>),
    InitiatorSelectors(Vec<Selector>),
    ResponderSelectors(Vec<Selector>),
}

/// The supported payloads of one message, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Payloads(pub Vec<Payload>);

/// The type of the first payload, and the encoded payloads.
pub type PayloadChain = (u8, Vec<u8>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PayloadError {
    Malformed,
    UnknownCritical(u8),
}

const NO_NEXT: u8 = 0;
const PROPOSALS: u8 = 33;
const KEY_EXCHANGE: u8 = 34;
const INITIATOR_ID: u8 = 35;
const RESPONDER_ID: u8 = 36;
const CERTIFICATE: u8 = 37;
const CERTIFICATE_REQUEST: u8 = 38;
const AUTH: u8 = 39;
const NONCE: u8 = 40;
const NOTIFY: u8 = 41;
const DELETE: u8 = 42;
const INITIATOR_SELECTORS: u8 = 44;
const RESPONDER_SELECTORS: u8 = 45;
/// The critical bit is ignored on the types that RFC 7296 defines.
const BASE_TYPES: RangeInclusive<u8> = 33..=48;
const CRITICAL: u8 = 0x80;
const NONCE_LENS: RangeInclusive<usize> = 16..=256;

/// The first payload that matches a pattern.
macro_rules! first {
    ($payloads:expr, $pattern:pat => $value:expr) => {
        $payloads.0.iter().find_map(|payload| if let $pattern = payload { Some($value) } else { None })
    };
}

impl Payloads {
    pub fn parse(first_payload: u8, chain: &[u8]) -> Result<Self, PayloadError> {
        let (mut kind, mut reader, mut payloads) = (first_payload, Reader(chain), Vec::new());
        while kind != NO_NEXT {
            let ([next, flags], body) = reader.read_structure()?;
            if flags & CRITICAL != 0 && !BASE_TYPES.contains(&kind) {
                return Err(PayloadError::UnknownCritical(kind));
            }
            payloads.extend(Payload::parse(kind, body)?);
            kind = next;
        }
        reader.finish()?;
        Ok(Self(payloads))
    }

    pub fn emit(&self) -> PayloadChain {
        let kind_at = |index| self.0.get(index).map_or(NO_NEXT, Payload::kind);
        let mut chain = Vec::new();
        for (index, payload) in self.0.iter().enumerate() {
            emit_structure(&mut chain, [kind_at(index + 1), 0], |out| payload.emit(out));
        }
        (kind_at(0), chain)
    }

    pub fn to_offer(&self) -> Offer<'_> {
        Offer {
            proposals: self.get_proposals(),
            sent_group: self.find_key_exchange().map(|(group, _)| group),
            supports_intermediate: self.has_notify(NotifyKind::INTERMEDIATE_EXCHANGE_SUPPORTED),
        }
    }

    pub fn get_proposals(&self) -> &[Proposal] {
        first!(self, Payload::Proposals(proposals) => &proposals[..]).unwrap_or_default()
    }

    pub fn find_key_exchange(&self) -> Option<(u16, &[u8])> {
        first!(self, Payload::KeyExchange { group, value } => (*group, &value[..]))
    }

    pub fn find_identity(&self, role: Role) -> Option<&[u8]> {
        match role {
            Role::Initiator => first!(self, Payload::InitiatorId(body) => &body[..]),
            Role::Responder => first!(self, Payload::ResponderId(body) => &body[..]),
        }
    }

    pub fn list_certificates(&self) -> Vec<&[u8]> {
        let payloads = self.0.iter();
        payloads
            .filter_map(|payload| if let Payload::Certificate(body) = payload { Some(&body[..]) } else { None })
            .collect()
    }

    pub fn find_auth(&self) -> Option<(u8, &[u8])> {
        first!(self, Payload::Auth { method, data } => (*method, &data[..]))
    }

    pub fn find_nonce(&self) -> Option<&[u8]> {
        first!(self, Payload::Nonce(nonce) => &nonce[..])
    }

    pub fn get_initiator_selectors(&self) -> &[Selector] {
        first!(self, Payload::InitiatorSelectors(selectors) => &selectors[..]).unwrap_or_default()
    }

    pub fn get_responder_selectors(&self) -> &[Selector] {
        first!(self, Payload::ResponderSelectors(selectors) => &selectors[..]).unwrap_or_default()
    }

    pub fn iter_deleted_children(&self) -> impl Iterator<Item = ChildSpi> {
        self.0
            .iter()
            .flat_map(|payload| if let Payload::DeleteChildren(spis) = payload { &spis[..] } else { &[] })
            .copied()
    }

    pub fn iter_notifies(&self) -> impl Iterator<Item = &Notify> {
        self.0.iter().filter_map(|payload| if let Payload::Notify(notify) = payload { Some(notify) } else { None })
    }

    pub fn find_notify(&self, kind: NotifyKind) -> Option<&Notify> {
        self.iter_notifies().find(|notify| notify.kind == kind)
    }

    pub fn has_notify(&self, kind: NotifyKind) -> bool {
        self.find_notify(kind).is_some()
    }

    pub fn find_error(&self) -> Option<NotifyKind> {
        self.iter_notifies().map(|notify| notify.kind).find(|kind| kind.is_error())
    }

    /// Returns the group that an INVALID_KE_PAYLOAD notification requests.
    pub fn find_requested_group(&self) -> Option<u16> {
        self.find_notify(NotifyKind::INVALID_KE_PAYLOAD)?.data[..].try_into().ok().map(u16::from_be_bytes)
    }
}

impl From<PublicValue> for Payload {
    fn from(PublicValue { group, value }: PublicValue) -> Self {
        Self::KeyExchange { group, value }
    }
}

impl From<Proposal> for Payload {
    fn from(proposal: Proposal) -> Self {
        Self::Proposals(vec![proposal])
    }
}

impl From<NotifyKind> for Payload {
    fn from(kind: NotifyKind) -> Self {
        Self::Notify(kind.into())
    }
}

impl From<Notify> for Payloads {
    fn from(notify: Notify) -> Self {
        Self(vec![Payload::Notify(notify)])
    }
}

impl From<NotifyKind> for Payloads {
    fn from(kind: NotifyKind) -> Self {
        Notify::from(kind).into()
    }
}

impl PayloadError {
    /// Returns the notification for the sender of the request.
    pub fn to_notify(self) -> Notify {
        match self {
            Self::Malformed => NotifyKind::INVALID_SYNTAX.into(),
            Self::UnknownCritical(kind) => NotifyKind::UNSUPPORTED_CRITICAL_PAYLOAD.with_data(&[kind]),
        }
    }
}

impl From<Malformed> for PayloadError {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl Payload {
    fn parse(kind: u8, mut body: Reader) -> Result<Option<Self>, Malformed> {
        Ok(Some(match kind {
            PROPOSALS => Self::Proposals(Proposal::parse_all(body)?),
            KEY_EXCHANGE => {
                let (group, _reserved) = (body.read_u16()?, body.read_u16()?);
                Self::KeyExchange { group, value: body.0.to_vec() }
            }
            INITIATOR_ID => Self::InitiatorId(body.0.to_vec()),
            RESPONDER_ID => Self::ResponderId(body.0.to_vec()),
            CERTIFICATE => Self::Certificate(body.0.to_vec()),
            CERTIFICATE_REQUEST => Self::CertificateRequest(body.0.to_vec()),
            AUTH => {
                let [method, ..] = body.read_array::<4>()?;
                Self::Auth { method, data: body.0.to_vec() }
            }
            NONCE if NONCE_LENS.contains(&body.0.len()) => Self::Nonce(body.0.to_vec()),
            NONCE => return Err(Malformed),
            NOTIFY => Self::Notify(Notify::parse(body)?),
            DELETE => return Self::parse_delete(body),
            INITIATOR_SELECTORS => Self::InitiatorSelectors(selector::parse_all(body)?),
            RESPONDER_SELECTORS => Self::ResponderSelectors(selector::parse_all(body)?),
            _ => return Ok(None),
        }))
    }

    fn parse_delete(mut body: Reader) -> Result<Option<Self>, Malformed> {
        let [protocol, spi_len] = body.read_array()?;
        let count = body.read_u16()?;
        match (Protocol(protocol), spi_len) {
            (Protocol::IKE, _) => Ok(Some(Self::DeleteIke)),
            (Protocol::ESP, 4) => {
                let spis = (0..count)
                    .map(|_| body.read_array().map(u32::from_be_bytes).map(ChildSpi))
                    .collect::<Result<_, _>>()?;
                body.finish()?;
                Ok(Some(Self::DeleteChildren(spis)))
            }
            _ => Ok(None),
        }
    }

    fn kind(&self) -> u8 {
        match self {
            Self::Proposals(_) => PROPOSALS,
            Self::KeyExchange { .. } => KEY_EXCHANGE,
            Self::InitiatorId(_) => INITIATOR_ID,
            Self::ResponderId(_) => RESPONDER_ID,
            Self::Certificate(_) => CERTIFICATE,
            Self::CertificateRequest(_) => CERTIFICATE_REQUEST,
            Self::Auth { .. } => AUTH,
            Self::Nonce(_) => NONCE,
            Self::Notify(_) => NOTIFY,
            Self::DeleteIke | Self::DeleteChildren(_) => DELETE,
            Self::InitiatorSelectors(_) => INITIATOR_SELECTORS,
            Self::ResponderSelectors(_) => RESPONDER_SELECTORS,
        }
    }

    fn emit(&self, out: &mut Vec<u8>) {
        match self {
            Self::Proposals(proposals) => Proposal::emit_all(proposals, out),
            Self::KeyExchange { group, value } => {
                out.extend(group.to_be_bytes());
                out.extend([0, 0]);
                out.extend(value);
            }
            Self::InitiatorId(body) | Self::ResponderId(body) | Self::Nonce(body) => out.extend(body),
            Self::Certificate(body) | Self::CertificateRequest(body) => out.extend(body),
            Self::Auth { method, data } => {
                out.extend([*method, 0, 0, 0]);
                out.extend(data);
            }
            Self::Notify(notify) => notify.emit(out),
            Self::DeleteIke => out.extend([Protocol::IKE.0, 0, 0, 0]),
            Self::DeleteChildren(spis) => {
                out.extend([Protocol::ESP.0, 4]);
                out.extend((spis.len() as u16).to_be_bytes());
                out.extend(spis.iter().flat_map(|spi| spi.to_be_bytes()));
            }
            Self::InitiatorSelectors(list) | Self::ResponderSelectors(list) => selector::emit_all(list, out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::negotiation::transform::{Transform, TransformKind};

    #[test]
    fn literal_payload_chain_round_trips() {
        let chain = hex::decode(
            concat!(
                "2100000c 03044009 01020304",
                "2c000024 00000020 01030402 0a0b0c0d 0300000c 01000014 800e0080 00000008 05000001",
                "2a000018 01000000 07000010 0000ffff 0a010000 0a0100ff",
                "0000000c 03040001 01020304",
            )
            .replace(' ', ""),
        )
        .unwrap();
        let gcm = Transform { key_bits: Some(128), ..TransformKind::CIPHER.with_id(20) };
        let transforms = vec![gcm, TransformKind::SEQUENCE.with_id(1)];
        let expected = Payloads(vec![
            Payload::Notify(NotifyKind::REKEY_SA.with_spi(ChildSpi(0x0102_0304))),
            Payload::Proposals(vec![Proposal {
                number: 1,
                protocol: Protocol::ESP,
                spi: vec![10, 11, 12, 13],
                transforms,
            }]),
            Payload::InitiatorSelectors(vec!["10.1.0.0/24".parse::<ipnet::IpNet>().unwrap().into()]),
            Payload::DeleteChildren(vec![ChildSpi(0x0102_0304)]),
        ]);
        assert_eq!(Payloads::parse(NOTIFY, &chain).as_ref(), Ok(&expected));
        assert_eq!(expected.emit(), (NOTIFY, chain.clone()));
        for len in 0..chain.len() {
            assert_eq!(Payloads::parse(NOTIFY, &chain[..len]), Err(PayloadError::Malformed));
        }
    }

    #[test]
    fn unknown_payload_is_rejected_only_if_critical() {
        assert_eq!(Payloads::parse(200, &[0, 0, 0, 4]), Ok(Payloads::default()));
        assert_eq!(Payloads::parse(43, &[0, CRITICAL, 0, 4]), Ok(Payloads::default()));
        assert_eq!(Payloads::parse(200, &[0, CRITICAL, 0, 4]), Err(PayloadError::UnknownCritical(200)));
    }
}
