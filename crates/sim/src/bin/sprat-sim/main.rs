//! A board with the accelerator on it, simulated cycle by cycle.

mod board;
mod control;
mod directory;
mod files;
mod images;
mod pci;
mod serve;
mod shared;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use nix::sys::stat::{Mode, umask};
use sprat_sim::{Accelerator, Design};

use crate::board::Faults;
use crate::control::BoardCommand;
use crate::directory::Directory;
use crate::files::FileLink;
use crate::pci::{Card, Placement};
use crate::serve::{Signals, serve};

/// Runs the accelerator's RTL under Verilator, as a board that sprat reaches with device = "sim:PATH".
#[derive(Parser)]
#[command(name = "sprat-sim", version)]
struct Arguments {
    /// The directory to create for the board's files. It appears once the board is ready, and is removed on exit.
    #[arg(required_unless_present = "compile")]
    path: Option<PathBuf>,
    /// Which of the accelerator's images to run. The others are far slower to simulate.
    #[arg(long, value_name = "NAME", default_value = "compact")]
    image: String,
    /// Write every signal, keys included, to this VCD file. It grows by kilobytes a cycle.
    #[arg(long, value_name = "FILE")]
    waveform: Option<PathBuf>,
    /// Corrupt results from the start.
    #[arg(long)]
    corrupt: bool,
    /// Start with no image, until one is loaded.
    #[arg(long, conflicts_with_all = ["image", "waveform", "compile"])]
    blank: bool,
    /// Act as a PCI card, with packet memory at MEMORY. Give QEMU a connection to PATH/pci as x-pci-proxy-dev,fd=N.
    #[arg(long, value_name = "MEMORY")]
    pci: Option<Placement>,
    /// Compile the image, as its first start would, and exit.
    #[arg(long, conflicts_with_all = ["path", "corrupt", "pci"])]
    compile: bool,
    /// Send a command to the board that is running at PATH.
    #[arg(long, value_name = "ORDER", conflicts_with_all = ["image", "waveform", "corrupt", "blank", "pci", "compile"])]
    tell: Option<BoardCommand>,
    /// Load the board that is running at PATH with the image that this bitstream's header names.
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["image", "waveform", "corrupt", "blank", "pci", "compile", "tell"])]
    load: Option<PathBuf>,
}

fn main() -> ExitCode {
    // Keys pass through the board's files.
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let arguments = Arguments::parse();
    let outcome = match (&arguments.path, arguments.tell, &arguments.load) {
        (Some(path), Some(command), _) => control::send_command(path, command).map(|status| println!("{status}")),
        (Some(path), None, Some(bitstream)) => control::load(path, bitstream).map(|status| println!("{status}")),
        (Some(path), None, None) => run(path, &arguments),
        (None, ..) => arguments.build_accelerator().map(drop),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("sprat-sim: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(path: &Path, arguments: &Arguments) -> Result<()> {
    directory::remove_stale(path)?;
    let accelerator = arguments.build_accelerator()?;
    // Blocking the signals earlier would make the compilation uninterruptible.
    let signals = Signals::catch()?;
    let directory = Directory::stage(path)?;
    let faults = Faults { corrupt: arguments.corrupt, blank: arguments.blank, ..Faults::default() };
    let start = (arguments.image.clone(), faults);
    match arguments.pci {
        None => serve(FileLink::create(&directory, accelerator)?, start, directory, &signals),
        Some(placement) => serve(Card::create(&directory, accelerator, placement)?, start, directory, &signals),
    }
}

impl Arguments {
    fn build_accelerator(&self) -> Result<Accelerator> {
        let image = images::list_images()?.swap_remove(images::find_index(&self.image)?);
        if let Some(file) = &self.waveform {
            // Verilator reports no error if it cannot create the file.
            std::fs::File::create(file).with_context(|| format!("cannot write the waveform to {}", file.display()))?;
        }
        Accelerator::new(&Design { waveform: self.waveform.clone(), ..image.design }, 0)
    }
}
