//! Reference results from RustCrypto. It has no MARS, so that is sprat's own, which a test checks against Crypto++.

use aes::{Aes128, Aes192, Aes256};
use aes_gcm::{AeadInOut, AesGcm};
use cipher::array::Array;
use cipher::consts::{U12, U16, U20, U24, U32};
use cipher::{
    BlockCipherDecrypt, BlockCipherEncrypt, BlockModeDecrypt, BlockModeEncrypt, InnerIvInit, KeyInit, StreamCipher,
    StreamCipherCore,
};
use rc6::RC6;
use sha2::Digest;
use sprat_fpga::layout::{Cipher, Hash, Mode};

use super::Job;

/// The tag is untruncated, and empty if the job has none.
pub(super) fn compute_body_and_tag(job: &Job) -> (Vec<u8>, Vec<u8>) {
    let mut body = job.body.clone();
    let gcm_tag = match (job.key.cipher, job.key.cipher_key.len()) {
        _ if job.mode == Mode::None => None,
        (Cipher::Des, 8) => apply_block_mode::<des::Des>(job, &mut body),
        (Cipher::Des, _) => apply_block_mode::<des::TdesEde3>(job, &mut body),
        (Cipher::Idea, _) => apply_block_mode::<idea::Idea>(job, &mut body),
        (Cipher::Aes, 16) => apply_any_mode::<Aes128>(job, &mut body),
        (Cipher::Aes, 24) => apply_any_mode::<Aes192>(job, &mut body),
        (Cipher::Aes, _) => apply_any_mode::<Aes256>(job, &mut body),
        (Cipher::Cast5, _) => apply_block_mode::<cast5::Cast5>(job, &mut body),
        (Cipher::Serpent, _) => apply_any_mode::<serpent::Serpent>(job, &mut body),
        (Cipher::Twofish, _) => apply_any_mode::<twofish::Twofish>(job, &mut body),
        (Cipher::Rc6, 16) => apply_any_mode::<RC6<u32, U20, U16>>(job, &mut body),
        (Cipher::Rc6, 24) => apply_any_mode::<RC6<u32, U20, U24>>(job, &mut body),
        (Cipher::Rc6, _) => apply_any_mode::<RC6<u32, U20, U32>>(job, &mut body),
        (Cipher::Mars, _) => apply_any_mode::<sprat_mars::Mars>(job, &mut body),
        (Cipher::Rc4, _) => {
            let mut stream = new_keyed_cipher::<rc4::Rc4>(job);
            stream.apply_keystream(&mut vec![0; job.keystream_used]);
            stream.apply_keystream(&mut body);
            None
        }
        (Cipher::None, _) => panic!("{:?} needs a cipher", job.mode),
    };
    let input = job.mac_input(if job.decrypts() { &job.body } else { &body });
    let hmac = || Some(get_software_hash(job.key.hash)?.hmac(&job.key.mac_key, &[&input]).to_vec());
    (if job.mode == Mode::None { Vec::new() } else { body }, gcm_tag.or_else(hmac).unwrap_or_default())
}

pub(super) fn digest(hash: Hash, bytes: &[u8]) -> Vec<u8> {
    match hash {
        Hash::None => Vec::new(),
        Hash::Md5 => md5::Md5::digest(bytes).to_vec(),
        Hash::Sha1 => sha1::Sha1::digest(bytes).to_vec(),
        Hash::Sha256 => sha2::Sha256::digest(bytes).to_vec(),
    }
}

/// The daemon's name for a core.
pub fn get_software_hash(hash: Hash) -> Option<sprat_crypto::Hash> {
    match hash {
        Hash::None => None,
        Hash::Md5 => Some(sprat_crypto::Hash::Md5),
        Hash::Sha1 => Some(sprat_crypto::Hash::Sha1),
        Hash::Sha256 => Some(sprat_crypto::Hash::Sha256),
    }
}

fn apply_block_mode<C: BlockCipherEncrypt + BlockCipherDecrypt + KeyInit>(
    job: &Job,
    body: &mut [u8],
) -> Option<Vec<u8>> {
    let (cipher, blocks) = (new_keyed_cipher::<C>(job), Array::slice_as_chunks_mut(body).0);
    let iv = || job.iv[..].try_into().expect("an IV of one block");
    match (job.mode, job.decrypts()) {
        (Mode::Ecb, false) => cipher.encrypt_blocks(blocks),
        (Mode::Ecb, true) => cipher.decrypt_blocks(blocks),
        (Mode::Cbc, false) => cbc::Encryptor::inner_iv_init(cipher, iv()).encrypt_blocks(blocks),
        (Mode::Cbc, true) => cbc::Decryptor::inner_iv_init(cipher, iv()).decrypt_blocks(blocks),
        (mode, _) => panic!("{mode:?} needs 16-byte blocks"),
    }
    None
}

fn apply_any_mode<C>(job: &Job, body: &mut [u8]) -> Option<Vec<u8>>
where
    C: BlockCipherEncrypt<BlockSize = U16> + BlockCipherDecrypt + KeyInit,
{
    let apply_ctr = |first: &[u8], body: &mut [u8]| {
        let mode = ctr::CtrCore::<C, ctr::flavors::Ctr32BE>::inner_iv_slice_init(new_keyed_cipher(job), first);
        mode.expect("a counter of one block").apply_keystream_partial(body.into());
    };
    let seal = |body: &mut [u8]| {
        let nonce = job.iv[..].try_into().expect("a nonce of 12 bytes");
        let tag = new_keyed_cipher::<AesGcm<C, U12>>(job).encrypt_inout_detached(nonce, &job.associated, body.into());
        Some(tag.expect("the lengths are within GCM's").to_vec())
    };
    match job.mode {
        Mode::Ctr => {
            apply_ctr(&job.iv, body);
            None
        }
        // The RTL gives the plaintext of a forged packet too, which RustCrypto's GCM withholds.
        Mode::Gcm if job.decrypts() => {
            apply_ctr(&[&job.iv[..], &2u32.to_be_bytes()].concat(), body);
            seal(&mut body.to_vec())
        }
        Mode::Gcm => seal(body),
        _ => apply_block_mode::<C>(job, body),
    }
}

fn new_keyed_cipher<C: KeyInit>(job: &Job) -> C {
    C::new_from_slice(&job.key.cipher_key).expect("a key of the cipher's length")
}
