//! The RustCrypto block ciphers that have an FPGA core.

use std::hint::black_box;

use cipher::consts::{U16, U20, U24, U32};
use cipher::{BlockSizeUser, KeyInit};
use sprat_crypto::Algorithm;
use zeroize::Zeroizing;

/// A block cipher that some image has a core for.
pub trait Accelerated: KeyInit + BlockSizeUser + sealed::Core {}

impl<C: KeyInit + BlockSizeUser + sealed::Core> Accelerated for C {}

/// RC6 with the parameters of its AES submission, and a key of `U16`, `U24` or `U32` bytes.
pub type Rc6<KeySize> = rc6::RC6<u32, U20, KeySize>;

pub(crate) mod sealed {
    use super::*;

    pub trait Core {
        const ALGORITHM: Algorithm;

        /// Converts `key` to the core's format.
        fn device_key(key: &[u8]) -> Zeroizing<Vec<u8>> {
            Zeroizing::new(key.into())
        }

        /// Overridden for a cipher that does not wipe itself when it is dropped.
        fn wipe(&mut self) {}
    }
}

macro_rules! cores {
    ($($algorithm:ident: $($cipher:ty),+;)+) => {
        $($(impl sealed::Core for $cipher {
            const ALGORITHM: Algorithm = Algorithm::$algorithm;
        })+)+
    };
}

cores! {
    Des: des::Des;
    TripleDes: des::TdesEde3;
    Idea: idea::Idea;
    Aes: aes::Aes128, aes::Aes192, aes::Aes256;
    Aes: aes::Aes128Enc, aes::Aes192Enc, aes::Aes256Enc, aes::Aes128Dec, aes::Aes192Dec, aes::Aes256Dec;
    Cast5: cast5::Cast5;
    Serpent: serpent::Serpent;
    Twofish: twofish::Twofish;
    Mars: sprat_mars::Mars;
}

impl sealed::Core for des::TdesEde2 {
    const ALGORITHM: Algorithm = Algorithm::TripleDes;

    fn device_key(key: &[u8]) -> Zeroizing<Vec<u8>> {
        Zeroizing::new([key, &key[..8]].concat())
    }
}

macro_rules! rc6_cores {
    ($($key_size:ty),+) => {
        $(impl sealed::Core for Rc6<$key_size> {
            const ALGORITHM: Algorithm = Algorithm::Rc6;

            /// The `rc6` crate neither wipes nor exposes its subkeys, so they are overwritten with those of a zero key.
            fn wipe(&mut self) {
                *self = Self::new(&Default::default());
                black_box(self);
            }
        })+
    };
}

rc6_cores!(U16, U24, U32);
