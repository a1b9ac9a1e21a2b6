//! The three modes, each written once over any RustCrypto cipher, and the choice of implementation for a transform.

use aead::AeadInOut;
use aes::{Aes128, Aes192, Aes256};
use aes_gcm::AesGcm;
use chacha20poly1305::ChaCha20Poly1305;
use cipher::array::Array;
use cipher::consts::{U12, U16, U20, U24, U32};
use cipher::{
    BlockCipherDecrypt, BlockCipherEncrypt, BlockModeDecrypt, BlockModeEncrypt, InnerIvInit, InvalidLength, KeyInit,
    StreamCipherCore,
};
use rc6::RC6;

use crate::algorithm::{Algorithm, Mode};
use crate::batch::JobStatus;
use crate::layout::{Framing, Parts};
use crate::secret::Salt;

type BuildResult = Result<Box<dyn KeyedCipher>, InvalidLength>;

pub(crate) trait KeyedCipher: Send + Sync {
    fn encrypt(&self, parts: &mut Parts<'_>, framing: Framing) -> JobStatus;
    fn decrypt(&self, parts: &mut Parts<'_>, framing: Framing) -> JobStatus;
}

/// Expands `keying`, which is the key followed by the salt in the counter modes.
pub(crate) fn build_cipher(algorithm: Algorithm, mode: Mode, keying: &[u8]) -> BuildResult {
    let salt_len = if mode == Mode::Cbc { 0 } else { Salt::LEN };
    let build = match (algorithm, mode, keying.len().saturating_sub(salt_len)) {
        (Algorithm::Aes, Mode::Aead, 16) => build_aead::<AesGcm<Aes128, U12>>,
        (Algorithm::Aes, Mode::Aead, 24) => build_aead::<AesGcm<Aes192, U12>>,
        (Algorithm::Aes, Mode::Aead, 32) => build_aead::<AesGcm<Aes256, U12>>,
        (Algorithm::ChaCha20, Mode::Aead, 32) => build_aead::<ChaCha20Poly1305>,
        (Algorithm::Aes, Mode::Ctr, 16) => build_ctr::<Aes128>,
        (Algorithm::Aes, Mode::Ctr, 24) => build_ctr::<Aes192>,
        (Algorithm::Aes, Mode::Ctr, 32) => build_ctr::<Aes256>,
        (Algorithm::Aes, Mode::Cbc, 16) => build_cbc::<Aes128>,
        (Algorithm::Aes, Mode::Cbc, 24) => build_cbc::<Aes192>,
        (Algorithm::Aes, Mode::Cbc, 32) => build_cbc::<Aes256>,
        (Algorithm::Serpent, Mode::Cbc, _) => build_cbc::<serpent::Serpent>,
        (Algorithm::Twofish, Mode::Cbc, _) => build_cbc::<twofish::Twofish>,
        (Algorithm::TripleDes, Mode::Cbc, _) => build_cbc::<des::TdesEde3>,
        (Algorithm::Des, Mode::Cbc, _) => build_cbc::<des::Des>,
        (Algorithm::Idea, Mode::Cbc, _) => build_cbc::<idea::Idea>,
        (Algorithm::Cast5, Mode::Cbc, _) => build_cbc::<cast5::Cast5>,
        (Algorithm::Blowfish, Mode::Cbc, _) => build_cbc::<blowfish::Blowfish>,
        (Algorithm::Rc6, Mode::Cbc, 16) => build_cbc::<RC6<u32, U20, U16>>,
        (Algorithm::Rc6, Mode::Cbc, 24) => build_cbc::<RC6<u32, U20, U24>>,
        (Algorithm::Rc6, Mode::Cbc, 32) => build_cbc::<RC6<u32, U20, U32>>,
        (Algorithm::Mars, Mode::Cbc, _) => build_cbc::<sprat_mars::Mars>,
        _ => return Err(InvalidLength),
    };
    build(keying)
}

fn build_aead<C>(keying: &[u8]) -> BuildResult
where
    C: AeadInOut<NonceSize = U12, TagSize = U16> + KeyInit + Send + Sync + 'static,
{
    let (key, salt) = Salt::split(keying);
    Ok(Box::new(Aead(C::new_from_slice(key)?, salt)))
}

fn build_cbc<C: BlockCipherEncrypt + BlockCipherDecrypt + KeyInit + Send + Sync + 'static>(key: &[u8]) -> BuildResult {
    Ok(Box::new(Cbc(C::new_from_slice(key)?)))
}

fn build_ctr<C: BlockCipherEncrypt<BlockSize = U16> + KeyInit + Send + Sync + 'static>(keying: &[u8]) -> BuildResult {
    let (key, salt) = Salt::split(keying);
    Ok(Box::new(Ctr(C::new_from_slice(key)?, salt)))
}

