//! The IKEv2 wire format (RFC 7296 section 3). Parsers take any bytes and never panic.

#[cfg(test)]
mod captures;
mod header;
mod notify;
mod payload;
mod proposal;
mod selector;

pub use header::{Datagram, Exchange, Header, Message, frame_message};
pub use notify::{Notify, NotifyKind};
pub use payload::{Payload, PayloadChain, PayloadError, Payloads};

use crate::event::Discard;

/// The type of the Encrypted payload.
pub const ENCRYPTED: u8 = 46;
pub const ENCRYPTED_FRAGMENT: u8 = 53;
/// Payloads, proposals and transforms all start with two type-specific bytes and a length.
pub const GENERIC_HEADER_LEN: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

impl From<Malformed> for Discard {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

/// A cursor that checks every length.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn read_bytes(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed)
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.read_bytes(N)?.try_into().map_err(|_| Malformed)
    }

    fn read_u16(&mut self) -> Result<u16, Malformed> {
        self.read_array().map(u16::from_be_bytes)
    }

    /// The two leading bytes and the body of one structure with a generic header.
    fn read_structure(&mut self) -> Result<([u8; 2], Reader<'a>), Malformed> {
        let leading = self.read_array()?;
        let body_len = usize::from(self.read_u16()?).checked_sub(GENERIC_HEADER_LEN).ok_or(Malformed)?;
        Ok((leading, Reader(self.read_bytes(body_len)?)))
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn finish(self) -> Result<(), Malformed> {
        if self.is_empty() { Ok(()) } else { Err(Malformed) }
    }
}

/// Appends one structure with a generic header.
pub fn emit_structure(out: &mut Vec<u8>, leading: [u8; 2], body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend(leading);
    out.extend([0, 0]);
    body(out);
    let len = (out.len() - start) as u16;
    out[start + 2..start + GENERIC_HEADER_LEN].copy_from_slice(&len.to_be_bytes());
}
