//! One `[[tunnel]]` table.

use std::fmt::Display;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use sprat_ike::{DpdConfig, Encapsulation, EspProposal, Grouping, Identity, IkeProposal};
use sprat_text::toml_reader::{ConfigError, Field, Section};

use super::authentication::{Authentication, FileContext};
use super::guard_settings::GuardSettings;
use super::manual::ManualKeys;
use super::subnets::Subnets;
use super::values::{self, Remote};
use crate::keyring::TrustSettings;

#[rustfmt::skip]
pub const KEYS: &[&str] = &[
    "name", "remote", "local", "local_subnets", "remote_subnets", "tunnel_address", "interface", "priority",
    "valid_until", "encapsulation", "mtu", "legacy", "esp", "manual", "exclude", "guard",
    // The remaining keys apply only to IKE.
    "psk", "psk_file", "psk_hex", "ike", "local_id", "remote_id", "rekey_after", "rekey_after_bytes", "ike_rekey_after",
    "child_sas", "dpd_delay", "dpd_timeout", "private_key", "certificate", "ca", "crl", "allow_stale_crl", "remote_public_key",
    "remote_public_key_file", "rsa_pss", "allow_weak_psk",
];
const IKE_KEYS: &[&str] = KEYS.split_at(16).1;

const DEFAULT_PRIORITY: usize = 100;
const MAX_PROPOSALS: usize = 32;
const DEFAULT_REKEY_AFTER: Duration = Duration::from_hours(1);
const DEFAULT_IKE_REKEY_AFTER: Duration = Duration::from_hours(4);

/// The validated settings of one tunnel.
#[derive(Debug)]
pub struct Tunnel {
    /// The tunnel's name, which is unique regardless of case.
    pub name: String,
    /// The peer's outer address.
    pub remote: Remote,
    /// The local outer address. If `None`, the route to the peer determines it.
    pub local: Option<IpAddr>,
    /// `local_subnets`, which include `tunnel_addresses`.
    pub local_subnets: Vec<IpNet>,
    /// `remote_subnets`.
    pub remote_subnets: Vec<IpNet>,
    /// Whether `local_subnets` or `remote_subnets` is set explicitly.
    pub lists_subnets: bool,
    /// `tunnel_address`.
    pub tunnel_addresses: Vec<IpNet>,
    /// The tunnel's own interface. Set only for a route-based tunnel.
    pub interface: Option<String>,
    /// Among the tunnels to one subnet, the one that is up and has the lowest value sends.
    pub priority: usize,
    /// `guard` and `exclude`.
    pub guarding: GuardSettings,
    /// The time at which the tunnel is disabled.
    pub valid_until: Option<SystemTime>,
    /// Whether ESP is sent in UDP or directly in IP.
    pub encapsulation: Encapsulation,
    /// The inner MTU. If `None`, it is derived from the suite and the path.
    pub mtu: Option<usize>,
    /// Whether weak algorithms are allowed.
    pub legacy: bool,
    /// The source of the SAs' keys.
    pub keying: Keying,
}

/// How a tunnel's SAs get their keys.
#[derive(Debug)]
pub enum Keying {
    /// IKEv2 negotiates them.
    Ike(IkeKeying),
    /// The config contains them.
    Manual(ManualKeys),
}

/// The IKE settings of a tunnel.
#[derive(Debug)]
pub struct IkeKeying {
    pub authentication: Authentication,
    pub ike: Vec<IkeProposal>,
    pub esp: Vec<EspProposal>,
    pub local_id: Option<Identity>,
    pub remote_id: Option<Identity>,
    pub rekey_after: Duration,
    pub rekey_after_bytes: Option<u64>,
    pub ike_rekey_after: Duration,
    pub grouping: Grouping,
    pub dpd: DpdConfig,
}

impl Tunnel {
    /// The IKE settings, or `None` for manual keys.
    pub fn ike(&self) -> Option<&IkeKeying> {
        if let Keying::Ike(keying) = &self.keying { Some(keying) } else { None }
    }

    /// The manual keys, or `None` for IKE.
    pub fn manual_keys(&self) -> Option<&ManualKeys> {
        if let Keying::Manual(keys) = &self.keying { Some(keys) } else { None }
    }

    pub(super) fn read(section: &Section<'_>, files: &mut FileContext<'_>) -> Result<Self, ConfigError> {
        let name = section.get_required("name")?.parse(values::parse_tunnel_name)?;
        let remote = section.get_required("remote")?.parse(values::parse_remote)?;
        let local = section.parse_optional("local", values::parse_address)?;
        if let (Some(local), Remote::Address(remote)) = (local, &remote)
            && local.is_ipv4() != remote.is_ipv4()
        {
            return Err(section
                .get_required("local")?
                .make_error(format!("{local} cannot reach {remote}; use one IP version for both")));
        }
        let interface = section.parse_optional("interface", values::parse_interface_name)?;
        if interface.is_some() {
            section.forbid(
                &["priority"],
                "routes choose between route-based tunnels; remove this line, and give the routes metrics",
            )?;
        }
        let Subnets { local: local_subnets, remote: remote_subnets, tunnel_addresses } =
            Subnets::read(section, interface.is_some())?;
        let min_mtu = if remote_subnets.iter().all(|subnet| subnet.addr().is_ipv4()) {
            sprat_ip::IPV4_MIN_MTU
        } else {
            sprat_ip::IPV6_MIN_MTU
        };
        let legacy = section.get_bool("legacy")?;
        Ok(Self {
            name,
            guarding: GuardSettings::read(section, &remote_subnets, interface.is_some())?,
            local,
            local_subnets,
            remote_subnets,
            lists_subnets: section.get("local_subnets").or(section.get("remote_subnets")).is_some(),
            tunnel_addresses,
            interface,
            priority: read_priority(section)?,
            valid_until: section
                .get("valid_until")
                .map(|field| field.parse_scalar(values::parse_timestamp))
                .transpose()?,
            encapsulation: section
                .parse_optional("encapsulation", values::parse_encapsulation)?
                .unwrap_or(Encapsulation::Udp),
            mtu: section.get("mtu").map(|field| field.get_integer(min_mtu..=9000)).transpose()?,
            legacy,
            keying: match section.get("manual") {
                Some(keys) => Keying::Manual(read_manual(section, keys, &remote, legacy)?),
                None => Keying::Ike(read_ike(section, files, &remote, legacy)?),
            },
            remote,
        })
    }
}

