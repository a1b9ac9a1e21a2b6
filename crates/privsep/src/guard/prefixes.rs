//! Well-known address ranges, and operations on sets of prefixes.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpAdd, IpNet};
use prefix_trie::joint::{JointPrefixMap, JointPrefixSet};

/// DHCP, neighbour discovery and routing protocols use these ranges, and no router forwards them.
pub const LINK_SCOPE: [IpNet; 7] = [
    make_ipv4([0, 0, 0, 0], 32),
    make_ipv4([169, 254, 0, 0], 16),
    make_ipv4([224, 0, 0, 0], 24),
    make_ipv4([255, 255, 255, 255], 32),
    make_ipv6(0, 128),
    make_ipv6(0xfe80, 10),
    make_ipv6(0xff00, 14),
];

/// The ranges of RFC 1918, RFC 6598 and RFC 4193.
pub const PRIVATE_RANGES: [IpNet; 5] = [
    make_ipv4([10, 0, 0, 0], 8),
    make_ipv4([100, 64, 0, 0], 10),
    make_ipv4([172, 16, 0, 0], 12),
    make_ipv4([192, 168, 0, 0], 16),
    make_ipv6(0xfc00, 7),
];

const fn make_ipv4(octets: [u8; 4], prefix_len: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::from_octets(octets)), prefix_len)
}

const fn make_ipv6(first_segment: u16, prefix_len: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(first_segment, 0, 0, 0, 0, 0, 0, 0)), prefix_len)
}

/// Returns `0.0.0.0/0` or `::/0`.
pub const fn get_default_prefix(is_ipv4: bool) -> IpNet {
    if is_ipv4 { make_ipv4([0; 4], 0) } else { make_ipv6(0, 0) }
}

pub fn is_private(prefix: &IpNet) -> bool {
    PRIVATE_RANGES.iter().any(|range| range.contains(prefix))
}

/// Whether the prefix is unicast and not link-local.
pub fn is_routable(prefix: &IpNet) -> bool {
    !prefix.addr().is_multicast() && !LINK_SCOPE.iter().any(|range| range.contains(prefix))
}

/// Returns the members of `set` that contain `prefix` or lie inside it.
pub fn list_overlapping(set: &JointPrefixSet<IpNet>, prefix: &IpNet) -> impl Iterator<Item = IpNet> {
    set.cover(prefix).filter(move |member| member != prefix).chain(set.children(prefix))
}

/// Returns the addresses whose longest match in `map` satisfies `is_member`, as the sorted addresses at which a range
/// starts or ends. IPv4 comes first. A range that extends to the last address of its version has no end.
pub fn compute_range_edges<T>(map: &JointPrefixMap<IpNet, T>, is_member: impl Fn(&T) -> bool) -> Vec<IpAddr> {
    let mut candidates = BTreeSet::new();
    for (prefix, _) in map.iter() {
        candidates.insert(prefix.network());
        candidates.insert(match prefix.broadcast() {
            IpAddr::V4(last) => last.saturating_add(1).into(),
            IpAddr::V6(last) => last.saturating_add(1).into(),
        });
    }
    let (mut edges, mut is_inside) = (Vec::new(), [false; 2]);
    for address in candidates {
        let is_now_inside = map.get_lpm(&address.into()).is_some_and(|(_, value)| is_member(value));
        if std::mem::replace(&mut is_inside[usize::from(address.is_ipv6())], is_now_inside) != is_now_inside {
            edges.push(address);
        }
    }
    edges
}

/// Returns at most `max_count` prefixes that cover all of `prefixes`, by shortening the longest ones. The prefixes
/// must be of one IP version.
pub fn summarize_prefixes(mut prefixes: Vec<IpNet>, max_count: usize) -> Vec<IpNet> {
    loop {
        prefixes = IpNet::aggregate(&prefixes);
        if prefixes.len() <= max_count {
            return prefixes;
        }
        let max_len = prefixes.iter().map(IpNet::prefix_len).max();
        for prefix in prefixes.iter_mut().filter(|prefix| Some(prefix.prefix_len()) == max_len) {
            *prefix = prefix.supernet().unwrap_or(*prefix);
        }
    }
}
