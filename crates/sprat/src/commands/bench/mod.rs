//! `sprat bench`.

mod device;
mod raw_cipher;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use serde::Serialize;
use sprat_crypto::{Backend, RawCipher, Software, Suite};
use sprat_fpga::{DeviceSpec, Settings};

use self::device::AttachedDevice;
use self::raw_cipher::RawCipherWorkload;
use crate::workload::{self, BenchmarkCase, Workload};

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// A suite to benchmark, such as aes128gcm16 or 3des-md5; may be repeated [default: each cipher and each MAC]
    #[arg(long, value_name = "SUITE")]
    esp: Vec<Suite>,
    /// A raw cipher to benchmark, in CBC if a block cipher; may be repeated [default, without --esp: rc4, rc6 and mars]
    #[arg(long, value_name = "NAME")]
    cipher: Vec<RawCipher>,
    /// Duration of each measurement, in milliseconds
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=60_000))]
    millis: u64,
    /// Also benchmark this FPGA: uio:PATH, uio:NAME, pci:ADDRESS or sim:PATH
    #[arg(long)]
    device: Option<DeviceSpec>,
    /// A file on hugetlbfs, as packet memory for a PCI card that has none
    #[arg(long, value_name = "FILE", requires = "device")]
    memory_file: Option<PathBuf>,
}

#[derive(Serialize)]
struct BenchmarkRow {
    backend: &'static str,
    /// The name of the suite or of the raw cipher.
    suite: String,
    bytes: usize,
    seal_gbps: f64,
    open_gbps: f64,
    /// If true, the rates measure the simulator on this machine, not an FPGA.
    simulated: bool,
}

/// Prints each row when it is measured, or collects the rows for JSON output.
struct ResultTable<'a, W> {
    options: &'a Options,
    out: &'a mut W,
    bar: ProgressBar,
    rows: Vec<BenchmarkRow>,
}

const DEVICE_BACKEND: &str = "fpga";

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let (suites, ciphers) = match (&options.esp[..], &options.cipher[..]) {
        ([], []) => (workload::list_default_suites(), raw_cipher::list_default_ciphers()),
        (suites, ciphers) => (suites.into(), ciphers.into()),
    };
    let cases = suites.iter().map(|&suite| workload::list_cases(suite)).collect::<Result<Vec<_>>>()?;
    let device_case_count = options.device.as_ref().map_or(0, |_| suites.len() + ciphers.len());
    let step_count =
        cases.iter().map(Vec::len).sum::<usize>() + (ciphers.len() + device_case_count) * workload::PACKET_SIZES.len();
    let bar = if options.json { ProgressBar::hidden() } else { super::progress::create_bar(step_count as u64) };
    let mut table = ResultTable { options, out, bar, rows: Vec::new() };
    if !suites.is_empty() {
        table.time_suites(suites.into_iter().zip(cases))?;
    }
    if !ciphers.is_empty() {
        table.time_ciphers(ciphers)?;
    }
    if options.json {
        writeln!(table.out, "{}", serde_json::to_string_pretty(&table.rows)?)?;
    }
    Ok(())
}

impl Options {
    fn get_device_settings(&self) -> Option<Settings> {
        self.device.clone().map(|device| Settings { device, memory_file: self.memory_file.clone() })
    }

    fn is_simulated(&self) -> bool {
        matches!(self.device, Some(DeviceSpec::Sim(_)))
    }
}

