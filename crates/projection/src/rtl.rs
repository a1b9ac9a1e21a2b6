//! Counts the RTL's cycles, and validates the engine's model against them.

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use sprat_crypto::testing::{random_bytes, random_keys};
use sprat_crypto::{Direction, Framing, Keys, Suite};
use sprat_sim::bench::{self, Bench, Job, Rng, StimulusTiming, make_esp_job};
use sprat_sim::description::Configuration;

use crate::engine::{Cycles, Engine, Timing};

/// Body lengths.
const FITTED_LENS: [usize; 4] = [32, 128, 512, 1424];
/// Lengths and bursts that the model has not seen.
const TRIAL_LENS: [usize; 3] = [64, 256, 1024];
const TRIAL_BURSTS: [usize; 3] = [1, 45, 180];
const MAX_MODEL_ERROR: f64 = 0.3;

struct Rtl {
    bench: Box<dyn Bench>,
    suite: Suite,
    keys: Keys,
    rng: Rng,
}

/// Returns the timing, and the worst relative error of an [`Engine`] that runs by it.
pub fn measure(image: &str, suite: Suite, memory_latency: u64) -> Result<(Timing, f64)> {
    let (configuration, mut rng) = (Configuration::named(image)?, Rng::seed_from_u64(0));
    let bench = bench::open(&configuration, StimulusTiming::Full { latency: memory_latency }, 0)?;
    let mut rtl = Rtl { bench, suite, keys: random_keys(suite, &mut rng), rng };
    let lanes = configuration.lanes;

    let mut by_len = Vec::new();
    for len in FITTED_LENS {
        // The difference leaves out filling and draining.
        let pipelined =
            (rtl.measure_cycles(len, 4 * lanes)? - rtl.measure_cycles(len, 2 * lanes)?) / (2 * lanes) as f64;
        by_len.push((len, Cycles { latency: rtl.measure_cycles(len, 1)?, pipelined }));
    }
    let extra_packets = lanes / 8;
    let issue_interval =
        (rtl.measure_cycles(FITTED_LENS[0], 1 + extra_packets)? - by_len[0].1.latency) / extra_packets as f64;
    let timing = Timing { lanes, issue_interval, by_len };

    let mut worst_error = 0f64;
    for (len, packets) in TRIAL_LENS.into_iter().flat_map(|len| TRIAL_BURSTS.map(|packets| (len, packets))) {
        let error = Engine::time_burst(&timing, len, packets) / rtl.measure_cycles(len, packets)? - 1.0;
        ensure!(
            error.abs() < MAX_MODEL_ERROR,
            "the model of {image} is off by {:.0}% for {packets} packets of {len} bytes; see engine.rs",
            100.0 * error
        );
        worst_error = worst_error.max(error.abs());
    }
    Ok((timing, worst_error))
}

impl Rtl {
    /// From the first doorbell to the last completion. The bench checks every result.
    fn measure_cycles(&mut self, body_len: usize, packets: usize) -> Result<f64> {
        let Self { bench, suite, keys, rng } = self;
        let packet = random_bytes(Framing::ESP_HEADER_LEN + suite.iv_len() + body_len + suite.tag_len(), rng);
        let job = make_esp_job(*suite, keys, Direction::Seal, Framing::esp(None), &packet);
        let jobs: Vec<Job> = vec![job.with_context(|| format!("no image has {suite}"))?; packets];
        bench.install(&jobs)?;
        let first_cycle = bench.model().cycles();
        bench.run(&jobs)?;
        Ok((bench.model().cycles() - first_cycle) as f64)
    }
}