pub(super) fn read_priority(section: &Section<'_>) -> Result<usize, ConfigError> {
    section.get("priority").map_or(Ok(DEFAULT_PRIORITY), |field| field.get_integer(0..=65535))
}

fn read_ike(
    section: &Section<'_>,
    files: &mut FileContext<'_>,
    remote: &Remote,
    legacy: bool,
) -> Result<IkeKeying, ConfigError> {
    let mut remote_id = section.parse_optional("remote_id", Identity::from_str)?;
    if *remote == Remote::Any && remote_id.is_none() {
        return Err(section
            .get_required("remote")?
            .make_error("a peer at any address is known only by its identity; add remote_id"));
    }
    let ike = match section.get("ike") {
        Some(field) => parse_proposals(field, legacy, IkeProposal::legacy_keyword)?,
        None if legacy => IkeProposal::legacy_defaults(),
        None => IkeProposal::defaults(),
    };
    let esp = match section.get("esp") {
        Some(field) => parse_proposals(field, legacy, EspProposal::legacy_keyword)?,
        None if legacy => EspProposal::legacy_defaults(),
        None => EspProposal::defaults(),
    };
    let local_id = section.parse_optional("local_id", Identity::from_str)?;
    let authentication = Authentication::read(section, files, local_id.as_ref())?;
    // The certificate of a peer with a dynamic address identifies it by its DNS name.
    if let (Remote::Name(name), Some(TrustSettings::Authorities { .. })) =
        (remote, authentication.keys().map(|keys| &keys.trust_settings))
    {
        remote_id.get_or_insert(Identity::Name(name.trim_end_matches('.').into()));
    }
    Ok(IkeKeying {
        authentication,
        grouping: section.parse_optional("child_sas", values::parse_grouping)?.unwrap_or_default(),
        dpd: DpdConfig {
            delay: section.parse_optional("dpd_delay", values::parse_lifetime)?.unwrap_or(DpdConfig::default().delay),
            timeout: section
                .parse_optional("dpd_timeout", values::parse_lifetime)?
                .unwrap_or(DpdConfig::default().timeout),
        },
        ike,
        esp,
        local_id,
        remote_id,
        rekey_after: section.parse_optional("rekey_after", values::parse_lifetime)?.unwrap_or(DEFAULT_REKEY_AFTER),
        rekey_after_bytes: section
            .get("rekey_after_bytes")
            .map(|field| field.parse_scalar(values::parse_byte_limit))
            .transpose()?,
        ike_rekey_after: section
            .parse_optional("ike_rekey_after", values::parse_lifetime)?
            .unwrap_or(DEFAULT_IKE_REKEY_AFTER),
    })
}

fn read_manual(
    section: &Section<'_>,
    keys: Field<'_>,
    remote: &Remote,
    legacy: bool,
) -> Result<ManualKeys, ConfigError> {
    section.forbid(IKE_KEYS, "a tunnel with manual keys does not use IKE; remove this line or [tunnel.manual]")?;
    if *remote == Remote::Any {
        return Err(section
            .get_required("remote")?
            .make_error("manual keys need to know where the peer is; write its address"));
    }
    const FIX: &str = "manual keys take exactly one CBC suite, as in esp = [\"aes256-sha256\"]";
    let field = section.get("esp").ok_or_else(|| keys.make_error(FIX))?;
    match &parse_proposals(field, legacy, EspProposal::legacy_keyword)?[..] {
        [only] if only.is_bare_suite() && only.suites()[0].cipher().mode == sprat_crypto::Mode::Cbc => {
            ManualKeys::read(keys, only.suites()[0])
        }
        [only] if only.is_bare_suite() => {
            Err(field.make_error(format!("a fixed key risks a repeated nonce (RFC 8221); {FIX}")))
        }
        _ => Err(field.make_error(FIX)),
    }
}

fn parse_proposals<P: FromStr<Err: Display>>(
    field: Field<'_>,
    legacy: bool,
    legacy_keyword: fn(&P) -> Option<&'static str>,
) -> Result<Vec<P>, ConfigError> {
    field.parse_list(MAX_PROPOSALS, |text| {
        let proposal = text.parse::<P>().map_err(|error| error.to_string())?;
        match legacy_keyword(&proposal) {
            Some(word) if !legacy => {
                Err(format!("{word} is weak; if the peer has nothing better, add legacy = true to this tunnel"))
            }
            _ => Ok(proposal),
        }
    })
}
