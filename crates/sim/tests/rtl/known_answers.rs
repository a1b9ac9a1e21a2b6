//! Published answers, in both directions.

use std::rc::Rc;

use anyhow::{Result, ensure};
use sprat_crypto::Salt;
use sprat_crypto::testing::{
    CipherAnswer, MacAnswer, get_built_in_cipher_answers, get_built_in_mac_answers, read_external_cipher_answers,
    read_external_mac_answers,
};
use sprat_fpga::core_for;
use sprat_fpga::layout::{Cipher, Hash, Mode};
use sprat_sim::bench::{Job, Key, Output, StimulusTiming, get_software_hash};
use sprat_sim::description::Configuration;

use crate::TestConfig;

/// A job that seals, and what it must give.
type Answer = (Job, Output);

const GCM_KEY: &str = "feffe9928665731c6d6a8f9467308308";
const GCM_NONCE: &str = "cafebabefacedbaddecaf888";
const GCM_ASSOCIATED: &str = "feedfacedeadbeeffeedfacedeadbeefabaddad2";
const GCM_PLAIN: &str = "d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a318a72\
                         1c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b391aafd255";

/// The GCM specification's test cases with 12-byte nonces: 1 to 4, 7 to 10 and 13 to 16. For each key length: the
/// ciphertext of a zero block, that of `GCM_PLAIN`, and the four tags.
#[rustfmt::skip]
const GCM_CASES: [(usize, &str, &str, [&str; 4]); 3] = [
    (
        16,
        "0388dace60b6a392f328c2b971b2fe78",
        "42831ec2217774244b7221b784d0d49ce3aa212f2c02a4e035c17e2329aca12e\
         21d514b25466931c7d8f6a5aac84aa051ba30b396a0aac973d58e091473f5985",
        ["58e2fccefa7e3061367f1d57a4e7455a", "ab6e47d42cec13bdf53a67b21257bddf",
         "4d5c2af327cd64a62cf35abd2ba6fab4", "5bc94fbc3221a5db94fae95ae7121a47"],
    ),
    (
        24,
        "98e7247c07f0fe411c267e4384b0f600",
        "3980ca0b3c00e841eb06fac4872a2757859e1ceaa6efd984628593b40ca1e19c\
         7d773d00c144c525ac619d18c84a3f4718e2448b2fe324d9ccda2710acade256",
        ["cd33b28ac773f74ba00ed1f312572435", "2ff58d80033927ab8ef4d4587514f0fb",
         "9924a7c8587336bfb118024db8674a14", "2519498e80f1478f37ba55bd6d27618c"],
    ),
    (
        32,
        "cea7403d4d606b6e074ec5d3baf39d18",
        "522dc1f099567d07f47f37a32a84427d643a8cdcbfe5c0c97598a2bd2555d1aa\
         8cb08e48590dbb3da7b08b1056828838c5f61e6393ba7a0abcc9f662898015ad",
        ["530f8afbc74536b9a963b4f1c4cb738b", "d0d1c8a799996bf0265b98b5d48ab919",
         "b094dac5d93471bdec1a502270e3cc6c", "76fc6ece0f4e1768cddf8853bb2d551b"],
    ),
];

/// From the designers of the ciphers that ESP lacks: key, plaintext and ciphertext. Empty stands for zeros.
const BLOCK_CASES: [(Cipher, usize, [&str; 3]); 4] = [
    (
        Cipher::Rc6,
        16,
        ["0123456789abcdef0112233445566778", "02132435465768798a9bacbdcedfe0f1", "524e192f4715c6231f51f6367ea43f18"],
    ),
    (Cipher::Rc6, 24, ["", "", "6cd61bcb190b30384e8a3f168690ae82"]),
    (Cipher::Rc6, 32, ["", "", "8f5fbd0510d15fa893fa3fda6e857ec2"]),
    (Cipher::Mars, 16, ["", "", "dcc07b8dfb0738d6e30a22dfcf27e886"]),
];

pub fn known_answers(test_config: &TestConfig) -> Result<()> {
    let answers = convert_answers(get_built_in_cipher_answers(), get_built_in_mac_answers());
    check_answers(test_config, answers.chain(list_block_answers()).chain(list_gcm_answers()).collect())
}

pub fn external_answers(test_config: &TestConfig) -> Result<()> {
    check_answers(test_config, convert_answers(read_external_cipher_answers(), read_external_mac_answers()).collect())
}

/// The external vectors cover the same algorithms and modes as `sprat_crypto`'s built-in answers.
pub fn has_external_answers(configuration: &Configuration) -> bool {
    let mut answers = convert_answers(get_built_in_cipher_answers(), get_built_in_mac_answers());
    answers.any(|(job, _)| job.runs_on(configuration))
}

