//! The `[crypto]` and `[fpga]` tables, which are validated together.

use std::path::Path;

use sprat_fpga::{DeviceSpec, Settings};
use sprat_scheduler::Threshold;
use sprat_text::toml_reader::{ConfigError, Field, Section};

use super::authentication::FileContext;
use super::{Loading, values};
use crate::BackendChoice;

pub const KEYS: &[&str] = &[
    "device",
    "small_packet_bytes",
    "memory_file",
    "interrupts",
    "library",
    "load_command",
    "manager",
    "firmware_dir",
    "load_timeout",
    "switch_after",
];

/// The `[fpga]` table.
#[derive(Clone, Debug, PartialEq)]
pub struct Fpga {
    /// `device` and `memory_file`.
    pub settings: Settings,
    /// `small_packet_bytes`.
    pub threshold: Threshold,
    /// `interrupts`.
    pub interrupts: bool,
    /// The image loading settings, if `library` is set.
    pub loading: Option<Loading>,
}

pub fn read(file: &Section<'_>, files: &mut FileContext<'_>) -> Result<(BackendChoice, Option<Fpga>), ConfigError> {
    let crypto = file.get("crypto").map(|field| field.get_section("[crypto]", &["backend"])).transpose()?;
    let backend_field = crypto.and_then(|crypto| crypto.get("backend"));
    let backend = backend_field.map_or(Ok(BackendChoice::Auto), |field| field.parse(str::parse))?;
    match (backend, backend_field, file.get("fpga")) {
        (BackendChoice::Fpga, Some(field), None) => {
            Err(field.make_error("\"fpga\" needs a device; add [fpga] with a line such as device = \"uio:/dev/uio0\""))
        }
        (BackendChoice::Software | BackendChoice::Simd, _, Some(field)) => Err(field.make_error(format!(
            "backend = \"{backend}\" uses no device; remove this table, or use \"fpga\" or \"auto\""
        ))),
        (_, _, table) => Ok((backend, table.map(|field| Fpga::read(field, files)).transpose()?)),
    }
}

impl Fpga {
    /// A hash that identifies these settings, including the library's manifest.
    pub fn digest(&self) -> [u8; 32] {
        sprat_fpga_image::sha256(format!("{self:?}").as_bytes())
    }

    fn read(table: Field<'_>, files: &mut FileContext<'_>) -> Result<Self, ConfigError> {
        let (section, directory) = (table.get_section("[fpga]", KEYS)?, files.directory);
        let device = section.get_required("device")?.parse(|text| parse_device(directory, text))?;
        let memory_file = section.get("memory_file").map(|field| {
            field.parse(|text| check_takes_memory_file(&device).and_then(|()| values::parse_path(directory, text)))
        });
        Ok(Self {
            settings: Settings { memory_file: memory_file.transpose()?, device },
            threshold: section.get("small_packet_bytes").map_or(Ok(Threshold::Measured), parse_threshold)?,
            interrupts: section.get("interrupts").map_or(Ok(true), |field| field.get_bool())?,
            loading: Loading::read(&section, files)?,
        })
    }
}

fn parse_device(directory: &Path, text: &str) -> Result<DeviceSpec, String> {
    if text.contains(char::is_control) {
        return Err(format!("{text:?} holds a control character; retype the line"));
    }
    Ok(match text.parse::<DeviceSpec>().map_err(|error| error.to_string())? {
        DeviceSpec::Sim(path) => DeviceSpec::Sim(directory.join(path)),
        DeviceSpec::Uio(path) if path.contains('/') => DeviceSpec::Uio(directory.join(path).display().to_string()),
        other => other,
    })
}

fn check_takes_memory_file(device: &DeviceSpec) -> Result<(), String> {
    match device {
        DeviceSpec::Sim(_) => Err("the simulated board has its own memory; remove this line".into()),
        _ => Ok(()),
    }
}

fn parse_threshold(field: Field<'_>) -> Result<Threshold, ConfigError> {
    match field.get_untrimmed_text() {
        Ok(text) if text.trim().eq_ignore_ascii_case("auto") => Ok(Threshold::Measured),
        Ok(_) => Err(field.make_error("write \"auto\", or a number of bytes without quotes")),
        Err(_) => field.get_integer(0..=u16::MAX.into()).map(Threshold::Fixed),
    }
}
