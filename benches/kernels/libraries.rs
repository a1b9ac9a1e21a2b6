//! Each kernel beside other libraries, on 64 packets of 1,408 bytes. Names run `3des-encrypt/sprat-avx512`.
//!
//! It needs a C compiler and Debian's `libipsec-mb-dev`, `libssl-dev` and `libbotan-2-dev`.

use std::ffi::{CString, c_char, c_int};
use std::process::Command;
use std::time::Duration;

use cipher::array::Array;
use cipher::{BlockCipherDecrypt, BlockCipherEncrypt, BlockModeDecrypt, BlockModeEncrypt, InnerIvInit, KeyInit};
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput, criterion_group, criterion_main};
use hmac::{Hmac, Mac};
use libloading::Library;
use sprat_crypto::testing::random_bytes;
use sprat_crypto::{Cipher, Direction, Hash};
use sprat_simd::cbc::{CbcJob, CbcKernels, CbcKey};
use sprat_simd::hmac::{HmacJob, HmacKernels, HmacKey};
use sprat_simd::{InstructionSet, MinBatchSize};

const PACKETS: usize = 64;
const LEN: usize = 1408;
const IV_ROOM: usize = 16;
/// As in a send buffer, where the packets lie end to end and so are not aligned.
const STRIDE: usize = IV_ROOM + LEN + 20;

struct Race<'a> {
    group: BenchmarkGroup<'a, WallTime>,
    buffer: Vec<u8>,
}

fn libraries(criterion: &mut Criterion) {
    let others = build_others();
    cipher::<des::TdesEde3>(criterion, "3des", &others, &["ipsec_mb", "openssl"]);
    cipher::<idea::Idea>(criterion, "idea", &others, &["botan"]);
    cipher::<aes::Aes128>(criterion, "aes128", &others, &["ipsec_mb", "openssl"]);

    let mut race = Race::new(criterion, "hmac-md5");
    let key = HmacKey::new(Hash::Md5, &[1; 16]);
    for set in InstructionSet::list_available() {
        let mut hmacs = HmacKernels::new(set, MinBatchSize::Measured);
        race.time(&format!("sprat-{}", set.name()), |buffer| {
            let mut messages: [_; PACKETS] = std::array::from_fn(|index| HmacJob::new(&key, body(index), None));
            hmacs.run(buffer, std::hint::black_box(&mut messages));
        });
    }
    let keyed = Hmac::<md5::Md5>::new_from_slice(&[1; 16]).unwrap();
    race.time("rustcrypto", |buffer| {
        for index in 0..PACKETS {
            std::hint::black_box(keyed.clone().chain_update(&buffer[body(index)]).finalize());
        }
    });
    race.time_others(&others, &["ipsec_mb", "openssl"], "hmac-md5", Direction::Seal);
}

fn cipher<C>(criterion: &mut Criterion, keyword: &str, others: &Library, names: &[&str])
where
    C: BlockCipherEncrypt + BlockCipherDecrypt + KeyInit,
{
    let cipher = Cipher::from_keyword(keyword).unwrap();
    let key = vec![1; cipher.key_len];
    let chain = |index| body(index).start - cipher.block_len..body(index).end;
    for (direction, verb) in [(Direction::Seal, "encrypt"), (Direction::Open, "decrypt")] {
        let mut race = Race::new(criterion, &format!("{keyword}-{verb}"));
        for set in InstructionSet::list_available() {
            let Some(key) = CbcKey::new(set, cipher, &key) else { continue };
            let mut ciphers = CbcKernels::new(set, MinBatchSize::Measured);
            race.time(&format!("sprat-{}", set.name()), |buffer| {
                let mut chains: [_; PACKETS] = std::array::from_fn(|index| CbcJob { key: &key, bytes: chain(index) });
                ciphers.run(direction, buffer, &mut chains);
            });
        }
        let keyed = C::new_from_slice(&key).unwrap();
        race.time("rustcrypto", |buffer| {
            for index in 0..PACKETS {
                let (iv, body) = buffer[chain(index)].split_at_mut(cipher.block_len);
                let (blocks, _) = Array::slice_as_chunks_mut(body);
                match direction {
                    Direction::Seal => cbc::Encryptor::inner_iv_slice_init(&keyed, iv).unwrap().encrypt_blocks(blocks),
                    Direction::Open => cbc::Decryptor::inner_iv_slice_init(&keyed, iv).unwrap().decrypt_blocks(blocks),
                }
            }
        });
        race.time_others(others, names, keyword, direction);
    }
}

fn body(index: usize) -> std::ops::Range<usize> {
    index * STRIDE + IV_ROOM..index * STRIDE + IV_ROOM + LEN
}

impl<'a> Race<'a> {
    fn new(criterion: &'a mut Criterion, name: &str) -> Self {
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Bits((PACKETS * LEN * 8) as u64));
        Self { group, buffer: random_bytes(PACKETS * STRIDE, &mut rand::rng()) }
    }

    fn time(&mut self, name: &str, mut work: impl FnMut(&mut [u8])) {
        self.group.bench_function(name, |bencher| bencher.iter(|| work(std::hint::black_box(&mut self.buffer))));
    }

    #[expect(unsafe_code)]
    fn time_others(&mut self, others: &Library, names: &[&str], algorithm: &str, direction: Direction) {
        #[repr(C)]
        struct Packets(*mut u8, usize, usize, usize);
        type Run = unsafe extern "C" fn(*const c_char, c_int, c_int, &Packets) -> c_int;
        let (algorithm, encrypt) = (CString::new(algorithm).unwrap(), (direction == Direction::Seal).into());
        for name in names {
            // SAFETY: each of these functions in libraries.c has this type.
            let (run, mut is_new) = (unsafe { others.get::<Run>(name.as_bytes()) }.unwrap(), 1);
            self.time(name, |buffer| {
                let packets = Packets(buffer.as_mut_ptr(), PACKETS, STRIDE, LEN);
                // SAFETY: the buffer holds the packets described.
                let is_done = unsafe { run(algorithm.as_ptr(), encrypt, std::mem::take(&mut is_new), &packets) };
                assert_eq!(is_done, 1, "{name} failed");
            });
        }
    }
}

/// Built here and not with the crate, so that nobody else needs these libraries.
#[expect(unsafe_code)]
fn build_others() -> Library {
    let built = concat!(env!("CARGO_TARGET_TMPDIR"), "/libraries.so");
    let status = Command::new("cc")
        .arg("-std=c23")
        .args(["-O2", "-Wall", "-Werror", "-Wno-deprecated-declarations", "-shared", "-fPIC", "-I/usr/include/botan-2"])
        .args(["-o", built, concat!(env!("CARGO_MANIFEST_DIR"), "/libraries.c")])
        .args(["-lIPSec_MB", "-lcrypto", "-lbotan-2"])
        .status();
    assert!(status.is_ok_and(|status| status.success()), "install libipsec-mb-dev, libssl-dev and libbotan-2-dev");
    // SAFETY: loading runs only the three libraries' own start-up code.
    unsafe { Library::new(built) }.unwrap()
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).nresamples(2000).warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(400));
    targets = libraries
}
criterion_main!(benches);
