//! Parses and validates the configuration file.

#![warn(missing_docs)]

mod address_policy;
mod authentication;
mod backend;
mod change_impact;
mod fpga;
mod guard_settings;
pub mod keyring;
mod loading;
mod manual;
mod metrics;
mod show;
mod snapshot;
mod subnets;
mod tunnel;
mod tunnel_writer;
mod tunnels;
mod values;
mod weak_keys;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

pub use address_policy::{AddressConfig, AddressPolicy};
pub use authentication::Authentication;
use authentication::FileContext;
pub use backend::BackendChoice;
pub use change_impact::{ChangeImpact, StartSettings};
pub use fpga::Fpga;
pub use guard_settings::{GuardSettings, is_default_like_prefix};
pub use loading::{Loader, Loading};
pub use manual::{ManualSa, fingerprint};
pub use snapshot::{Contents, FileCopy, Snapshot};
use sprat_text::toml_reader::{ConfigError, Section, with_document};
use toml::de::DeTable;
pub use tunnel::{Keying, Tunnel};
pub use tunnel_writer::TunnelTomlWriter;
pub use values::{LIFETIMES, MIN_REKEY_BYTES, Remote, parse_remote, parse_subnet, parse_tunnel_name};
pub use weak_keys::find_psk_weakness;

use crate::keyring::{FileWatcher, Keyring};

/// The default path of the config.
pub const DEFAULT_PATH: &str = "/etc/sprat/sprat.toml";
/// The default of `control_socket`.
pub const DEFAULT_CONTROL_SOCKET: &str = "/run/sprat/control";
const DEFAULT_STATE_DIR: &str = "/var/lib/sprat";
const DEFAULT_INTERFACE: &str = "sprat0";
const KEYS: &[&str] = &[
    "control_socket",
    "state_dir",
    "interface",
    "trusted_interfaces",
    "workers",
    "offload",
    "allow_key_export",
    "crypto",
    "fpga",
    "metrics",
    "tunnel",
];
const MAX_TRUSTED_INTERFACES: usize = 255;
const MAX_WORKERS: usize = 64;
/// The capacity of `sun_path`, excluding the terminating NUL.
const MAX_SOCKET_PATH_BYTES: usize = 107;

/// A validated config. `Display` prints the effective settings as TOML, without secrets.
#[derive(Debug)]
pub struct Config {
    /// The path of the control socket.
    pub control_socket: PathBuf,
    /// The directory of the state that survives a restart.
    pub state_dir: PathBuf,
    /// The TUN interface that the policy-based tunnels share.
    pub interface: String,
    /// Interfaces that the guards trust, even if they would be classified as uplinks.
    pub trusted_interfaces: Vec<String>,
    /// The number of worker threads.
    pub workers: usize,
    /// Whether to use the kernel's segmentation and receive offloads.
    pub offload: bool,
    /// Whether the control socket may export session keys.
    pub allow_key_export: bool,
    /// `crypto.backend`.
    pub backend: BackendChoice,
    /// The `[fpga]` table.
    pub fpga: Option<Fpga>,
    /// The listening address of the metrics server, if it is enabled.
    pub metrics: Option<SocketAddr>,
    /// The tunnels, in file order.
    pub tunnels: Vec<Tunnel>,
    /// The contents of the key, certificate and CRL files.
    pub keyring: Keyring,
    /// The metadata of those files when they were read.
    pub key_files: FileWatcher,
}

impl Config {
    /// Reads and parses the config at `path`, and the files that it refers to.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        Self::from_snapshot(&mut Snapshot::from_file(path)?)
    }

    /// Parses `text`. `path` is used in error messages, and relative paths start from its directory.
    pub fn parse(text: &str, path: &Path) -> anyhow::Result<Self> {
        Self::from_snapshot(&mut Snapshot::from_text(text, path))
    }

    /// Parses a snapshot, and adds the referenced files that it lacks. A complete snapshot is parsed without I/O.
    pub fn from_snapshot(Snapshot { path, config, referenced }: &mut Snapshot) -> anyhow::Result<Self> {
        let (text, directory) = (config.text(path)?, path.parent().unwrap_or(Path::new("")));
        let files = FileContext {
            directory,
            referenced,
            config_is_private: config.check_private(path),
            keyring: Keyring::default(),
            watch: FileWatcher::default(),
        };
        with_document(text, path, |document| Self::read(document, files))
    }

    fn read(document: &DeTable<'_>, mut files: FileContext<'_>) -> Result<Self, ConfigError> {
        let file = Section::new(document, 0, "the top level", KEYS)?;
        let directory = files.directory;
        let socket_path = |text: &str| {
            Some(values::parse_path(directory, text)?)
                .filter(|path| path.as_os_str().len() <= MAX_SOCKET_PATH_BYTES)
                .ok_or(format!("a socket's path holds at most {MAX_SOCKET_PATH_BYTES} bytes; use a shorter one"))
        };
        let (backend, fpga) = fpga::read(&file, &mut files)?;
        let offload = file.get("offload").map_or(Ok(true), |field| field.get_bool())?;
        let interface = read_interface(&file)?;
        Ok(Self {
            control_socket: file
                .parse_optional("control_socket", socket_path)?
                .unwrap_or(DEFAULT_CONTROL_SOCKET.into()),
            state_dir: read_state_dir(&file, directory)?,
            trusted_interfaces: read_trusted_interfaces(&file)?,
            workers: read_workers(&file, offload)?,
            offload,
            allow_key_export: file.get_bool("allow_key_export")?,
            backend,
            fpga,
            metrics: metrics::read(&file)?,
            tunnels: tunnels::read(&file, &mut files, &interface)?,
            keyring: files.keyring,
            key_files: files.watch,
            interface,
        })
    }
}

fn read_state_dir(file: &Section<'_>, config_directory: &Path) -> Result<PathBuf, ConfigError> {
    Ok(file
        .parse_optional("state_dir", |text| values::parse_path(config_directory, text))?
        .unwrap_or(DEFAULT_STATE_DIR.into()))
}

fn read_interface(file: &Section<'_>) -> Result<String, ConfigError> {
    Ok(file.parse_optional("interface", values::parse_interface_name)?.unwrap_or(DEFAULT_INTERFACE.into()))
}

fn read_trusted_interfaces(file: &Section<'_>) -> Result<Vec<String>, ConfigError> {
    file.parse_list("trusted_interfaces", MAX_TRUSTED_INTERFACES, values::parse_interface_name)
}

fn read_workers(file: &Section<'_>, offload: bool) -> Result<usize, ConfigError> {
    let Some(field) = file.get("workers") else {
        // The kernel's packet processing and the sending applications need the other cores.
        let half_the_cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() / 2);
        return Ok(if offload { half_the_cores.clamp(1, 4) } else { 1 });
    };
    match field.get_integer(1..=MAX_WORKERS)? {
        2.. if !offload => {
            Err(field.make_error("with offload = false the device has one queue, so one worker; remove either line"))
        }
        workers => Ok(workers),
    }
}

#[cfg(test)]
mod tests;