fn convert_answers(ciphers: Vec<CipherAnswer>, macs: Vec<MacAnswer>) -> impl Iterator<Item = Answer> {
    let ciphers = ciphers.into_iter().flat_map(|answer| from_cipher_answer(&answer));
    ciphers.chain(macs.into_iter().flat_map(from_mac_answer))
}

fn check_answers(test_config: &TestConfig, mut answers: Vec<Answer>) -> Result<()> {
    answers.retain(|(job, _)| job.runs_on(&test_config.configuration));
    ensure!(!answers.is_empty(), "there is no known answer for this configuration");
    // Answers that share a key then share its install.
    answers.sort_by(|(a, _), (b, _)| a.key.cipher_key.cmp(&b.key.cipher_key));

    let jobs: Vec<Job> =
        answers.iter().flat_map(|(job, sealed)| [job.clone(), job.make_open_job(sealed.clone())]).collect();
    let outputs = test_config.bench(StimulusTiming::Full { latency: 1 })?.run(&jobs)?;
    for ((job, published), [sealed, opened]) in answers.iter().zip(outputs.as_chunks().0) {
        ensure!(sealed == published, "{job} gave {sealed:x?}, not {published:x?}");
        ensure!(!opened.has_tag_mismatch && (job.mode == Mode::None || opened.body == job.body), "{job} did not open");
    }
    Ok(())
}

fn from_cipher_answer(answer: &CipherAnswer) -> Vec<Answer> {
    let CipherAnswer { cipher, keying, iv, plain, encrypted } = answer;
    let Some((core, mode)) = core_for(cipher) else { return Vec::new() };
    let key = Rc::new(Key { cipher: core, cipher_key: keying[..cipher.key_len].into(), ..Key::NONE });
    let answer = |mode, iv, plain| {
        (Job { iv, ..Job::seal(&key, mode, plain) }, Output { body: encrypted.clone(), ..Output::default() })
    };
    if mode == Mode::Ctr {
        let counter = [&Salt::split(keying).1.nonce(iv)[..], &1u32.to_be_bytes()].concat();
        return vec![answer(Mode::Ctr, counter, plain.clone())];
    }
    // With its chaining done here, an answer for CBC is one for ECB too.
    let chained = plain.iter().zip(iv.iter().chain(encrypted)).map(|(plain, chain)| plain ^ chain).collect();
    vec![answer(Mode::Cbc, iv.clone(), plain.clone()), answer(Mode::Ecb, Vec::new(), chained)]
}

fn from_mac_answer(answer: MacAnswer) -> Option<Answer> {
    let hash = Hash::ALL.into_iter().find(|&hash| get_software_hash(hash) == Some(answer.hash))?;
    let key = Rc::new(Key { hash, mac_key: answer.key, ..Key::NONE });
    let job = Job { tag: vec![0; answer.tag.len()], ..Job::seal(&key, Mode::None, answer.message) };
    Some((job, Output { tag: answer.tag, ..Output::default() }))
}

fn list_block_answers() -> impl Iterator<Item = Answer> {
    BLOCK_CASES.into_iter().map(|(cipher, key_bytes, texts)| {
        let [mut cipher_key, mut plain, body] = texts.map(|text| hex::decode(text).expect("hexadecimal"));
        cipher_key.resize(key_bytes, 0);
        plain.resize(body.len(), 0);
        let key = Rc::new(Key { cipher, cipher_key, ..Key::NONE });
        (Job::seal(&key, Mode::Ecb, plain), Output { body, ..Output::default() })
    })
}

fn list_gcm_answers() -> impl Iterator<Item = Answer> {
    let bytes = |text: &str| hex::decode(text).expect("hexadecimal");
    GCM_CASES.into_iter().flat_map(move |(key_bytes, zeros_encrypted, encrypted, tags)| {
        let zeros = (vec![0; key_bytes], vec![0; 12], vec![0; 16], zeros_encrypted);
        let text = (bytes(GCM_KEY).repeat(2)[..key_bytes].to_vec(), bytes(GCM_NONCE), bytes(GCM_PLAIN), encrypted);
        let cases = [(zeros.clone(), 0, ""), (zeros, 16, ""), (text.clone(), 64, ""), (text, 60, GCM_ASSOCIATED)];
        cases.into_iter().zip(tags).map(move |(((cipher_key, iv, plain, encrypted), length, associated), tag)| {
            let key = Rc::new(Key { cipher: Cipher::Aes, cipher_key, ..Key::NONE });
            let job = Job::seal(&key, Mode::Gcm, plain[..length].into());
            let sealed = Output { body: bytes(encrypted)[..length].into(), tag: bytes(tag), has_tag_mismatch: false };
            (Job { iv, associated: bytes(associated), tag: vec![0; 16], ..job }, sealed)
        })
    })
}
