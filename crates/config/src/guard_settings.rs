//! A tunnel's leak protection settings.

use ipnet::IpNet;
use sprat_ike::MAX_SELECTORS;
use sprat_text::toml_reader::{ConfigError, Section};

use super::values;

/// A tunnel's `guard` and `exclude` keys.
#[derive(Clone, Debug, PartialEq)]
pub struct GuardSettings {
    /// `guard`.
    pub is_on: bool,
    /// Each lies inside a shorter remote subnet, or in the IP version that a full tunnel blocks.
    pub exclude: Vec<IpNet>,
}

/// Whether the prefix is shorter than every private range, and so covers the Internet or a large part of it.
pub fn is_default_like_prefix(prefix: &IpNet) -> bool {
    prefix.prefix_len() < if prefix.addr().is_ipv4() { 8 } else { 7 }
}

impl GuardSettings {
    pub(super) fn read(
        section: &Section<'_>,
        remote_subnets: &[IpNet],
        is_route_based: bool,
    ) -> Result<Self, ConfigError> {
        let is_on = section.get("guard").map_or(Ok(true), |field| field.get_bool())?;
        let exclude = section.parse_list("exclude", MAX_SELECTORS, |text| {
            let subnet = values::parse_subnet(text)?;
            let blocks_its_version = |remote: &IpNet| {
                !is_route_based && is_default_like_prefix(remote) && remote.addr().is_ipv4() != subnet.addr().is_ipv4()
            };
            if remote_subnets.contains(&subnet) {
                Err(format!("{subnet} is in remote_subnets too; remove it from both"))
            } else if remote_subnets.iter().any(|remote| remote.contains(&subnet) || blocks_its_version(remote)) {
                Ok(subnet)
            } else {
                Err(format!("{subnet} is not inside one of remote_subnets, so nothing is left out; remove it"))
            }
        })?;
        Ok(Self { is_on, exclude })
    }
}
