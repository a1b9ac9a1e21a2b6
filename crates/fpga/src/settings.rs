//! The device settings that the user writes.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The settings that locate a device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The device's name.
    pub device: DeviceSpec,
    /// A file on hugetlbfs, which is the packet memory of a PCI card that has none of its own.
    pub memory_file: Option<PathBuf>,
}

/// A device's name, such as `pci:0000:03:00.0`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceSpec {
    /// A path if it contains a slash, and otherwise the device's name in sysfs.
    Uio(String),
    /// An address in the form that sysfs uses: `0000:03:00.0`.
    Pci(String),
    /// The directory of a simulated board.
    Sim(#[serde(with = "sprat_ipc::path")] PathBuf),
}

/// The reason why a device name is invalid.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SpecError {
    /// The prefix is unknown, or nothing follows it.
    #[error("{0:?} names no device; write uio:PATH, uio:NAME, pci:ADDRESS or sim:PATH")]
    Scheme(String),
    /// The PCI address is malformed.
    #[error("{0:?} is no PCI address; write it as `lspci -D` does, as in 0000:03:00.0")]
    PciAddress(String),
}

/// The prefix is case-insensitive, like any keyword. The path or name after it is case-sensitive.
impl FromStr for DeviceSpec {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match (scheme.trim().to_lowercase().as_str(), rest.trim()) {
            (_, "") => Err(SpecError::Scheme(text.into())),
            ("uio", device) => Ok(Self::Uio(device.into())),
            ("pci", address) => parse_pci_address(address).map(Self::Pci).ok_or(SpecError::PciAddress(address.into())),
            ("sim", directory) => Ok(Self::Sim(directory.into())),
            _ => Err(SpecError::Scheme(text.into())),
        }
    }
}

impl fmt::Display for DeviceSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uio(device) => write!(f, "uio:{device}"),
            Self::Pci(address) => write!(f, "pci:{address}"),
            Self::Sim(directory) => write!(f, "sim:{}", directory.display()),
        }
    }
}

/// Normalizes a PCI address. The domain is optional, because `lspci` omits it.
fn parse_pci_address(text: &str) -> Option<String> {
    let number = |digits, limit| u32::from_str_radix(digits, 16).ok().filter(|&number| number <= limit);
    let (rest, function) = text.split_once('.')?;
    let (rest, slot) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    let (domain, bus) = (number(domain, u32::MAX)?, number(bus, 0xff)?);
    Some(format!("{domain:04x}:{bus:02x}:{:02x}.{}", number(slot, 0x1f)?, number(function, 7)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn device_name_round_trips() {
        for text in ["uio:/dev/uio0", "uio:sprat", "pci:0000:03:00.0", "sim:/run/a:b"] {
            assert_eq!(text.parse::<DeviceSpec>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn only_scheme_is_case_insensitive() {
        assert_eq!(" SIM : /run/Board ".parse(), Ok(DeviceSpec::Sim("/run/Board".into())));
    }

    #[test]
    fn pci_address_is_normalized_to_sysfs_form() {
        assert_eq!("pci:A:1F.7".parse(), Ok(DeviceSpec::Pci("0000:0a:1f.7".into())));
    }

    #[test]
    fn malformed_device_name_is_rejected() {
        for text in ["", "/dev/uio0", "uio:", "usb:1"] {
            assert_eq!(text.parse::<DeviceSpec>(), Err(SpecError::Scheme(text.into())));
        }
        for address in ["03:00", "03:20.0", "03:00.8", "0:0:03:00.0", "../03:00.0"] {
            assert_eq!(format!("pci:{address}").parse::<DeviceSpec>(), Err(SpecError::PciAddress(address.into())));
        }
    }
}
