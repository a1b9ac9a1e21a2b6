//! Estimates the strength of a pre-shared key. An attacker who impersonates the peer for one handshake can test keys
//! offline.
//!
//! The estimate sums the entropy of each token for an attacker who knows common password patterns. It can show that a
//! key is weak, but not that it is strong.

const MIN_BYTES: usize = 16;
const MIN_BITS: f32 = 80.0;
/// Bounds the work. A key with too little entropy in this many bytes is assumed to have none in the rest.
const MAX_ANALYZED_BYTES: usize = 256;

const SEQUENCES: [&str; 6] =
    ["abcdefghijklmnopqrstuvwxyz", "01234567890", "qwertyuiop", "asdfghjkl", "zxcvbnm", "!@#$%^&*()"];
#[rustfmt::skip]
const COMMON_WORDS: [&str; 20] = [
    "password", "passphrase", "secret", "shared", "changeme", "example", "letmein", "welcome", "admin", "test",
    "ipsec", "vpn", "psk", "key", "tunnel", "sprat", "strongswan", "cisco", "azure", "forti",
];
const COMMON_WORD_BITS: f32 = 5.0;
const BITS_PER_WORD_LETTER: f32 = 2.5;

#[derive(Clone, Copy, PartialEq, Eq)]
enum CharacterClass {
    Digit,
    Lower,
    Upper,
    Other,
}

/// Describes why `key` is weak, without revealing any of it. Returns `None` if no weakness is found.
pub fn find_psk_weakness(key: &[u8]) -> Option<&'static str> {
    if key.len() < MIN_BYTES {
        return Some("the key is shorter than 16 characters");
    }
    let (is_text, key) = (str::from_utf8(key).is_ok(), &key[..key.len().min(MAX_ANALYZED_BYTES)]);
    let (mut offset, mut bits) = (0, 0.0);
    while offset < key.len() && bits < MIN_BITS {
        let (len, cost) = estimate_token(key, offset, is_text);
        (offset, bits) = (offset + len, bits + cost);
    }
    (bits < MIN_BITS).then_some("the key is easy to guess: too short for its words, repeats or sequences")
}

/// Returns the length in bytes and the entropy in bits of the token at `offset`.
fn estimate_token(key: &[u8], offset: usize, is_text: bool) -> (usize, f32) {
    let rest = &key[offset..];
    if is_predictable(&key[..=offset]) {
        return (1, 0.0);
    }
    if let Some(word) = COMMON_WORDS.iter().find(|word| starts_with_ignoring_substitutions(rest, word)) {
        return (word.len(), COMMON_WORD_BITS);
    }
    if let Some(len) = measure_word(rest) {
        let unpredictable = (offset..offset + len).filter(|&end| !is_predictable(&key[..=end])).count();
        let separator = usize::from(rest.get(len).is_some_and(|next| b" -_.".contains(next)));
        return (len + separator, unpredictable as f32 * BITS_PER_WORD_LETTER);
    }
    let choices: f32 = match classify_byte(rest[0]) {
        CharacterClass::Digit => 10.0,
        CharacterClass::Lower | CharacterClass::Upper => 26.0,
        CharacterClass::Other if rest[0].is_ascii() => 33.0,
        // One letter of a non-Latin script takes two or three bytes.
        CharacterClass::Other if is_text => 4.0,
        CharacterClass::Other => 128.0,
    };
    let changes_class = offset > 0 && classify_byte(key[offset - 1]) != classify_byte(rest[0]);
    (1, choices.log2() + f32::from(changes_class))
}

/// Whether the last three bytes are equal, form a sequence, or occurred earlier.
fn is_predictable(start: &[u8]) -> bool {
    let Some(&[a, b, c]) = start.last_chunk() else { return false };
    let is_in = |text: &[u8], trigram: [u8; 3]| text.windows(3).any(|window| window.eq_ignore_ascii_case(&trigram));
    a == b && b == c
        || is_in(&start[..start.len() - 1], [a, b, c])
        || SEQUENCES.iter().any(|row| is_in(row.as_bytes(), [a, b, c]) || is_in(row.as_bytes(), [c, b, a]))
}

