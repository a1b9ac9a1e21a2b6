//! Every configuration under Verilator. Tests are named `CONFIGURATION::TEST`, so `-- des_small` picks one's tests.
//!
//! `SPRAT_SEED` changes the seed, and `SPRAT_WAVEFORM` names a VCD file for a single test to write.

mod agility;
mod cryptopp;
mod engine;
mod injected_faults;
mod known_answers;
mod monte_carlo;
mod random;
mod residue;
mod streams;

use std::env;

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};
use rand::SeedableRng;
use sprat_crypto::testing::get_vectors_directory;
use sprat_fpga::layout::Cipher;
use sprat_sim::bench::{self, Bench, Rng, StimulusTiming};
use sprat_sim::description::{Configuration, Kind};

type Test = fn(&TestConfig) -> Result<()>;

/// What a test runs on.
#[derive(Clone)]
struct TestConfig {
    configuration: Configuration,
    seed: u64,
}

impl TestConfig {
    fn bench(&self, stimulus_timing: StimulusTiming) -> Result<Box<dyn Bench>> {
        bench::open(&self.configuration, stimulus_timing, self.seed)
    }

    fn rng(&self) -> Rng {
        Rng::seed_from_u64(!self.seed)
    }

    fn is_image(&self) -> bool {
        self.configuration.kind == Kind::Image
    }
}

/// Pairs each function with its name.
macro_rules! named {
    ($($module:ident::$test:ident),* $(,)?) => {
        vec![$((stringify!($test), $module::$test as $crate::Test)),*]
    };
}
use named;

fn list_tests(configuration: &Configuration) -> Vec<(&'static str, Test)> {
    let mut tests = named![random::random_jobs, monte_carlo::monte_carlo];
    let has_block_cipher = configuration.ciphers.iter().any(|core| !core.is_stream());
    if has_block_cipher || !configuration.hashes.is_empty() {
        tests.extend(named![known_answers::known_answers]);
    }
    if has_block_cipher && configuration.kind != Kind::BareCore {
        tests.extend(named![agility::key_change_costs_no_cycles]);
    }
    if configuration.cipher(Cipher::Rc4).is_some() {
        tests.extend(named![
            streams::keystream_continues_across_jobs,
            streams::jobs_that_share_a_slot_share_no_keystream
        ]);
        if configuration.kind == Kind::Image {
            tests.extend(named![streams::stream_cipher_rejects_chained_modes]);
        }
    }
    if configuration.kind != Kind::BareCore {
        tests.extend(named![residue::release_leaves_no_key, residue::release_leaves_no_trace]);
    }
    if configuration.kind == Kind::Image {
        tests.extend(engine::tests());
    }
    if configuration.name == "compact" {
        tests.extend(engine::list_long_tests());
    }
    tests
}

/// Lists the tests of `configuration` that read `SPRAT_VECTORS`.
fn list_vector_tests(configuration: &Configuration) -> Vec<(&'static str, Test)> {
    let mut tests = Vec::new();
    if known_answers::has_external_answers(configuration) {
        tests.extend(named![known_answers::external_answers]);
    }
    if configuration.cipher(Cipher::Idea).is_some() {
        tests.extend(named![monte_carlo::iterated_idea]);
    }
    tests
}

fn main() -> Result<()> {
    let seed = env::var("SPRAT_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let mut trials = Vec::new();
    for mut configuration in Configuration::all()? {
        configuration.design.waveform = env::var_os("SPRAT_WAVEFORM").map(Into::into);
        let make_trial = |(name, test): (&str, Test)| {
            let test_config = TestConfig { configuration: configuration.clone(), seed };
            new_trial(format!("{}::{name}", configuration.name), move || test(&test_config))
        };
        trials.extend(list_tests(&configuration).into_iter().map(make_trial).enumerate());
        for test in list_vector_tests(&configuration) {
            trials.push((1, make_trial(test).with_ignored_flag(get_vectors_directory().is_none())));
        }
    }
    for fault in injected_faults::FAULTS {
        trials.push((0, new_trial(format!("injected::{}", fault.name), move || fault.check_detected(seed))));
    }
    let mars = TestConfig { configuration: Configuration::named("mars")?, seed };
    let against_cryptopp =
        new_trial("mars::agrees_with_cryptopp".into(), move || cryptopp::mars_agrees_with_cryptopp(&mars));
    let lacks_cryptopp = !cryptopp::is_installed() && env::var_os("CI").is_none();
    if lacks_cryptopp {
        eprintln!("MARS is not checked against Crypto++: install libcrypto++-dev");
    }
    trials.push((1, against_cryptopp.with_ignored_flag(lacks_cryptopp)));
    // Each model's first test builds it. With those first, no thread waits for another's build.
    trials.sort_by_key(|(index, _)| *index);

    let verilator_error = sprat_sim::get_verilator_version().err().filter(|_| env::var_os("CI").is_none());
    verilator_error.iter().for_each(|error| eprintln!("RTL tests skipped: {error}"));
    let trials =
        trials.into_iter().map(|(_, case)| if verilator_error.is_some() { case.with_ignored_flag(true) } else { case });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit()
}

fn new_trial(name: String, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || test().map_err(|error| format!("{error:#}").into()))
}
