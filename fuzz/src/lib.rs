//! The fuzz targets. `cargo fuzz run` drives them with libFuzzer, and `cargo test` with seeded mutations.
#![forbid(unsafe_code)]

pub mod completions;
pub mod config;
pub mod esp;
pub mod ike;
pub mod import;
mod inner;
mod input;
pub mod offloads;
#[cfg(test)]
mod seeded;
mod text;

use std::fs;
use std::path::Path;

/// A fuzz target and its seed inputs.
pub struct Target {
    /// The name of the target's binary and of its corpus directory.
    pub name: &'static str,
    /// Panics if an invariant is violated. Returns whether the input was accepted: a packet was delivered, a tunnel was
    /// established or a file was parsed.
    pub run: fn(&[u8]) -> bool,
    /// Builds inputs that `run` accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Writes the seeds to the corpus directory of `cargo fuzz`.
    pub fn write_seed_corpus(&self) {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(self.name);
        fs::create_dir_all(&directory).expect("cannot create the corpus directory");
        for (index, seed) in (self.seeds)().iter().enumerate() {
            fs::write(directory.join(format!("seed-{index}")), seed).expect("cannot write a seed");
        }
    }

    /// Runs the target on each file that the command line names.
    pub fn replay_inputs(&self) {
        for path in std::env::args().skip(1) {
            let input = fs::read(&path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"));
            println!("{path}: {}", if (self.run)(&input) { "accepted" } else { "rejected" });
        }
    }
}

/// Defines a fuzzer under `cargo fuzz`, and otherwise a program that replays inputs.
#[macro_export]
macro_rules! main {
    ($target:expr) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(init: $target.write_seed_corpus(), |input: &[u8]| {
            ($target.run)(input);
        });

        #[cfg(not(fuzzing))]
        fn main() {
            $target.replay_inputs();
        }
    };
}
