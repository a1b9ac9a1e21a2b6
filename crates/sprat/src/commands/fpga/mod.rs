//! `sprat fpga`.

pub mod library;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sprat_fpga::{DeviceSpec, Fpga, Settings};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a device's cores and counters; safe while a daemon is using the device
    Info(Options),
    /// Reset a device that is not in use, and verify its output for every suite that it supports
    Selftest {
        #[command(flatten)]
        options: Options,
        /// Poll for completions instead of using the interrupt
        #[arg(long)]
        no_interrupts: bool,
    },
    #[command(flatten)]
    Library(library::Command),
}

#[derive(clap::Args)]
pub struct Options {
    /// uio:PATH, uio:NAME, pci:ADDRESS or sim:PATH
    #[arg(long)]
    device: DeviceSpec,
    /// A file on hugetlbfs, as packet memory for a PCI card that has none
    #[arg(long, value_name = "FILE")]
    memory_file: Option<PathBuf>,
}

pub fn run(command: Command, out: &mut impl Write) -> Result<()> {
    let text = match command {
        Command::Info(options) => sprat_fpga::info(sprat_fpga::open(&options.into())?)?.to_string(),
        Command::Selftest { options, no_interrupts } => {
            create_driver(options.into(), !no_interrupts).self_test().context("the self-test failed")?.to_string()
        }
        Command::Library(command) => return library::run(command, out),
    };
    Ok(writeln!(out, "{text}")?)
}

impl From<Options> for Settings {
    fn from(Options { device, memory_file }: Options) -> Self {
        Self { device, memory_file }
    }
}

/// Creates a driver that opens the device directly, with the privileges of the command's user.
pub fn create_driver(settings: Settings, interrupts: bool) -> Fpga {
    Fpga::new(move || sprat_fpga::open(&settings), interrupts)
}
