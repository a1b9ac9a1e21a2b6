//! The Security Policy Database (RFC 4301 section 4.4.1), which maps a remote address to tunnels by longest prefix
//! match. The same lookup applies to inbound and outbound packets.

use std::net::IpAddr;

use ipnet::IpNet;
use prefix_trie::joint::JointPrefixMap;

/// The SPD of one TUN interface.
pub struct Spd {
    /// A prefix with no tunnels is a bypass inside a shorter prefix.
    tunnels_by_prefix: JointPrefixMap<IpNet, Vec<usize>>,
    bypass_prefixes: Vec<IpNet>,
}

impl Spd {
    /// Builds the SPD from each tunnel's ID, local subnets and remote subnets, in descending order of preference.
    pub fn new<'a>(tunnels: impl Iterator<Item = (usize, &'a [IpNet], &'a [IpNet])> + Clone) -> Self {
        let mut tunnels_by_prefix = JointPrefixMap::<IpNet, Vec<usize>>::new();
        for (tunnel, _, remote) in tunnels.clone() {
            for subnet in remote {
                tunnels_by_prefix.entry(*subnet).or_default().push(tunnel);
            }
        }
        // A branch that tunnels all of 10.0.0.0/8 to its hub must still reach its local 10.1.0.0/24 directly.
        let mut bypass_prefixes = Vec::new();
        for (tunnel, local, _) in tunnels {
            let is_inside_own_remote = |subnet: &&IpNet| {
                tunnels_by_prefix
                    .get_lpm(subnet)
                    .is_some_and(|(enclosing, ids)| enclosing != **subnet && ids.contains(&tunnel))
            };
            bypass_prefixes.extend(local.iter().filter(is_inside_own_remote));
        }
        for prefix in &bypass_prefixes {
            tunnels_by_prefix.insert(*prefix, Vec::new());
        }
        Self { tunnels_by_prefix, bypass_prefixes }
    }

    /// Returns the tunnels of the longest prefix that contains `remote`, most preferred first. There are several only
    /// if they list the identical subnet.
    pub fn lookup_tunnels(&self, remote: IpAddr) -> &[usize] {
        self.lookup_tunnels_for_subnet(remote.into())
    }

    /// As [`lookup_tunnels`](Self::lookup_tunnels), for the longest prefix that contains the whole subnet `remote`.
    pub fn lookup_tunnels_for_subnet(&self, remote: IpNet) -> &[usize] {
        self.tunnels_by_prefix.get_lpm(&remote).map_or(&[], |(_, ids)| ids)
    }

    /// The local subnets inside a remote subnet of the same tunnel, which must not be routed into the tunnel.
    pub fn bypass_prefixes(&self) -> &[IpNet] {
        &self.bypass_prefixes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_spd(tunnels: &[[&str; 2]]) -> Spd {
        let subnets = |list: &str| list.split(' ').map(|subnet| subnet.parse().unwrap()).collect::<Vec<IpNet>>();
        let tunnels: Vec<_> = tunnels.iter().map(|sides| sides.map(subnets)).collect();
        Spd::new(tunnels.iter().enumerate().map(|(index, [local, remote])| (index, &local[..], &remote[..])))
    }

    #[test]
    fn lookup_returns_tunnels_of_longest_prefix() {
        let spd = build_spd(&[
            ["10.1.0.0/24 fd01::/64", "0.0.0.0/0 fd02::/64"],
            ["10.1.0.0/24", "10.2.0.0/16"],
            ["10.1.0.0/24", "10.2.3.0/24"],
            ["10.1.0.0/24", "10.2.3.0/24"],
        ]);
        let expected: [(&str, &[usize]); 6] = [
            ("192.0.2.9", &[0]),
            ("10.2.9.9", &[1]),
            ("10.2.3.9", &[2, 3]),
            ("10.1.0.9", &[]),
            ("fd02::9", &[0]),
            ("fd03::9", &[]),
        ];
        for (address, tunnels) in expected {
            assert_eq!(spd.lookup_tunnels(address.parse().unwrap()), tunnels, "{address}");
        }
    }

    #[test]
    fn local_subnet_inside_another_tunnels_remote_subnet_is_not_bypassed() {
        let spd = build_spd(&[["10.3.0.0/25", "10.2.0.0/24"], ["10.2.0.0/24", "10.3.0.0/24"]]);
        assert_eq!((spd.lookup_tunnels([10, 3, 0, 1].into()), spd.bypass_prefixes()), (&[1][..], &[][..]));
    }
}
