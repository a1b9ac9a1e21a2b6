//! Checks that no branch and no memory address depends on a secret. Keys and plaintext are marked as undefined, so
//! Valgrind reports any such use of them. RustCrypto's table-based DES is the positive control, and must be reported.
//!
//! ```sh
//! cargo run --release --package sprat-simd --example constant_time
//! ```
//!
//! This is an example instead of a test so that it is compiled with the daemon's profile. Valgrind does not support
//! AVX-512, so those kernels are not checked.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use rand::SeedableRng;
use rand::rngs::StdRng;
use sprat_crypto::testing::random_keys;
use sprat_crypto::{Backend, Batch, Direction, Framing, JobStatus, Software, Suite};
use sprat_simd::{InstructionSet, MinBatchSize, Simd};

// From valgrind.h and memcheck.h.
const RUNNING_ON_VALGRIND: usize = 0x1001;
const COUNT_ERRORS: usize = 0x1201;
const MAKE_MEM_UNDEFINED: usize = 0x4d43_0001;
const MAKE_MEM_DEFINED: usize = 0x4d43_0002;

fn main() -> ExitCode {
    if !cfg!(target_arch = "x86_64") {
        eprintln!("not run: this check talks to valgrind only on x86-64");
        return if std::env::var_os("CI").is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
    }
    if send_valgrind_request(RUNNING_ON_VALGRIND, &[]) == 0 {
        let options = ["--error-limit=no", "--log-file=/dev/null"];
        panic!(
            "cannot run valgrind: {}",
            Command::new("valgrind").args(options).arg(std::env::current_exe().unwrap()).exec()
        );
    }
    let set = InstructionSet::list_available().next().expect("this CPU has no instruction set with kernels");
    let mut has_passed = true;
    let mut check = |label: String, backend: &dyn Backend, suite: &str, should_leak: bool| {
        let uses = count_secret_uses(backend, suite.parse().unwrap());
        println!("{suite:<16}{label:<12}{uses:>8} branches or addresses depend on a secret");
        has_passed &= (uses > 0) == should_leak;
    };
    for suite in ["des-sha1", "3des-md5", "idea-sha1", "aes128-sha256", "aes192-sha384", "aes256-sha512"] {
        for (mode, min_batch_size) in [("lanes", 1), ("alone", usize::MAX)] {
            let simd = Simd { instructions: Some(set), min_batch_size: MinBatchSize::Fixed(min_batch_size) };
            check(format!("{} {mode}", set.name()), &simd, suite, false);
        }
    }
    check("software".into(), &Software, "des-sha1", true);
    if has_passed {
        return ExitCode::SUCCESS;
    }
    eprintln!("wrong: only software may have any; run this program under valgrind to see where they are");
    ExitCode::FAILURE
}

/// Installs keys, then seals and opens a single short packet and a batch of mixed lengths. Returns Valgrind's error
/// count.
fn count_secret_uses(backend: &dyn Backend, suite: Suite) -> usize {
    let (before, mut rng, mut queue) =
        (send_valgrind_request(COUNT_ERRORS, &[]), StdRng::seed_from_u64(46), backend.open_queue());
    let sas = [(); 3].map(|()| {
        let keys = random_keys(suite, &mut rng);
        send_valgrind_request(MAKE_MEM_UNDEFINED, &keys.encryption);
        // The result of a tag check depends on the integrity key but is public, so that key is undefined only for
        // sealing.
        let opening = backend.install(suite, &keys).unwrap();
        send_valgrind_request(MAKE_MEM_UNDEFINED, &keys.integrity);
        [backend.install(suite, &keys).unwrap(), opening]
    });
    for count in [1, 40] {
        let mut batch = Batch::new(Direction::Seal, count * 512, count);
        for (side, direction) in [Direction::Seal, Direction::Open].into_iter().enumerate() {
            batch.direction = direction;
            batch.clear();
            for index in 0..count {
                let len = Framing::ESP_HEADER_LEN + suite.iv_len() + 16 * (1 + index % 20) + suite.tag_len();
                batch.push(&sas[index % 3][side], index * 512..index * 512 + len, Framing::esp(Some(1)));
            }
            send_valgrind_request([MAKE_MEM_UNDEFINED, MAKE_MEM_DEFINED][side], &batch.buffer);
            batch = queue.finish(batch);
            assert!(batch.jobs().iter().all(|job| job.outcome == JobStatus::Done));
        }
    }
    send_valgrind_request(COUNT_ERRORS, &[]) - before
}

/// Sends a Valgrind client request. Returns zero outside Valgrind.
#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code)]
fn send_valgrind_request(code: usize, bytes: &[u8]) -> usize {
    let (arguments, mut result) = ([code, bytes.as_ptr().expose_provenance(), bytes.len(), 0, 0, 0], 0);
    // SAFETY: the rotations total 128 bits, so on a real CPU this has no effect. Valgrind recognizes the sequence,
    // reads the arguments and returns its result in rdx.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &arguments, inout("rdx") result,
        );
    }
    result
}

#[cfg(not(target_arch = "x86_64"))]
fn send_valgrind_request(_: usize, _: &[u8]) -> usize {
    0
}
