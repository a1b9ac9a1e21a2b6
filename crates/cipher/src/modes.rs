//! CBC behind RustCrypto's traits.
//!
//! The traits' default methods pass a fixed number of blocks at a time to a backend, so every method that takes a whole
//! buffer is overridden. The padded methods call those.

use std::fmt;

use cipher::common::InnerUser;
use cipher::inout::NotEqualError;
use cipher::{
    AlgorithmName, Array, Block, BlockCipherDecrypt, BlockCipherEncrypt, BlockModeDecClosure, BlockModeDecrypt,
    BlockModeEncClosure, BlockModeEncrypt, BlockSizeUser, InOutBuf, InnerIvInit, InvalidLength, Iv, IvSizeUser,
    IvState, Key, SetIvState,
};
use sprat_crypto::Direction;
use sprat_fpga::DeviceKey;
use zeroize::{Zeroize, ZeroizeOnDrop};

use crate::accelerator::Accelerator;
use crate::chaining::{self, Cbc, CbcTask};
use crate::ciphers::Accelerated;
use crate::keyed::Keyed;

macro_rules! mode {
    (
        $name:ident, $half:ident, $direction:ident, $cipher:ident, $mode:ident, $closure:ident,
        $many:ident, $with_backend:ident, $blocks:ident, $blocks_inout:ident, $blocks_b2b:ident
    ) => {
        #[doc = concat!("A replacement for `cbc::", stringify!($name), "<C>`.")]
        pub struct $name<C: Accelerated> {
            key: $half<C>,
            iv: Block<C>,
        }

        struct $half<C: Accelerated>(Keyed<C>);

        impl<C: Accelerated + $cipher> $name<C> {
            /// As `KeyIvInit::new`.
            pub fn new(accelerator: &Accelerator, key: &Key<C>, iv: &Iv<Self>) -> Self {
                Self::inner_iv_init(Keyed::new(accelerator, key), iv)
            }

            /// As `KeyIvInit::new_from_slices`.
            pub fn new_from_slices(accelerator: &Accelerator, key: &[u8], iv: &[u8]) -> Result<Self, InvalidLength> {
                Self::inner_iv_slice_init(Keyed::new_from_slice(accelerator, key)?, iv)
            }

            #[doc = concat!("As `", stringify!($blocks), "` on each pair, but with all of them in the device at once.")]
            pub fn $many<'a>(work: impl IntoIterator<Item = (&'a mut Self, &'a mut [Block<C>])>)
            where
                C: 'a,
            {
                chaining::run(&mut work.into_iter().map(|(mode, blocks)| mode.make_task(blocks)).collect::<Vec<_>>());
            }

            fn make_task<'a>(&'a mut self, blocks: &'a mut [Block<C>]) -> CbcTask<'a> {
                CbcTask { cbc: &self.key, iv: &mut self.iv, data: Array::slice_as_flattened_mut(blocks) }
            }
        }

        impl<C: Accelerated + $cipher> $mode for $name<C> {
            /// Runs on the CPU, because single blocks are processed through this method.
            fn $with_backend(&mut self, work: impl $closure<BlockSize = C::BlockSize>) {
                let mut on_cpu = cbc::$name::inner_iv_init(&self.key.0.0.cpu, &self.iv);
                on_cpu.$with_backend(work);
                self.iv = on_cpu.iv_state();
            }

            fn $blocks(&mut self, blocks: &mut [Block<C>]) {
                chaining::run(&mut [self.make_task(blocks)]);
            }

            fn $blocks_inout(&mut self, mut blocks: InOutBuf<'_, '_, Block<C>>) {
                for mut pair in blocks.reborrow() {
                    *pair.get_out() = pair.clone_in();
                }
                self.$blocks(blocks.into_out());
            }

            fn $blocks_b2b(&mut self, input: &[Block<C>], output: &mut [Block<C>]) -> Result<(), NotEqualError> {
                self.$blocks_inout(InOutBuf::new(input, output)?);
                Ok(())
            }
        }

        impl<C: Accelerated + $cipher> Cbc for $half<C> {
            fn direction(&self) -> Direction {
                Direction::$direction
            }

            fn accelerator(&self) -> &Accelerator {
                &self.0.0.accelerator
            }

            fn device_key(&self) -> Option<&DeviceKey> {
                self.0.0.device.as_ref()
            }

            fn process_on_cpu(&self, iv: &[u8], data: &mut [u8]) {
                let mut on_cpu = cbc::$name::inner_iv_slice_init(&self.0.0.cpu, iv).expect("an IV is one block");
                on_cpu.$blocks(Array::slice_as_chunks_mut(data).0);
            }
        }

        impl<C: Accelerated> BlockSizeUser for $name<C> {
            type BlockSize = C::BlockSize;
        }

        impl<C: Accelerated> IvSizeUser for $name<C> {
            type IvSize = C::BlockSize;
        }

        impl<C: Accelerated> InnerUser for $name<C> {
            type Inner = Keyed<C>;
        }

        impl<C: Accelerated> InnerIvInit for $name<C> {
            fn inner_iv_init(key: Keyed<C>, iv: &Iv<Self>) -> Self {
                Self { key: $half(key), iv: iv.clone() }
            }
        }

        impl<C: Accelerated> IvState for $name<C> {
            fn iv_state(&self) -> Iv<Self> {
                self.iv.clone()
            }
        }

        impl<C: Accelerated> SetIvState for $name<C> {
            fn set_iv(&mut self, iv: &Iv<Self>) {
                self.iv = iv.clone();
            }
        }

        impl<C: Accelerated + AlgorithmName> AlgorithmName for $name<C> {
            fn write_alg_name(f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(concat!("sprat_cipher::", stringify!($name), "<"))?;
                C::write_alg_name(f)?;
                f.write_str(">")
            }
        }

        impl<C: Accelerated> fmt::Debug for $name<C> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}<{:?}> {{ ... }}", stringify!($name), C::ALGORITHM)
            }
        }

        impl<C: Accelerated> Drop for $name<C> {
            fn drop(&mut self) {
                self.iv.as_mut_slice().zeroize();
            }
        }

        impl<C: Accelerated> ZeroizeOnDrop for $name<C> {}
    };
}

mode! {
    Encryptor, Encrypting, Seal, BlockCipherEncrypt, BlockModeEncrypt, BlockModeEncClosure,
    encrypt_many, encrypt_with_backend, encrypt_blocks, encrypt_blocks_inout, encrypt_blocks_b2b
}

mode! {
    Decryptor, Decrypting, Open, BlockCipherDecrypt, BlockModeDecrypt, BlockModeDecClosure,
    decrypt_many, decrypt_with_backend, decrypt_blocks, decrypt_blocks_inout, decrypt_blocks_b2b
}
