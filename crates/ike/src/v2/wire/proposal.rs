//! The Security Association payload (RFC 7296 section 3.3).

use super::{Malformed, Reader, emit_structure};
use crate::negotiation::transform::{Proposal, Protocol, Transform, TransformKind};

const MORE_PROPOSALS: u8 = 2;
const MORE_TRANSFORMS: u8 = 3;
const SHORT_ATTRIBUTE: u16 = 0x8000;
const KEY_LENGTH: u16 = SHORT_ATTRIBUTE | 14;

impl Proposal {
    pub(super) fn parse_all(mut body: Reader) -> Result<Vec<Self>, Malformed> {
        let mut proposals = Vec::new();
        while !body.is_empty() {
            let (_, mut proposal) = body.read_structure()?;
            let [number, protocol, spi_len, count] = proposal.read_array()?;
            let spi = proposal.read_bytes(spi_len.into())?.to_vec();
            let transforms = (0..count).map(|_| Transform::parse(&mut proposal)).collect::<Result<_, _>>()?;
            proposal.finish()?;
            proposals.push(Self { number, protocol: Protocol(protocol), spi, transforms });
        }
        Ok(proposals)
    }

    pub(super) fn emit_all(proposals: &[Self], out: &mut Vec<u8>) {
        emit_list(out, proposals, MORE_PROPOSALS, |proposal, out| {
            out.extend([proposal.number, proposal.protocol.0, proposal.spi.len() as u8]);
            out.push(proposal.transforms.len() as u8);
            out.extend(&proposal.spi);
            emit_list(out, &proposal.transforms, MORE_TRANSFORMS, Transform::emit);
        });
    }
}

impl Transform {
    fn parse(reader: &mut Reader) -> Result<Self, Malformed> {
        let (_, mut body) = reader.read_structure()?;
        let [kind, _] = body.read_array()?;
        let mut transform = TransformKind(kind).with_id(body.read_u16()?);
        while !body.is_empty() {
            let (attribute, value) = (body.read_u16()?, body.read_u16()?);
            if attribute & SHORT_ATTRIBUTE == 0 {
                body.read_bytes(value.into())?;
            }
            match attribute {
                KEY_LENGTH => transform.key_bits = Some(value),
                _ => transform.has_unknown_attribute = true,
            }
        }
        Ok(transform)
    }

    fn emit(&self, out: &mut Vec<u8>) {
        out.extend([self.kind.0, 0]);
        out.extend(self.id.to_be_bytes());
        if let Some(bits) = self.key_bits {
            out.extend(KEY_LENGTH.to_be_bytes());
            out.extend(bits.to_be_bytes());
        }
    }
}

fn emit_list<T>(out: &mut Vec<u8>, items: &[T], more: u8, emit: impl Fn(&T, &mut Vec<u8>)) {
    for (index, item) in items.iter().enumerate() {
        emit_structure(out, [if index + 1 < items.len() { more } else { 0 }, 0], |out| emit(item, out));
    }
}
