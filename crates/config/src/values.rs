//! Parsers for single values. Each error states the problem and the expected form.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use sprat_ike::{Encapsulation, Grouping};
use toml::value::{Datetime, Offset};

/// The valid range of lifetimes and other durations.
pub const LIFETIMES: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(30 * 24);
/// The minimum of `rekey_after_bytes`. A single GSO packet could exhaust a smaller limit.
pub const MIN_REKEY_BYTES: u64 = 64 << 10;

/// The `remote` setting: the peer's outer address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remote {
    /// A fixed address.
    Address(IpAddr),
    /// A DNS name, in lowercase.
    Name(String),
    /// The peer initiates, from any address.
    Any,
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name) => name.fmt(f),
            Self::Any => f.write_str("any"),
        }
    }
}

/// Parses an address, a DNS name or `any`.
pub fn parse_remote(text: &str) -> Result<Remote, String> {
    let name = text.to_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let labels = || name.trim_suffix('.').split('.');
    // A name that ends in a number is a mistyped address.
    let is_name =
        labels().all(is_label) && labels().next_back().is_some_and(|last| last.starts_with(char::is_alphabetic));
    match name.as_str() {
        "any" => Ok(Remote::Any),
        _ if is_name => Ok(Remote::Name(name)),
        _ if text.parse::<IpAddr>().is_ok() => parse_address(text).map(Remote::Address),
        _ => {
            Err(format!("{text:?} is neither an address nor a DNS name; write one with no port or prefix, or \"any\""))
        }
    }
}

pub fn parse_address(text: &str) -> Result<IpAddr, String> {
    match text.parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(address) if !address.is_unspecified() && !address.is_multicast() => Ok(address),
        _ => Err(format!("{text:?} is not one host's address; write one such as \"192.0.2.1\"")),
    }
}

/// Parses a prefix, which must have no host bits set.
pub fn parse_subnet(text: &str) -> Result<IpNet, String> {
    match parse_address_with_prefix(text) {
        Some(subnet) if subnet == subnet.trunc() => Ok(subnet),
        Some(subnet) => {
            let (network, host) = (subnet.trunc(), IpNet::from(subnet.addr()));
            Err(format!("{subnet} has host bits set; write \"{network}\" for the network or \"{host}\" for the host"))
        }
        None => Err(format!("{text:?} is not a subnet; write an address and a prefix length, such as \"10.1.0.0/24\"")),
    }
}

pub fn parse_host_address(text: &str) -> Result<IpNet, String> {
    match parse_address_with_prefix(text) {
        Some(wider) if wider.prefix_len() < wider.max_prefix_len() => Err(format!(
            "{wider} is more than one address; write \"{}\", or give the tunnel its own `interface`",
            IpNet::from(wider.addr())
        )),
        _ => parse_interface_address(text),
    }
}

/// Parses an address, with an optional prefix length for its link.
pub fn parse_interface_address(text: &str) -> Result<IpNet, String> {
    let Some(on_link) = parse_address_with_prefix(text) else { return parse_address(text).map(IpNet::from) };
    match on_link {
        IpNet::V4(net) if net.prefix_len() < 31 && [net.network(), net.broadcast()].contains(&net.addr()) => {
            Err(format!("{net} is not a host's address in its subnet; write this end's, such as \"169.254.10.2/30\""))
        }
        _ if on_link.prefix_len() == 0 => {
            Err(format!("{on_link} would put every address on the link; use a longer prefix"))
        }
        _ if parse_address(&on_link.addr().to_string())? == on_link.addr() => Ok(on_link),
        _ => Err(format!("{on_link} is an IPv4 address in IPv6 form; write it as IPv4")),
    }
}

/// Validates a tunnel name.
pub fn parse_tunnel_name(text: &str) -> Result<String, &'static str> {
    let is_valid = (1..=64).contains(&text.chars().count()) && !text.contains(char::is_control);
    is_valid.then(|| text.into()).ok_or("use 1 to 64 characters, with no control characters")
}

pub fn parse_interface_name(text: &str) -> Result<String, String> {
    let is_valid = (1..=15).contains(&text.len())
        && !text.starts_with('.')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_valid
        .then(|| text.into())
        .ok_or(format!("{text:?} cannot name an interface; use 1 to 15 letters, digits, '-' or '_'"))
}

pub fn parse_path(directory: &Path, text: &str) -> Result<PathBuf, String> {
    let is_valid = !text.is_empty() && !text.contains(char::is_control);
    is_valid.then(|| directory.join(text)).ok_or(format!("{text:?} is not a path; write one, or remove the line"))
}

pub fn parse_lifetime(text: &str) -> Result<Duration, String> {
    // humantime parses "M" as months, but in uppercase input it means minutes.
    let duration = humantime::parse_duration(&text.to_lowercase()).ok();
    let make_error =
        || format!("{text:?} is not a time from \"1s\" to \"30d\"; write one such as \"90s\", \"30m\" or \"8h\"");
    duration.filter(|duration| LIFETIMES.contains(duration)).ok_or_else(make_error)
}

pub fn parse_byte_limit(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text)
        .ok()
        .filter(|&bytes| bytes >= MIN_REKEY_BYTES)
        .ok_or(format!("{text:.64?} is not a size of \"64KiB\" or more; write one such as \"500MB\" or \"4GiB\""))
}

/// Parses a date and time. The UTC offset is required, so that the value means the same on every host.
pub fn parse_timestamp(text: &str) -> Result<SystemTime, String> {
    let parse = || {
        let Datetime { date, time, offset } = text.parse().ok()?;
        let (date, time) = (date?, time?);
        let as_utc = format!("{date}T{:02}:{:02}:{:02}Z", time.hour, time.minute, time.second.unwrap_or(0));
        let as_utc = humantime::parse_rfc3339(&as_utc).ok()?;
        let minutes_east = if let Offset::Custom { minutes } = offset? { minutes } else { 0 };
        let shift = Duration::from_secs(60 * u64::from(minutes_east.unsigned_abs()));
        let timestamp = if minutes_east < 0 { as_utc + shift } else { as_utc - shift };
        // Only times from 1970 to 9999 can be formatted again.
        (timestamp.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs() < YEAR_10000).then_some(timestamp)
    };
    const YEAR_10000: u64 = 253_402_300_800;
    parse().ok_or(format!(
        "{text:.64?} is not a date with a time and a zone; write one such as \"2030-06-30T18:00:00Z\" or \"2030-06-30T18:00:00+02:00\""
    ))
}

pub fn parse_encapsulation(text: &str) -> Result<Encapsulation, String> {
    match text.to_lowercase().as_str() {
        "udp" => Ok(Encapsulation::Udp),
        "raw" => Ok(Encapsulation::Raw),
        _ => Err(format!("there is no encapsulation {text:?}; use \"udp\" or \"raw\"")),
    }
}

pub const GROUPINGS: [(&str, Grouping); 3] =
    [("auto", Grouping::Auto), ("single", Grouping::Single), ("per_pair", Grouping::PerPair)];

pub fn parse_grouping(text: &str) -> Result<Grouping, String> {
    let found = GROUPINGS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text.replace(['-', ' '], "_")));
    found
        .map(|(_, grouping)| *grouping)
        .ok_or(format!("there is no choice {text:?}; use \"auto\", \"single\" or \"per_pair\""))
}

/// Uses the standard library's address parser, which rejects leading zeros. Some programs read those as octal.
fn parse_address_with_prefix(text: &str) -> Option<IpNet> {
    let (address, prefix) = text.split_once('/')?;
    IpNet::new(address.trim().parse().ok()?, prefix.trim().parse().ok()?).ok()
}
