//! The Notify payload (RFC 7296 section 3.10).

use std::fmt;

use super::{Malformed, Reader};
use crate::negotiation::transform::Protocol;
use crate::types::ChildSpi;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notify {
    pub kind: NotifyKind,
    /// The ESP SA that the notification concerns, if any.
    pub spi: Option<ChildSpi>,
    pub data: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotifyKind(u16);

macro_rules! notify_kinds {
    ($($name:ident = $value:literal,)*) => {
        impl NotifyKind {
            $(pub const $name: Self = Self($value);)*
        }

        impl fmt::Display for NotifyKind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {
                    $(Self::$name => f.write_str(stringify!($name)),)*
                    Self(other) => write!(f, "notification {other}"),
                }
            }
        }
    };
}

notify_kinds! {
    UNSUPPORTED_CRITICAL_PAYLOAD = 1,
    INVALID_IKE_SPI = 4,
    INVALID_MAJOR_VERSION = 5,
    INVALID_SYNTAX = 7,
    INVALID_SPI = 11,
    NO_PROPOSAL_CHOSEN = 14,
    INVALID_KE_PAYLOAD = 17,
    AUTHENTICATION_FAILED = 24,
    SINGLE_PAIR_REQUIRED = 34,
    NO_ADDITIONAL_SAS = 35,
    FAILED_CP_REQUIRED = 37,
    TS_UNACCEPTABLE = 38,
    TEMPORARY_FAILURE = 43,
    CHILD_SA_NOT_FOUND = 44,
    STATE_NOT_FOUND = 47,
    INITIAL_CONTACT = 16384,
    NAT_DETECTION_SOURCE_IP = 16388,
    NAT_DETECTION_DESTINATION_IP = 16389,
    COOKIE = 16390,
    REKEY_SA = 16393,
    AUTH_LIFETIME = 16403,
    FRAGMENTATION_SUPPORTED = 16430,
    SIGNATURE_HASH_ALGORITHMS = 16431,
    INTERMEDIATE_EXCHANGE_SUPPORTED = 16438,
    ADDITIONAL_KEY_EXCHANGE = 16441,
}

impl NotifyKind {
    pub fn is_error(self) -> bool {
        self.0 < Self::INITIAL_CONTACT.0
    }

    pub fn with_data(self, data: &[u8]) -> Notify {
        Notify { kind: self, spi: None, data: data.to_vec() }
    }

    pub fn with_spi(self, spi: ChildSpi) -> Notify {
        Notify { kind: self, spi: Some(spi), data: Vec::new() }
    }
}

impl From<NotifyKind> for Notify {
    fn from(kind: NotifyKind) -> Self {
        kind.with_data(&[])
    }
}

impl Notify {
    /// The data, if it is a 32-bit number.
    pub fn parse_u32(&self) -> Option<u32> {
        self.data[..].try_into().ok().map(u32::from_be_bytes)
    }

    pub(super) fn parse(mut body: Reader) -> Result<Self, Malformed> {
        let [protocol, spi_len] = body.read_array()?;
        let kind = NotifyKind(body.read_u16()?);
        let spi = body.read_bytes(spi_len.into())?.try_into().ok().map(u32::from_be_bytes).map(ChildSpi);
        Ok(Self { kind, spi: spi.filter(|_| Protocol(protocol) == Protocol::ESP), data: body.0.to_vec() })
    }

    pub(super) fn emit(&self, out: &mut Vec<u8>) {
        out.extend(if self.spi.is_some() { [Protocol::ESP.0, 4] } else { [0, 0] });
        out.extend(self.kind.0.to_be_bytes());
        out.extend(self.spi.into_iter().flat_map(ChildSpi::to_be_bytes));
        out.extend(&self.data);
    }
}
