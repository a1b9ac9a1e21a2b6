//! The IKE header (RFC 7296 section 3.1), and the framing around it on port 4500 (RFC 3948).

use super::{ENCRYPTED, ENCRYPTED_FRAGMENT, Malformed, PayloadError, Payloads, Reader};
use crate::NAT_PORT;
use crate::event::Transmit;
use crate::types::{IkeSpi, Path};

pub enum Datagram<'a> {
    Keepalive,
    Version1,
    Version2(Message<'a>),
}

/// A received IKEv2 message, of which only the header is parsed.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub header: Header,
    pub first_payload: u8,
    /// The whole message, including the header.
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub initiator_spi: IkeSpi,
    pub responder_spi: IkeSpi,
    pub exchange: Exchange,
    /// Whether the sender is the original initiator of the IKE SA.
    pub from_initiator: bool,
    pub is_response: bool,
    pub message_id: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exchange(u8);

const NON_ESP_MARKER: [u8; 4] = [0; 4];
const VERSION: u8 = 0x20;
const INITIATOR_FLAG: u8 = 0x08;
const RESPONSE_FLAG: u8 = 0x20;

impl Exchange {
    pub const INIT: Self = Self(34);
    pub const AUTH: Self = Self(35);
    pub const CREATE_CHILD: Self = Self(36);
    pub const INFORMATIONAL: Self = Self(37);
    pub const INTERMEDIATE: Self = Self(43);
    pub const FOLLOWUP: Self = Self(44);
}

impl<'a> Datagram<'a> {
    pub const KEEPALIVE: [u8; 1] = [0xff];

    pub fn parse(local_port: u16, bytes: &'a [u8]) -> Result<Self, Malformed> {
        let message = match local_port {
            NAT_PORT if bytes == Self::KEEPALIVE => return Ok(Self::Keepalive),
            NAT_PORT => bytes.strip_prefix(&NON_ESP_MARKER).ok_or(Malformed)?,
            _ => bytes,
        };
        let mut reader = Reader(message);
        let initiator_spi = IkeSpi(u64::from_be_bytes(reader.read_array()?));
        let responder_spi = IkeSpi(u64::from_be_bytes(reader.read_array()?));
        let [first_payload, version, exchange, flags] = reader.read_array()?;
        let message_id = u32::from_be_bytes(reader.read_array()?);
        // Only a notification outside an IKE SA has no SPI (section 1.5).
        let lacks_spi = initiator_spi == IkeSpi(0) && Exchange(exchange) != Exchange::INFORMATIONAL;
        if u32::from_be_bytes(reader.read_array()?) as usize != message.len() || lacks_spi {
            return Err(Malformed);
        }
        let header = Header {
            initiator_spi,
            responder_spi,
            exchange: Exchange(exchange),
            from_initiator: flags & INITIATOR_FLAG != 0,
            is_response: flags & RESPONSE_FLAG != 0,
            message_id,
        };
        match version >> 4 {
            1 => Ok(Self::Version1),
            2 => Ok(Self::Version2(Message { header, first_payload, bytes: message })),
            _ => Err(Malformed),
        }
    }
}

impl Message<'_> {
    pub fn is_encrypted(&self) -> bool {
        [ENCRYPTED, ENCRYPTED_FRAGMENT].contains(&self.first_payload)
    }

    /// Parses the payloads of a message that is not encrypted.
    pub fn parse_unprotected(&self) -> Result<Payloads, PayloadError> {
        Payloads::parse(self.first_payload, &self.bytes[Header::LEN..])
    }
}

impl Header {
    pub const LEN: usize = 28;

    /// The SPI that the receiver chose.
    pub fn get_receiver_spi(&self) -> IkeSpi {
        if self.from_initiator { self.responder_spi } else { self.initiator_spi }
    }

    /// The header of the response to this request.
    pub fn to_response(self) -> Self {
        Self { from_initiator: !self.from_initiator, is_response: true, ..self }
    }

    /// Returns the message that consists of this header and the payloads in `chain`.
    pub fn emit(&self, first_payload: u8, chain: &[u8]) -> Vec<u8> {
        let flags = (u8::from(self.from_initiator) * INITIATOR_FLAG) | (u8::from(self.is_response) * RESPONSE_FLAG);
        [
            &self.initiator_spi.to_be_bytes()[..],
            &self.responder_spi.to_be_bytes(),
            &[first_payload, VERSION, self.exchange.0, flags],
            &self.message_id.to_be_bytes(),
            &((Self::LEN + chain.len()) as u32).to_be_bytes(),
            chain,
        ]
        .concat()
    }

    pub fn emit_unprotected(&self, payloads: &Payloads) -> Vec<u8> {
        let (first_payload, chain) = payloads.emit();
        self.emit(first_payload, &chain)
    }
}

pub fn frame_message(path: Path, message: &[u8]) -> Transmit {
    let marker: &[u8] = if path.local.port() == NAT_PORT { &NON_ESP_MARKER } else { &[] };
    Transmit { path, bytes: [marker, message].concat() }
}
