//! The part of the config that routes and guards derive from. Reading it opens no key file.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use sprat_text::toml_reader::{ConfigError, Section};
use toml::de::DeTable;

use super::guard_settings::GuardSettings;
use super::subnets::Subnets;
use super::{
    DEFAULT_INTERFACE, DEFAULT_STATE_DIR, KEYS, Remote, Snapshot, Tunnel, read_interface, read_state_dir,
    read_trusted_interfaces, tunnel, values, with_document,
};

/// The addresses of all tunnels, with the top-level settings that guards depend on.
pub struct AddressConfig {
    /// `state_dir`.
    pub state_dir: PathBuf,
    /// The shared interface's name.
    pub interface: String,
    /// `trusted_interfaces`.
    pub trusted_interfaces: Vec<String>,
    /// The tunnels, in file order.
    pub tunnels: Vec<AddressPolicy>,
}

/// The addresses that one tunnel protects.
#[derive(Clone, Debug)]
pub struct AddressPolicy {
    /// The tunnel's name.
    pub name: String,
    /// The peer's outer address.
    pub remote: Remote,
    /// Set only for a route-based tunnel.
    pub interface: Option<String>,
    /// Among the tunnels to one subnet, the one that is up and has the lowest value sends.
    pub priority: usize,
    /// `local_subnets`, which include `tunnel_addresses`.
    pub local_subnets: Vec<IpNet>,
    /// `remote_subnets`.
    pub remote_subnets: Vec<IpNet>,
    /// `tunnel_address`.
    pub tunnel_addresses: Vec<IpAddr>,
    /// `guard` and `exclude`.
    pub guarding: GuardSettings,
}

impl AddressConfig {
    /// Fails on a syntax error, an unknown key or an invalid address.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        with_document(Snapshot::from_file(path)?.config.text(path)?, path, |document| {
            let file = Section::new(document, 0, "the top level", KEYS)?;
            let sections = file.get_required("tunnel")?.get_sections("[[tunnel]]", tunnel::KEYS)?;
            Ok(Self {
                state_dir: read_state_dir(&file, path.parent().unwrap_or(Path::new("")))?,
                interface: read_interface(&file)?,
                trusted_interfaces: read_trusted_interfaces(&file)?,
                tunnels: sections.iter().map(AddressPolicy::read).collect::<Result<_, _>>()?,
            })
        })
    }

    /// Reads the usable parts of a file that [`load`](Self::load) rejects. It skips unknown keys, and tunnels with
    /// invalid addresses. An invalid top-level setting gets its default.
    pub fn recover(path: &Path) -> Self {
        let snapshot = Snapshot::from_file(path).ok();
        let bytes = snapshot.as_ref().map_or(&[][..], |snapshot| &snapshot.config.bytes);
        let text = zeroize::Zeroizing::new(String::from_utf8_lossy(bytes).into_owned());
        let (document, _syntax_errors) = DeTable::parse_recoverable(&text);
        let file = Section::from_known_keys(document.get_ref(), KEYS);
        let sections = file.get("tunnel").map(|field| field.get_sections_with_known_keys(tunnel::KEYS));
        Self {
            state_dir: read_state_dir(&file, path.parent().unwrap_or(Path::new("")))
                .unwrap_or(DEFAULT_STATE_DIR.into()),
            interface: read_interface(&file).unwrap_or(DEFAULT_INTERFACE.into()),
            trusted_interfaces: read_trusted_interfaces(&file).unwrap_or_default(),
            tunnels: sections.iter().flatten().filter_map(|section| AddressPolicy::read(section).ok()).collect(),
        }
    }
}

impl AddressPolicy {
    fn read(section: &Section<'_>) -> Result<Self, ConfigError> {
        let interface = section.parse_optional("interface", values::parse_interface_name)?;
        let subnets = Subnets::read(section, interface.is_some())?;
        Ok(Self {
            name: section.get_required("name")?.parse(values::parse_tunnel_name)?,
            remote: section.get_required("remote")?.parse(values::parse_remote)?,
            priority: tunnel::read_priority(section)?,
            guarding: GuardSettings::read(section, &subnets.remote, interface.is_some())?,
            tunnel_addresses: subnets.tunnel_addresses.iter().map(IpNet::addr).collect(),
            local_subnets: subnets.local,
            remote_subnets: subnets.remote,
            interface,
        })
    }

    /// Returns the peer's outer address, if the config gives it as a literal.
    pub fn get_peer_address(&self) -> Option<IpAddr> {
        if let Remote::Address(address) = self.remote { Some(address) } else { None }
    }
}

impl From<&Tunnel> for AddressPolicy {
    fn from(tunnel: &Tunnel) -> Self {
        Self {
            name: tunnel.name.clone(),
            remote: tunnel.remote.clone(),
            interface: tunnel.interface.clone(),
            priority: tunnel.priority,
            local_subnets: tunnel.local_subnets.clone(),
            remote_subnets: tunnel.remote_subnets.clone(),
            tunnel_addresses: tunnel.tunnel_addresses.iter().map(IpNet::addr).collect(),
            guarding: tunnel.guarding.clone(),
        }
    }
}
