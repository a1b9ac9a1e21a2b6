//! `sprat genkey`, `keypair` and `pubkey`.

use std::path::Path;

use anyhow::{Context, Result};
use rand::TryRng;
use sprat_pki::{FileError, KeyKind, PrivateKey, PublicKey};
use zeroize::Zeroizing;

pub fn generate_hex_key(len: usize) -> Result<Zeroizing<String>> {
    let mut key = Zeroizing::new(vec![0; len]);
    rand::rngs::SysRng.try_fill_bytes(&mut key)?;
    Ok(hex::encode(&*key).into())
}

pub fn generate_key_pair(path: &Path, kind: KeyKind) -> Result<PublicKey> {
    let pem = PrivateKey::generate_pem(kind);
    super::private_file::create(path, &pem, "name another file, or print this one's public key with `sprat pubkey`")?;
    Ok(PrivateKey::parse(pem.as_bytes())?.public_key().clone())
}

pub fn read_public_key(path: &Path) -> Result<PublicKey> {
    let bytes = sprat_config::FileCopy::read(path, sprat_pki::MAX_FILE_BYTES as u64)?.bytes;
    let public = PrivateKey::parse(&bytes).map(|key| key.public_key().clone());
    let public = public.or_else(|error: FileError| PublicKey::parse(&bytes).or(Err(error)));
    public.with_context(|| format!("cannot use {}", path.display()))
}
