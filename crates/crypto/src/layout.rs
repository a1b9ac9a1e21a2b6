//! The layout of a protected packet, which is the same for ESP and for IKE's Encrypted payload: `header | IV | body |
//! tag`.

use std::ops::Deref;

use crate::suite::Suite;

/// The information that a backend needs about a packet, apart from its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Framing {
    /// The length of the header, which is authenticated but not encrypted.
    pub header_len: usize,
    /// The high 32 bits of an extended sequence number, which are authenticated but not sent. Used only with an ESP
    /// header.
    pub sequence_high: Option<u32>,
}

/// The fields of a packet.
pub struct Parts<'a> {
    /// Authenticated but not encrypted.
    pub header: &'a [u8],
    /// The explicit IV.
    pub iv: &'a [u8],
    /// The encrypted part.
    pub body: &'a mut [u8],
    /// The ICV.
    pub tag: &'a mut [u8],
}

/// The data that an AEAD authenticates in addition to the body.
pub enum AssociatedData<'a> {
    /// The header as it is sent.
    Header(&'a [u8]),
    /// An ESP header with the high bits of the extended sequence number inserted.
    Extended([u8; 12]),
}

impl Framing {
    /// The length of the SPI and the sequence number.
    pub const ESP_HEADER_LEN: usize = 8;

    /// The framing of an ESP packet.
    pub fn esp(sequence_high: Option<u32>) -> Self {
        Self { header_len: Self::ESP_HEADER_LEN, sequence_high }
    }

    /// Returns `None` if the packet is too short, or its body is not a whole number of blocks.
    pub fn body_len(self, suite: Suite, packet_len: usize) -> Option<usize> {
        let body_len = packet_len.checked_sub(self.header_len + suite.iv_len() + suite.tag_len())?;
        // Block lengths are powers of two.
        (body_len & (suite.block_len() - 1) == 0).then_some(body_len)
    }

    /// Splits `packet` into its fields. Returns `None` if [`body_len`](Self::body_len) does.
    pub fn split(self, suite: Suite, packet: &mut [u8]) -> Option<Parts<'_>> {
        let body_len = self.body_len(suite, packet.len())?;
        let (header, rest) = packet.split_at_mut(self.header_len);
        let (iv, rest) = rest.split_at_mut(suite.iv_len());
        let (body, tag) = rest.split_at_mut(body_len);
        Some(Parts { header, iv, body, tag })
    }

    /// Builds the associated data. RFC 4106 section 5 puts the high sequence bits between the SPI and the low bits.
    pub fn associated_data(self, header: &[u8]) -> AssociatedData<'_> {
        let Some(high) = self.sequence_high else { return AssociatedData::Header(header) };
        let mut bytes = [0; 12];
        bytes[..4].copy_from_slice(&header[..4]);
        bytes[4..8].copy_from_slice(&high.to_be_bytes());
        bytes[8..].copy_from_slice(&header[4..]);
        AssociatedData::Extended(bytes)
    }
}

impl Deref for AssociatedData<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Header(bytes) => bytes,
            Self::Extended(bytes) => bytes,
        }
    }
}
