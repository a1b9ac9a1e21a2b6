//! The `[fpga]` keys for loading images.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sprat_fpga_image::Library;
use sprat_text::toml_reader::{ConfigError, Field, Section};

use super::authentication::FileContext;
use super::{FileCopy, values};

/// The image library, and how its images are loaded.
#[derive(Clone, Debug, PartialEq)]
pub struct Loading {
    /// `library`.
    pub library: Library,
    /// The mechanism that programs the device.
    pub loader: Loader,
    /// `load_timeout`.
    pub timeout: Duration,
    /// `switch_after`.
    pub switch_after: Duration,
}

/// A mechanism that loads an image into the FPGA.
#[derive(Clone, Debug, PartialEq)]
pub enum Loader {
    /// `load_command`: a program and its arguments.
    Command(Vec<String>),
    /// The kernel's FPGA manager.
    Manager {
        /// The manager's sysfs directory.
        directory: PathBuf,
        /// The directory in which the kernel looks for firmware.
        firmware_dir: PathBuf,
    },
}

const LIBRARY_SETTINGS: &[&str] = &["load_command", "manager", "firmware_dir", "load_timeout", "switch_after"];
const FPGA_MANAGER_DIRECTORY: &str = "/sys/class/fpga_manager";
const DEFAULT_FIRMWARE_DIR: &str = "/lib/firmware";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_SWITCH_AFTER: Duration = Duration::from_secs(10);
const MAX_ARGUMENTS: usize = 64;

impl Loading {
    pub(super) fn read(section: &Section<'_>, files: &mut FileContext<'_>) -> Result<Option<Self>, ConfigError> {
        let Some(library) = section.get("library") else {
            section.forbid(LIBRARY_SETTINGS, "there are no images to load; add library, or remove this line")?;
            return Ok(None);
        };
        let timeout = |text: &str| {
            let timeout = values::parse_lifetime(text).ok().filter(|&timeout| timeout <= MAX_TIMEOUT);
            timeout.ok_or(format!("{text:?} is not a time from \"1s\" to \"10m\"; write one such as \"30s\""))
        };
        Ok(Some(Self {
            loader: Loader::read(section, files.directory)?,
            timeout: section.parse_optional("load_timeout", timeout)?.unwrap_or(DEFAULT_TIMEOUT),
            switch_after: section
                .parse_optional("switch_after", values::parse_lifetime)?
                .unwrap_or(DEFAULT_SWITCH_AFTER),
            library: library.parse(|text| read_library(values::parse_path(files.directory, text)?, files))?,
        }))
    }
}

impl Loader {
    fn read(section: &Section<'_>, directory: &Path) -> Result<Self, ConfigError> {
        if let Some(field) = section.get("load_command") {
            section.forbid(&["manager", "firmware_dir"], "load_command is set too; remove one")?;
            return parse_command(field, directory).map(Self::Command);
        }
        let manager = |text: &str| {
            values::parse_path(if text.contains('/') { directory } else { FPGA_MANAGER_DIRECTORY.as_ref() }, text)
        };
        let no_loader = || section.make_error("library needs a way to load; add manager = \"fpga0\", or load_command");
        let firmware_dir = section.parse_optional("firmware_dir", |text| values::parse_path(directory, text))?;
        Ok(Self::Manager {
            directory: section.parse_optional("manager", manager)?.ok_or_else(no_loader)?,
            firmware_dir: firmware_dir.unwrap_or(DEFAULT_FIRMWARE_DIR.into()),
        })
    }
}

fn parse_command(field: Field<'_>, directory: &Path) -> Result<Vec<String>, ConfigError> {
    let mut arguments = field.parse_list(MAX_ARGUMENTS, |argument| match argument.contains('\0') {
        true => Err("a word holds a NUL; retype the line"),
        false => Ok(argument.to_string()),
    })?;
    if arguments[0].is_empty() || (field.get_untrimmed_text().is_ok() && arguments[0].contains(' ')) {
        return Err(field.make_error("no shell runs it; write a list of words, such as [\"program\", \"{file}\"]"));
    }
    if arguments[0].contains('/') {
        arguments[0] = directory.join(&arguments[0]).display().to_string();
    }
    Ok(arguments)
}

fn read_library(path: PathBuf, files: &mut FileContext<'_>) -> Result<Library, String> {
    let format_error = |error| format!("{error:#}");
    let read = || Library::read_manifest(&path).map(FileCopy::from_bytes).map_err(format_error);
    let manifest = files.referenced.entry(path.join(sprat_fpga_image::manifest::FILE).into()).or_insert_with(read);
    let library = Library::parse(&path, &manifest.as_ref().map_err(String::clone)?.bytes).map_err(format_error)?;
    match library.images.iter().any(|image| image.cores.suites().next().is_some()) {
        true => Ok(library),
        false => Err("no image has the cores of an ESP suite; add one with a cipher and a hash".into()),
    }
}
