//! The translation of an ESP packet, or of a raw cipher buffer, into a job for the device.

use sprat_crypto::device::Request;
use sprat_crypto::{Direction, Framing};

use crate::key::HostKey;
use crate::layout::{Descriptor, MAX_LENGTH, Mode, Opcode};

pub struct Job<'a> {
    pub ticket: u32,
    pub layout: PacketLayout,
    pub packet: &'a [u8],
    /// The queue pair sets `slot`, `source`, `destination` and `checksum`.
    pub descriptor: Descriptor,
}

/// The layout of a packet. The device's input is the body, and its output is the body followed by the tag.
#[derive(Clone, Copy)]
pub struct PacketLayout {
    pub direction: Direction,
    body_start: usize,
    body_len: usize,
    tag_len: usize,
}

impl PacketLayout {
    /// The maximum body, and an untruncated SHA-256 tag.
    pub const MAX_OUTPUT_LEN: usize = MAX_LENGTH + 32;

    /// Returns `None` if the device cannot process the packet.
    #[inline]
    pub fn of(key: &HostKey, request: &Request<'_>) -> Option<Self> {
        let Request { framing, direction, .. } = *request;
        let body_len = framing.body_len(key.suite, request.packet.len())?;
        // The HMAC unit appends the high sequence bits only at a multiple of 4 bytes, which ESP padding guarantees.
        let is_unaligned =
            key.slot_key.cores.mode != Mode::Gcm && framing.sequence_high.is_some() && !body_len.is_multiple_of(4);
        // A stuck data path or a removed card yields all zeros or all ones, which an attacker could send as the tag.
        let tag = &request.packet[request.packet.len() - key.suite.tag_len()..];
        let has_constant_tag =
            direction == Direction::Open && [0, 0xff].iter().any(|constant| tag.iter().all(|byte| byte == constant));
        let is_esp = framing.header_len == Framing::ESP_HEADER_LEN;
        (is_esp && body_len <= MAX_LENGTH && !is_unaligned && !has_constant_tag).then(|| Self {
            direction,
            body_start: Framing::ESP_HEADER_LEN + key.suite.iv_len(),
            body_len,
            tag_len: key.suite.tag_len(),
        })
    }

    /// The layout of a raw cipher job.
    pub fn raw(direction: Direction, body_len: usize) -> Self {
        Self { direction, body_start: 0, body_len, tag_len: 0 }
    }

    /// Whether this is a raw cipher job. Its ciphertext is not public, and may be a keystream.
    #[inline]
    pub fn is_raw(&self) -> bool {
        self.tag_len == 0
    }

    #[inline]
    pub fn packet_len(&self) -> usize {
        self.body_start + self.body_len + self.tag_len
    }

    #[inline]
    pub fn output_len(&self) -> usize {
        self.body_len.next_multiple_of(8) + self.tag_len
    }

    /// Returns a descriptor with no IV and no associated data.
    #[inline]
    pub fn build_base_descriptor(&self, mode: Mode) -> Descriptor {
        Descriptor {
            opcode: if self.direction == Direction::Seal { Opcode::Seal } else { Opcode::Open } as u8,
            mode: mode as u8,
            length: self.body_len as u16,
            tag_length: self.tag_len as u8,
            ..Descriptor::default()
        }
    }

    #[inline]
    pub fn build_descriptor(&self, key: &HostKey, request: &Request<'_>) -> Descriptor {
        let header_and_iv = &request.packet[..self.body_start];
        let (header, iv) = header_and_iv.split_at(Framing::ESP_HEADER_LEN);
        let mut descriptor = self.build_base_descriptor(key.slot_key.cores.mode);
        match &key.salt {
            None => descriptor.iv[..iv.len()].copy_from_slice(iv),
            Some(salt) => {
                descriptor.iv[..12].copy_from_slice(&salt.nonce(iv));
                // RFC 3686 section 4: the block counter starts at one.
                descriptor.iv[15] = u8::from(key.slot_key.cores.mode == Mode::Ctr);
            }
        }
        let mut set_associated_data = |bytes: &[u8]| {
            descriptor.associated[..bytes.len()].copy_from_slice(bytes);
            descriptor.associated_length = bytes.len() as u8;
        };
        if key.slot_key.cores.mode == Mode::Gcm {
            set_associated_data(&request.framing.associated_data(header));
        } else {
            set_associated_data(header_and_iv);
            descriptor.extended = request.framing.sequence_high.is_some().into();
            descriptor.sequence_high = request.framing.sequence_high.unwrap_or(0);
        }
        descriptor
    }

    #[inline]
    pub fn get_body<'a>(&self, packet: &'a [u8]) -> &'a [u8] {
        &packet[self.body_start..][..self.body_len]
    }

    /// Returns the body and the tag.
    #[inline]
    pub fn split_packet_mut<'a>(&self, packet: &'a mut [u8]) -> (&'a mut [u8], &'a mut [u8]) {
        packet[self.body_start..].split_at_mut(self.body_len)
    }
}