impl<W: Write> ResultTable<'_, W> {
    fn time_suites(&mut self, suites: impl Iterator<Item = (Suite, Vec<BenchmarkCase>)>) -> Result<()> {
        let is_simulated = self.options.is_simulated();
        let device = self
            .options
            .get_device_settings()
            .map(|settings| AttachedDevice::new(settings, is_simulated))
            .transpose()?;
        for (suite, cases) in suites {
            self.bar.set_message(format!("timing {suite}"));
            for case @ &BenchmarkCase { ref backend, bytes, .. } in &cases {
                self.bar.inc(1);
                let Some(mut workload) = Workload::new(case)? else { continue };
                self.measure_row(backend.name(), suite, bytes, Workload::PACKET_COUNT * bytes, || {
                    workload.time_round_trip()
                })?;
            }
            let Some(device) = &device else { continue };
            for bytes in workload::PACKET_SIZES {
                self.bar.inc(1);
                let Some(mut workload) = device.create_workload(suite, bytes)? else { continue };
                self.measure_row(DEVICE_BACKEND, suite, bytes, workload.packets.len() * bytes, || {
                    workload.time_round_trip()
                })?;
            }
        }
        Ok(())
    }

    fn time_ciphers(&mut self, ciphers: Vec<RawCipher>) -> Result<()> {
        let device =
            self.options.get_device_settings().map(|settings| super::fpga::create_driver(settings, true).attach_raw());
        let device = device.transpose()?;
        for cipher in ciphers {
            self.bar.set_message(format!("timing {}", cipher.keyword));
            for bytes in workload::PACKET_SIZES {
                self.bar.inc(1);
                let mut workload = RawCipherWorkload::new_on_cpu(cipher, bytes);
                self.measure_row(Software.name(), cipher.keyword, bytes, workload.get_bytes_per_round(), || {
                    workload.time_round_trip()
                })?;
            }
            let Some(device) = &device else { continue };
            for bytes in workload::PACKET_SIZES {
                self.bar.inc(1);
                let count = device::get_packets_per_round(self.options.is_simulated(), bytes);
                let Some(mut workload) = RawCipherWorkload::new_on_device(device, cipher, count, bytes)? else {
                    continue;
                };
                self.measure_row(DEVICE_BACKEND, cipher.keyword, bytes, workload.get_bytes_per_round(), || {
                    workload.time_round_trip()
                })?;
            }
        }
        Ok(())
    }

    fn measure_row(
        &mut self,
        backend: &'static str,
        suite: impl ToString,
        bytes: usize,
        bytes_per_round: usize,
        round_trip: impl FnMut() -> Result<[Duration; 2]>,
    ) -> Result<()> {
        let [seal_gbps, open_gbps] =
            measure_throughput(round_trip, bytes_per_round, Duration::from_millis(self.options.millis))?;
        let simulated = backend == DEVICE_BACKEND && self.options.is_simulated();
        let row = BenchmarkRow { backend, suite: suite.to_string(), bytes, seal_gbps, open_gbps, simulated };
        if !self.options.json {
            let Self { out, bar, rows, .. } = self;
            bar.suspend(|| {
                if rows.is_empty() {
                    writeln!(
                        out,
                        "{:<20}{:<10}{:>6}{:>12}{:>12}",
                        "suite", "backend", "bytes", "seal Gb/s", "open Gb/s"
                    )?;
                }
                writeln!(out, "{row}")
            })?;
        }
        self.rows.push(row);
        Ok(())
    }
}

impl std::fmt::Display for BenchmarkRow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { backend, suite, bytes, seal_gbps, open_gbps, simulated } = self;
        let (digits, note) = if *simulated { (6, "  simulated") } else { (2, "") };
        write!(f, "{suite:<20}{backend:<10}{bytes:>6}{seal_gbps:>12.digits$}{open_gbps:>12.digits$}{note}")
    }
}

/// Returns the seal and open throughput, in gigabits of inner packets per second.
fn measure_throughput(
    mut round_trip: impl FnMut() -> Result<[Duration; 2]>,
    bytes_per_round: usize,
    duration: Duration,
) -> Result<[f64; 2]> {
    let (mut round_count, mut totals) = (0, [Duration::ZERO; 2]);
    while totals[0] + totals[1] < duration {
        for (total, elapsed) in totals.iter_mut().zip(round_trip()?) {
            *total += elapsed;
        }
        round_count += 1;
    }
    Ok(totals.map(|time| (round_count * bytes_per_round * 8) as f64 / time.as_nanos() as f64))
}
