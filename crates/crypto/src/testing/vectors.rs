//! External test vectors, read from the directory that `SPRAT_VECTORS` names.
//!
//! A test that reads them is marked `#[ignore = "requires SPRAT_VECTORS"]`, and `scripts/test` includes the ignored
//! tests when the variable is set.

use std::collections::HashMap;
use std::path::PathBuf;

use super::vector_types::{CipherAnswer, MacAnswer};
use crate::{Algorithm, CIPHERS, Hash, Mode};

/// Returns the directory of external vectors, or `None` if `SPRAT_VECTORS` is unset.
pub fn get_vectors_directory() -> Option<PathBuf> {
    std::env::var_os("SPRAT_VECTORS").map(PathBuf::from)
}

/// Returns the contents of the file `name` in that directory. Panics if the variable is unset or the file is missing.
pub fn read_vector_file(name: &str) -> Vec<u8> {
    let directory = get_vectors_directory().unwrap_or_else(|| panic!("SPRAT_VECTORS is unset: cannot read {name}"));
    let path = directory.join(name);
    std::fs::read(&path).unwrap_or_else(|error| panic!("cannot read vector file {}: {error}", path.display()))
}

/// Values by their names in lower case.
pub type Record = HashMap<String, Vec<u8>>;

/// Every file is named, not found by listing its directory, so that a missing one fails the test.
fn list_cipher_files() -> Vec<(String, Algorithm, Mode)> {
    let mut files = Vec::new();
    for key_bits in [128, 192, 256] {
        for kind in ["GFSbox", "KeySbox", "MMT", "VarKey", "VarTxt"] {
            files.push((format!("pyca/ciphers/AES/CBC/CBC{kind}{key_bits}.rsp"), Algorithm::Aes, Mode::Cbc));
        }
        files.push((format!("pyca/ciphers/AES/CTR/aes-{key_bits}-ctr.txt"), Algorithm::Aes, Mode::Ctr));
    }
    for kind in ["MMT1", "MMT2", "MMT3"] {
        files.push((format!("pyca/ciphers/3DES/CBC/TCBC{kind}.rsp"), Algorithm::TripleDes, Mode::Cbc));
    }
    // These 3DES answers repeat one key, so they are DES answers too.
    for kind in ["invperm", "permop", "subtab", "varkey", "vartext"] {
        for algorithm in [Algorithm::TripleDes, Algorithm::Des] {
            files.push((format!("pyca/ciphers/3DES/CBC/TCBC{kind}.rsp"), algorithm, Mode::Cbc));
        }
    }
    for (name, algorithm) in [
        ("pyca/ciphers/IDEA/idea-cbc.txt", Algorithm::Idea),
        ("pyca/ciphers/IDEA/idea-ecb.txt", Algorithm::Idea),
        ("pyca/ciphers/CAST5/cast5-cbc.txt", Algorithm::Cast5),
        ("pyca/ciphers/CAST5/cast5-ecb.txt", Algorithm::Cast5),
        ("pyca/ciphers/Blowfish/bf-cbc.txt", Algorithm::Blowfish),
        ("pyca/ciphers/Blowfish/bf-ecb.txt", Algorithm::Blowfish),
        ("botan/serpent.vec", Algorithm::Serpent),
        ("botan/twofish.vec", Algorithm::Twofish),
    ] {
        files.push((name.into(), algorithm, Mode::Cbc));
    }
    files
}

/// Reads the external answers for every cipher. Panics if a file is missing or has no usable answer.
pub fn read_external_cipher_answers() -> Vec<CipherAnswer> {
    let mut answers = Vec::new();
    for (name, algorithm, mode) in list_cipher_files() {
        let previous_count = answers.len();
        answers.extend(read_records(&name).iter().filter_map(|record| read(algorithm, mode, record)).flatten());
        assert!(answers.len() > previous_count, "no usable vector in {name}");
    }
    answers
}

/// Reads the external answers for every HMAC. Panics if a file is missing or has no answer.
pub fn read_external_mac_answers() -> Vec<MacAnswer> {
    let mut answers = Vec::new();
    for (file, hash) in [
        ("rfc-2202-md5.txt", Hash::Md5),
        ("rfc-2202-sha1.txt", Hash::Sha1),
        ("rfc-4231-sha256.txt", Hash::Sha256),
        ("rfc-4231-sha384.txt", Hash::Sha384),
        ("rfc-4231-sha512.txt", Hash::Sha512),
    ] {
        let records = read_records(&format!("pyca/HMAC/{file}"));
        assert!(!records.is_empty(), "no vector in {file}");
        answers.extend(records.iter().map(|record| {
            let [key, message, tag] = ["key", "msg", "md"].map(|name| record[name].clone());
            MacAnswer { hash, key, message, tag }
        }));
    }
    answers
}

/// `None` for a key length that ESP does not use.
fn read(algorithm: Algorithm, mode: Mode, record: &Record) -> Option<Vec<CipherAnswer>> {
    let field = |names: &[&str]| names.iter().find_map(|name| record.get(*name));
    let key = match (field(&["key", "keys"]), algorithm) {
        (Some(key), Algorithm::TripleDes) => key.repeat(3),
        // Blowfish cycles through its key, so a repeated one is the same key.
        (Some(key), Algorithm::Blowfish) if 16 % key.len() == 0 => key.repeat(16 / key.len()),
        (Some(key), _) => key.clone(),
        (None, _) => ["key1", "key2", "key3"].iter().flat_map(|name| &record[*name]).copied().collect(),
    };
    let cipher = CIPHERS.iter().find(|c| (c.algorithm, c.mode, c.key_len) == (algorithm, mode, key.len()))?;
    let (plain, encrypted) = (field(&["plaintext", "in"])?, field(&["ciphertext", "out"])?);
    let answer = |keying: &[u8], iv: &[u8], plain: &[u8], encrypted: &[u8]| {
        let [keying, iv, plain, encrypted] = [keying, iv, plain, encrypted].map(Vec::from);
        CipherAnswer { cipher, keying, iv, plain, encrypted }
    };
    Some(match (field(&["iv"]), mode) {
        (Some(counter), Mode::Ctr) => vec![answer(&[&key, &counter[..4]].concat(), &counter[4..12], plain, encrypted)],
        (Some(iv), _) => vec![answer(&key, iv, plain, encrypted)],
        // One block of CBC under a zero IV is ECB.
        (None, _) => {
            let blocks = plain.chunks(cipher.block_len).zip(encrypted.chunks(cipher.block_len));
            blocks.map(|(plain, encrypted)| answer(&key, &vec![0; cipher.block_len], plain, encrypted)).collect()
        }
    })
}

/// Reads the `NAME = hex` paragraphs of the vector file `name`.
pub fn read_records(name: &str) -> Vec<Record> {
    let text = String::from_utf8_lossy_owned(read_vector_file(name));
    let lines: Vec<&str> = text.lines().map(str::trim).collect();
    let field = |line: &&str| {
        let (name, value) = line.split_once('=').filter(|_| !line.starts_with('#'))?;
        Some((name.trim().to_lowercase(), hex::decode(value.trim()).ok()?))
    };
    let paragraphs = lines.split(|line| line.is_empty()).map(|lines| lines.iter().filter_map(field).collect());
    paragraphs.filter(|record: &Record| record.keys().any(|name| name.starts_with("key"))).collect()
}
