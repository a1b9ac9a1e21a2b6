//! The images that the board can run, and which of them a bitstream identifies.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use sprat_sim::description::{Configuration, Kind};

/// `hw/synthesise` puts this and the image's name in a bitstream's header. A file with only that text also works.
const LABEL: &str = "sprat image ";
const HEADER_BYTES: u64 = 1024;

/// In the order of their numbers.
pub fn list_images() -> Result<Vec<Configuration>> {
    Ok(Configuration::all()?.into_iter().filter(|configuration| configuration.kind == Kind::Image).collect())
}

pub fn find_index(name: &str) -> Result<usize> {
    let names: Vec<_> = list_images()?.into_iter().map(|image| image.name).collect();
    let number = names.iter().position(|known| known == name);
    number.with_context(|| format!("there is no image {name:?}; use one of {}", names.join(", ")))
}

pub fn read_header(bitstream: &Path) -> Result<String> {
    let mut header = Vec::new();
    let read = File::open(bitstream).and_then(|file| file.take(HEADER_BYTES).read_to_end(&mut header));
    read.with_context(|| format!("cannot read {}", bitstream.display()))?;
    Ok(String::from_utf8_lossy(&header).to_lowercase())
}

pub fn parse_index(header: &str) -> Result<usize> {
    let (_, rest) = header.split_once(LABEL).with_context(|| {
        format!("the file names no image; take one from hw/synthesise, or write `{LABEL}NAME` in a file")
    })?;
    find_index(rest.trim_start().split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default())
}
