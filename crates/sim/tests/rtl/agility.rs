//! What a change of key costs.

use std::rc::Rc;

use anyhow::{Result, ensure};
use sprat_crypto::testing::random_bytes;
use sprat_fpga::layout::{Mode, SLOTS};
use sprat_sim::bench::{self, Job, Key, StimulusTiming};

use crate::TestConfig;

pub fn key_change_costs_no_cycles(test_config: &TestConfig) -> Result<()> {
    let (configuration, mut rng) = (&test_config.configuration, test_config.rng());
    for &core in configuration.ciphers.iter().filter(|core| !core.is_stream()) {
        let key =
            |_| Rc::new(Key { cipher: core, cipher_key: random_bytes(core.key_bytes()[0], &mut rng), ..Key::NONE });
        let keys: Vec<_> = (0..SLOTS / 8).map(key).collect();
        let job =
            |key| Job { iv: vec![0; core.block_bytes()], ..Job::seal(key, Mode::Cbc, random_bytes(128, &mut rng)) };
        let jobs: Vec<Job> = keys.iter().cycle().take(configuration.lanes).map(job).collect();
        let lost = bench::measure_key_change_cycles(configuration, StimulusTiming::Full { latency: 1 }, &jobs)?;
        ensure!(lost == 0, "{:?} lost {lost} cycles", core);
    }
    Ok(())
}
