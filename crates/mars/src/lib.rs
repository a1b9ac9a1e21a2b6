//! The MARS block cipher, as revised in August 1999, behind RustCrypto's traits. Its S-box lookups depend on secret
//! data, so it is not constant-time.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod rounds;
mod sbox;
mod schedule;

use cipher::consts::{U1, U16, U32};
use cipher::{
    Block, BlockCipherDecBackend, BlockCipherDecClosure, BlockCipherDecrypt, BlockCipherEncBackend,
    BlockCipherEncClosure, BlockCipherEncrypt, BlockSizeUser, InOut, InvalidLength, Key, KeyInit, KeySizeUser,
    ParBlocksSizeUser,
};
use zeroize::Zeroizing;

/// MARS with an expanded key. Keys are 16, 24 or 32 bytes long.
#[derive(Clone)]
pub struct Mars(Zeroizing<Subkeys>);

type Subkeys = [u32; 40];

impl KeySizeUser for Mars {
    type KeySize = U32;
}

impl KeyInit for Mars {
    fn new(key: &Key<Self>) -> Self {
        Self(schedule::expand(key))
    }

    fn new_from_slice(key: &[u8]) -> Result<Self, InvalidLength> {
        matches!(key.len(), 16 | 24 | 32).then(|| Self(schedule::expand(key))).ok_or(InvalidLength)
    }
}

impl BlockSizeUser for Mars {
    type BlockSize = U16;
}

impl ParBlocksSizeUser for Mars {
    type ParBlocksSize = U1;
}

impl BlockCipherEncrypt for Mars {
    fn encrypt_with_backend(&self, closure: impl BlockCipherEncClosure<BlockSize = U16>) {
        closure.call(self);
    }
}

impl BlockCipherDecrypt for Mars {
    fn decrypt_with_backend(&self, closure: impl BlockCipherDecClosure<BlockSize = U16>) {
        closure.call(self);
    }
}

impl BlockCipherEncBackend for Mars {
    #[inline]
    fn encrypt_block(&self, block: InOut<'_, '_, Block<Self>>) {
        transform_words(block, |words| rounds::encrypt(&self.0, words));
    }
}

impl BlockCipherDecBackend for Mars {
    #[inline]
    fn decrypt_block(&self, block: InOut<'_, '_, Block<Self>>) {
        transform_words(block, |words| rounds::decrypt(&self.0, words));
    }
}

#[inline]
fn transform_words(mut block: InOut<'_, '_, Block<Mars>>, transform: impl FnOnce([u32; 4]) -> [u32; 4]) {
    let words = transform(std::array::from_fn(|n| u32::from_le_bytes(block.get_in().as_chunks().0[n])));
    block.get_out().copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
}

#[cfg(test)]
mod tests {
    use cipher::{Block, BlockCipherDecrypt, BlockCipherEncrypt, KeyInit};

    use super::Mars;

    /// The simulator's tests also compare the cipher with Crypto++, under thousands of keys.
    #[test]
    fn matches_published_test_vector() {
        let (mars, mut block) = (Mars::new_from_slice(&[0; 16]).unwrap(), Block::<Mars>::default());
        mars.encrypt_block(&mut block);
        assert_eq!(hex::encode(block), "dcc07b8dfb0738d6e30a22dfcf27e886");
        mars.decrypt_block(&mut block);
        assert_eq!(block, [0; 16]);
    }

    #[test]
    fn accepts_three_key_lengths() {
        let accepted: Vec<_> = (0..64).filter(|&length| Mars::new_from_slice(&vec![0; length]).is_ok()).collect();
        assert_eq!(accepted, [16, 24, 32]);
    }
}