/// RFC 4106 and RFC 7634.
struct Aead<C>(C, Salt);

impl<C: AeadInOut<NonceSize = U12, TagSize = U16> + Send + Sync> KeyedCipher for Aead<C> {
    fn encrypt(&self, parts: &mut Parts<'_>, framing: Framing) -> JobStatus {
        let (nonce, associated) = (self.1.nonce(parts.iv), framing.associated_data(parts.header));
        let Ok(tag) = self.0.encrypt_inout_detached(&nonce.into(), &associated, parts.body.into()) else {
            return JobStatus::Failed;
        };
        parts.tag.copy_from_slice(&tag);
        JobStatus::Done
    }

    fn decrypt(&self, parts: &mut Parts<'_>, framing: Framing) -> JobStatus {
        let (nonce, associated) = (self.1.nonce(parts.iv), framing.associated_data(parts.header));
        let Ok(tag) = (&*parts.tag).try_into() else { return JobStatus::Failed };
        let opened = self.0.decrypt_inout_detached(&nonce.into(), &associated, parts.body.into(), tag);
        opened.map_or(JobStatus::AuthenticationFailed, |()| JobStatus::Done)
    }
}

/// RFC 3602 and RFC 2451.
struct Cbc<C>(C);

impl<C: BlockCipherEncrypt + BlockCipherDecrypt + Send + Sync> KeyedCipher for Cbc<C> {
    fn encrypt(&self, parts: &mut Parts<'_>, _: Framing) -> JobStatus {
        let Ok(mut mode) = cbc::Encryptor::inner_iv_slice_init(&self.0, parts.iv) else { return JobStatus::Failed };
        mode.encrypt_blocks(Array::slice_as_chunks_mut(parts.body).0);
        JobStatus::Done
    }

    fn decrypt(&self, parts: &mut Parts<'_>, _: Framing) -> JobStatus {
        let Ok(mut mode) = cbc::Decryptor::inner_iv_slice_init(&self.0, parts.iv) else { return JobStatus::Failed };
        mode.decrypt_blocks(Array::slice_as_chunks_mut(parts.body).0);
        JobStatus::Done
    }
}

/// RFC 3686.
struct Ctr<C>(C, Salt);

impl<C: BlockCipherEncrypt<BlockSize = U16> + Send + Sync> KeyedCipher for Ctr<C> {
    fn encrypt(&self, parts: &mut Parts<'_>, _: Framing) -> JobStatus {
        let mut counter = [0; 16];
        counter[..12].copy_from_slice(&self.1.nonce(parts.iv));
        counter[15] = 1;
        let mode = ctr::CtrCore::<_, ctr::flavors::Ctr32BE>::inner_iv_init(&self.0, &counter.into());
        mode.try_apply_keystream_partial(parts.body.into()).map_or(JobStatus::Failed, |()| JobStatus::Done)
    }

    fn decrypt(&self, parts: &mut Parts<'_>, framing: Framing) -> JobStatus {
        self.encrypt(parts, framing)
    }
}
