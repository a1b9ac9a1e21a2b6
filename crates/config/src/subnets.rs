//! A tunnel's subnets and inner addresses.

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use sprat_ike::MAX_SELECTORS;
use sprat_text::toml_reader::{ConfigError, Section};

use super::values;

pub struct Subnets {
    pub local: Vec<IpNet>,
    pub remote: Vec<IpNet>,
    pub tunnel_addresses: Vec<IpNet>,
}

const MAX_ADDRESSES: usize = 16;
const SUBNET_KEYS: [&str; 2] = ["local_subnets", "remote_subnets"];

impl Subnets {
    pub fn read(section: &Section<'_>, is_route_based: bool) -> Result<Self, ConfigError> {
        let address = if is_route_based { values::parse_interface_address } else { values::parse_host_address };
        let tunnel_addresses = section.parse_list("tunnel_address", MAX_ADDRESSES, address)?;
        if !is_route_based {
            for side in SUBNET_KEYS {
                section.get_required(side)?;
            }
        }
        let [local, remote] = SUBNET_KEYS.map(|side| section.parse_list(side, MAX_SELECTORS, values::parse_subnet));
        let (local, remote) = (local?, remote?);
        let (mut local, remote) = (default_to_all(&local, &remote), default_to_all(&remote, &local));
        for address in tunnel_addresses.iter().map(IpNet::addr) {
            let field = section.get_required("tunnel_address")?;
            if tunnel_addresses.iter().filter(|other| other.addr() == address).count() > 1 {
                return Err(field.make_error(format!("{address} is listed twice; remove one")));
            }
            if !remote.iter().any(|subnet| subnet.addr().is_ipv4() == address.is_ipv4()) {
                return Err(field.make_error(format!(
                    "no remote subnet has the same IP version as {address}; add one, or remove it"
                )));
            }
            if !local.iter().any(|subnet| subnet.contains(&address)) {
                local.push(address.into());
            }
        }
        let subnets = Self { local, remote, tunnel_addresses };
        subnets.check(section, is_route_based)?;
        Ok(subnets)
    }

    fn check(&self, section: &Section<'_>, is_route_based: bool) -> Result<(), ConfigError> {
        let reject = |side: usize, message: String| Err(section.get_required(SUBNET_KEYS[side])?.make_error(message));
        if self.local.len() > MAX_SELECTORS {
            return reject(0, "the list is full and does not hold tunnel_address; remove an entry".into());
        }
        if let Some(shared) = self.remote.iter().find(|subnet| !is_route_based && self.local.contains(subnet)) {
            let fix = "give each site its own subnets, or give the tunnel an `interface` and route to it";
            return reject(1, format!("{shared} is in local_subnets too; {fix}"));
        }
        for (side, subnets, other_subnets) in [(0, &self.local, &self.remote), (1, &self.remote, &self.local)] {
            if let Some(unpaired) = subnets.iter().find(|subnet| !has_version_of(subnet, other_subnets)) {
                let cause = format!("the other side has no subnet of the same IP version as {unpaired}");
                return reject(side, format!("{cause}; add one, or remove it"));
            }
            if let Some((_, repeated)) =
                subnets.iter().enumerate().find(|(index, subnet)| subnets[..*index].contains(subnet))
            {
                return reject(side, format!("{repeated} is listed twice; remove one"));
            }
        }
        Ok(())
    }
}

/// An omitted side defaults to all addresses of the IP versions that the other side has.
fn default_to_all(listed: &[IpNet], other_side: &[IpNet]) -> Vec<IpNet> {
    let everything = [Ipv4Net::default().into(), Ipv6Net::default().into()].into_iter();
    match listed {
        [] => everything.filter(|all| other_side.is_empty() || has_version_of(all, other_side)).collect(),
        _ => listed.into(),
    }
}

fn has_version_of(subnet: &IpNet, others: &[IpNet]) -> bool {
    others.iter().any(|other| other.addr().is_ipv4() == subnet.addr().is_ipv4())
}