fn starts_with_ignoring_substitutions(text: &[u8], word: &str) -> bool {
    let normalize = |byte: &u8| match byte {
        b'@' | b'4' => b'a',
        b'3' => b'e',
        b'1' | b'!' => b'i',
        b'0' => b'o',
        b'$' | b'5' => b's',
        _ => byte.to_ascii_lowercase(),
    };
    text.iter().take(word.len()).map(normalize).eq(word.bytes())
}

/// Returns the length of the pronounceable word that starts `text`: letters of one case after the first, with vowels
/// distributed among them.
fn measure_word(text: &[u8]) -> Option<usize> {
    let case =
        classify_byte(*text.get(1).filter(|second| second.is_ascii_alphabetic() && text[0].is_ascii_alphabetic())?);
    let word = &text[..1 + text[1..].iter().take_while(|&&letter| classify_byte(letter) == case).count()];
    let consonants = || word.split(|letter| b"aeiouy".contains(&letter.to_ascii_lowercase()));
    let vowels = consonants().count() - 1;
    let is_hex = word.iter().all(u8::is_ascii_hexdigit);
    (!is_hex && word.len() >= 4 && 5 * vowels >= word.len() && consonants().all(|run| run.len() <= 4))
        .then_some(word.len())
}

fn classify_byte(byte: u8) -> CharacterClass {
    match byte {
        b'0'..=b'9' => CharacterClass::Digit,
        b'a'..=b'z' => CharacterClass::Lower,
        b'A'..=b'Z' => CharacterClass::Upper,
        _ => CharacterClass::Other,
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::seq::IndexedRandom;

    use super::*;

    #[test]
    fn human_chosen_keys_are_weak() {
        let repeats = ["a".repeat(5000), "hunter2".repeat(9), "x7Kq".repeat(16), "passwordpassword1".repeat(3)];
        let others = [
            "x7Kq-9fT2",
            "12345678901234567890123456789012",
            "0123456789abcdef0123456789abcdef",
            "abcdefghijklmnopqrstuvwxyzABCDEF",
            "zyxwvutsrqponmlkjihgfedcba987654",
            "qwertyuiopasdfghjklzxcvbnm123456",
            "correct horse battery staple",
            "SuperSecretVPNKey2024!",
            "P@ssw0rd!P@ssw0rd!2025",
            "ThisIsMySharedSecretKey123",
            "london-to-frankfurt-tunnel",
            "change-me-before-production",
            "4915112345678901",
            "секретныйпароль",
        ];
        for key in repeats.iter().map(String::as_str).chain(others) {
            assert!(find_psk_weakness(key.as_bytes()).is_some(), "{key:.40}");
        }
    }

    #[test]
    fn randomly_generated_keys_are_accepted() {
        let letters_and =
            |more: &str| Vec::from_iter((b'a'..=b'z').chain(b'A'..=b'Z').chain(b'0'..=b'9').chain(more.bytes()));
        let generators = [
            ("AWS", letters_and("._"), 32),
            ("Azure", letters_and(""), 32),
            ("Google Cloud, in base64", letters_and("+/"), 32),
            ("Google Cloud, in hex", b"0123456789abcdef".to_vec(), 32),
            ("sprat genkey", b"0123456789abcdef".to_vec(), 64),
            ("Python's token_urlsafe", letters_and("-_"), 43),
            ("raw bytes", (0..=255).collect(), 20),
        ];
        let mut rng = rand::rngs::StdRng::seed_from_u64(7);
        for (name, alphabet, len) in generators {
            for _ in 0..3000 {
                let key: Vec<u8> = (0..len).map(|_| *alphabet.choose(&mut rng).unwrap()).collect();
                assert_eq!(find_psk_weakness(&key), None, "{name}: {}", key.escape_ascii());
            }
        }
    }
}
