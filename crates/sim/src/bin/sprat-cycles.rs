//! Counts the clock cycles that a configuration takes for each byte of interleaved packets, for one block alone, and
//! for a key.

use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rand::SeedableRng;
use sprat_crypto::testing::{random_bytes, random_keys};
use sprat_crypto::{Direction, Framing, Suite};
use sprat_fpga::core_for;
use sprat_fpga::layout::{Cipher, Mode};
use sprat_sim::bench::{self, Job, Key, Rng, StimulusTiming, make_esp_job};
use sprat_sim::description::{Configuration, Kind, get_core_name};

const KEYS: usize = 8;
const SHORT_PACKET: usize = 256;
const PACKETS_PER_LANE: usize = 8;
/// Slow configurations run for about this many cycles, which makes pipeline fill and drain negligible.
const TARGET_CYCLES: u64 = 1_000_000;

/// Simulates packets from the first input to the last result, checks every result, and prints one JSON object.
#[derive(Parser)]
struct Arguments {
    /// For a unit or bare core, as in 3des-cbc, aes128-gcm, mars, rc4 or hmac-sha1.
    /// For an image, a suite such as 3des-md5.
    algorithm: String,
    /// An image, unit or bare core from hw/description.toml or hw/measurements.toml.
    configuration: String,
    /// The latency of an image's packet memory, in cycles.
    #[arg(long, default_value_t = 1)]
    latency_cycles: u64,
    /// The length of each packet's body.
    #[arg(long, default_value_t = 1408)]
    bytes: usize,
    /// By default 8 for each lane, and fewer where that would take long.
    #[arg(long)]
    packets: Option<usize>,
    /// Write a waveform to this VCD file.
    #[arg(long)]
    waveform: Option<std::path::PathBuf>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut configuration = Configuration::named(&arguments.configuration)?;
    configuration.design.waveform = arguments.waveform.clone();
    let mut rng = Rng::seed_from_u64(0);
    let first = make_sample(&arguments, &configuration, &mut rng)?;
    // A keystream serves one job at a time.
    let keys = if first.consumes_keystream() { configuration.lanes } else { KEYS };
    let samples: Vec<Job> =
        (0..keys).map(|_| make_sample(&arguments, &configuration, &mut rng)).collect::<Result<_>>()?;
    let stimulus_timing = StimulusTiming::Full { latency: arguments.latency_cycles };
    let mut packets = |count: usize, bytes: usize| -> Vec<Job> {
        let packet = |sample: &Job| Job { body: random_bytes(bytes, &mut rng), ..sample.clone() };
        samples.iter().cycle().take(count).map(packet).collect()
    };
    let packets_per_round = configuration.lanes.max(KEYS);
    let key_change_cycles = (!first.consumes_keystream())
        .then(|| {
            bench::measure_key_change_cycles(&configuration, stimulus_timing, &packets(packets_per_round, SHORT_PACKET))
        })
        .transpose()?;

    let mut bench = bench::open(&configuration, stimulus_timing, 0)?;
    let install_cycles = bench.measure_install_cycles(&samples[0])?;
    bench.install(&samples)?;
    let mut single_block = packets(1, first.key.cipher.block_bytes().max(8)).remove(0);
    if configuration.kind == Kind::CipherUnit {
        // Any other mode would add a pass through the unit for its IV.
        single_block = Job::seal(&single_block.key, Mode::Ecb, single_block.body);
    }
    let latency_cycles = bench.measure_run_cycles(&[single_block])?;
    let count = match arguments.packets {
        Some(count) => count,
        None => {
            let cycles = bench.measure_run_cycles(&packets(packets_per_round, arguments.bytes))?;
            packets_per_round * ((TARGET_CYCLES / cycles) as usize).clamp(2, PACKETS_PER_LANE)
        }
    };
    let started = Instant::now();
    let cycles = bench.measure_run_cycles(&packets(count, arguments.bytes))? as f64;
    let figures = serde_json::json!({
        "cycles_per_byte": cycles / (count * arguments.bytes) as f64,
        "latency_cycles": latency_cycles,
        "install_cycles": install_cycles,
        "key_change_cycles": key_change_cycles,
        "packets": count,
        "simulated_cycles_per_second": (cycles / started.elapsed().as_secs_f64()).round(),
    });
    println!("{figures}");
    Ok(())
}

/// A packet to seal, under a new key.
fn make_sample(arguments: &Arguments, configuration: &Configuration, rng: &mut Rng) -> Result<Job> {
    let Arguments { algorithm, bytes, .. } = arguments;
    ensure!(*bytes > 0 && bytes % 16 == 0, "--bytes must be a multiple of 16");
    let body = vec![0; *bytes];
    let job = match configuration.kind {
        Kind::Image => match algorithm.parse() {
            Ok(suite) => make_esp_sample(suite, *bytes, rng),
            Err(_) => make_cipher_sample(algorithm, body, rng),
        },
        Kind::HmacUnit => make_hmac_sample(algorithm, configuration, body, rng),
        Kind::CipherUnit | Kind::BareCore => make_cipher_sample(algorithm, body, rng),
    };
    job.filter(|job| job.runs_on(configuration)).with_context(|| format!("{} has no {algorithm}", configuration.name))
}

fn make_esp_sample(suite: Suite, bytes: usize, rng: &mut Rng) -> Option<Job> {
    let packet = random_bytes(Framing::ESP_HEADER_LEN + suite.iv_len() + bytes + suite.tag_len(), rng);
    make_esp_job(suite, &random_keys(suite, rng), Direction::Seal, Framing::esp(None), &packet)
}

fn make_hmac_sample(algorithm: &str, configuration: &Configuration, body: Vec<u8>, rng: &mut Rng) -> Option<Job> {
    let core = configuration.hashes.iter().find(|core| algorithm == format!("hmac-{}", get_core_name(core.hash)))?;
    let key = Rc::new(Key { hash: core.hash, mac_key: random_bytes(core.digest_bytes, rng), ..Key::NONE });
    Some(Job { tag: vec![0; core.digest_bytes], ..Job::seal(&key, Mode::None, body) })
}

fn make_cipher_sample(algorithm: &str, body: Vec<u8>, rng: &mut Rng) -> Option<Job> {
    // The configuration chooses the architecture.
    let algorithm = algorithm.trim_end_matches("-bit-serial");
    let (name, mode) = algorithm.split_once('-').unwrap_or((algorithm, "cbc"));
    let (cipher, key_bytes) = match sprat_crypto::Cipher::from_keyword(name) {
        Some(cipher) => (core_for(cipher)?.0, cipher.key_len),
        None => (Cipher::ALL.into_iter().find(|&core| get_core_name(core) == name)?, 16),
    };
    let mode = Mode::ALL.into_iter().find(|&known| get_core_name(known) == mode && known != Mode::None)?;
    let mode = if cipher.is_stream() { Mode::Ecb } else { mode };
    let key = Rc::new(Key { cipher, cipher_key: random_bytes(key_bytes, rng), ..Key::NONE });
    let lengths = if mode == Mode::Gcm { [12, 8, 16] } else { [cipher.block_bytes(), 0, 0] };
    let [iv, associated, tag] = lengths.map(|length| random_bytes(length, rng));
    Some(Job { iv, associated, tag, ..Job::seal(&key, mode, body) })
}
