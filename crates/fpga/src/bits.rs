//! Bit fields of little-endian records. No integer field crosses a 64-bit word.

#[inline]
pub fn get(record: &[u8], first_bit: usize, width: u32) -> u64 {
    u64::from_le_bytes(array(record, first_bit / 64 * 8)) >> (first_bit % 64) & mask(width)
}

/// The field must still be zero. Bits of `value` beyond `width` are discarded, so they never reach the next field.
#[inline]
pub fn put(record: &mut [u8], first_bit: usize, width: u32, value: impl Into<u64>) {
    let word = &mut record.as_chunks_mut().0[first_bit / 64];
    *word = (u64::from_le_bytes(*word) | (value.into() & mask(width)) << (first_bit % 64)).to_le_bytes();
}

#[inline]
pub fn array<const LEN: usize>(record: &[u8], first_byte: usize) -> [u8; LEN] {
    *record[first_byte..].first_chunk().expect("the field lies inside its record")
}

const fn mask(width: u32) -> u64 {
    u64::MAX >> (u64::BITS - width)
}

#[cfg(test)]
mod tests {
    use crate::layout::{Completion, Descriptor};

    #[test]
    fn completion_decodes_from_literal_bytes() {
        let completion = Completion::from_bytes(&[0x34, 0x12, 9, 1, 0, 0, 0, 0]);
        assert_eq!((completion.index, completion.status, completion.phase), (0x1234, 9, 1));
    }

    #[test]
    fn oversized_value_does_not_change_next_field() {
        let descriptor = Descriptor { opcode: 0xff, length: 0x0102, ..Descriptor::default() };
        assert_eq!(descriptor.to_bytes()[..4], [0x0f, 0, 2, 1]);
    }
}
