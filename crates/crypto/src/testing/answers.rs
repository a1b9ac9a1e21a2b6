//! Checks of a backend against the built-in and the external test vectors.

use super::known_answers::{self, round_trip};
use super::vector_types::{CipherAnswer, MacAnswer};
use super::vectors::{read_external_cipher_answers, read_external_mac_answers};
use crate::{Backend, Framing, Integrity, Keys, Suite};

/// Checks `backend` against the vectors in `SPRAT_VECTORS`. Panics at a wrong answer or a missing file.
pub fn check_external_answers(backend: &dyn Backend) {
    check_answers(backend, read_external_cipher_answers(), read_external_mac_answers());
}

pub(super) fn check_built_in_answers(backend: &dyn Backend) {
    check_answers(backend, known_answers::get_built_in_cipher_answers(), known_answers::get_built_in_mac_answers());
    known_answers::check_packets(backend);
}

fn check_answers(backend: &dyn Backend, cipher_answers: Vec<CipherAnswer>, mac_answers: Vec<MacAnswer>) {
    for CipherAnswer { cipher, keying, iv, plain, encrypted } in cipher_answers {
        let suite = Suite::new(cipher, Integrity::from_keyword("sha1")).unwrap();
        let keys = Keys { encryption: keying[..].into(), integrity: vec![0; suite.integrity_key_len()].into() };
        let sealed = round_trip(backend, (suite, &keys), Framing::esp(None), &iv, &plain);
        assert_eq!(sealed[..plain.len()], encrypted, "{suite}, key {}", hex::encode(keying));
    }
    // Published HMAC keys do not have ESP's lengths, so these check only the reference, with which each backend is
    // compared.
    for MacAnswer { hash, key, message, tag } in mac_answers {
        assert_eq!(hash.hmac(&key, &[&message])[..tag.len()], tag, "{hash:?}");
    }
}
