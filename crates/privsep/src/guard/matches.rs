//! nftables matches for the protocols that the tunnels and the uplink depend on.

use nix::libc::{IPPROTO_ESP, IPPROTO_FRAGMENT, IPPROTO_ICMP, IPPROTO_ICMPV6, IPPROTO_UDP};
use sprat_netlink::nftables::{Field, Rule};

const ICMP_TYPE: Field = Field::Transport(0, 1);
pub const TCP_FLAGS: Field = Field::Transport(13, 1);
pub const SYN: u8 = 0x02;
pub const ACK: u8 = 0x10;
const ICMP_CODE: Field = Field::Transport(1, 1);
/// `is_ipv4`, the client's port and the server's port, of DHCP (RFC 2131) and DHCPv6 (RFC 8415).
const DHCP_PORTS: [(bool, u16, u16); 2] = [(true, 68, 67), (false, 546, 547)];

pub fn match_ike_and_esp() -> [Rule; 3] {
    let match_udp =
        |port: u16| Rule::new().match_protocol(IPPROTO_UDP).match_equal(Field::DESTINATION_PORT, &port.to_be_bytes());
    [match_udp(sprat_ike::NAT_PORT), Rule::new().match_protocol(IPPROTO_ESP), match_udp(sprat_ike::PORT)]
}

/// ICMP "fragmentation needed", or ICMPv6 "packet too big".
pub fn match_too_big(is_ipv4: bool) -> Rule {
    match is_ipv4 {
        true => match_icmp_type(true, 3).match_equal(ICMP_CODE, &[4]),
        false => match_icmp_type(false, 2),
    }
}

pub fn match_echo_request(is_ipv4: bool) -> Rule {
    match_icmp_type(is_ipv4, if is_ipv4 { 8 } else { 128 })
}

pub fn match_echo_reply(is_ipv4: bool) -> Rule {
    match_icmp_type(is_ipv4, if is_ipv4 { 0 } else { 129 })
}

/// The ICMP and ICMPv6 messages that quote the packet that caused them, in that order.
pub fn match_icmp_errors() -> [Rule; 2] {
    let not_echo =
        Rule::new().match_protocol(IPPROTO_ICMP).match_not_equal(ICMP_TYPE, &[0]).match_not_equal(ICMP_TYPE, &[8]);
    [not_echo, Rule::new().match_protocol(IPPROTO_ICMPV6).match_range(ICMP_TYPE, &[0], &[127])]
}

/// The hop limit of 255 shows that the packet has crossed no router (RFC 4861, section 3.1).
pub fn match_neighbour_discovery() -> Rule {
    let icmpv6 = Rule::new().match_ip_version(false).match_protocol(IPPROTO_ICMPV6);
    icmpv6.match_range(ICMP_TYPE, &[133], &[137]).match_equal(Field::Network(7, 1), &[255])
}

/// IPv6 is filtered before reassembly. A later fragment has no port to match, and is useless without the first.
pub fn match_later_udp_fragment() -> Rule {
    let fragment = Rule::new().match_ip_version(false).match_equal(Field::Network(6, 1), &[IPPROTO_FRAGMENT as u8]);
    fragment
        .match_equal(Field::Network(40, 1), &[IPPROTO_UDP as u8])
        .match_any_bits(Field::Network(42, 2), &[0xff, 0xf8])
}

pub fn match_dhcp_requests() -> [Rule; 2] {
    DHCP_PORTS.map(|(is_ipv4, client_port, server_port)| match_udp_ports(is_ipv4, client_port, server_port))
}

pub fn match_dhcp_replies() -> [Rule; 2] {
    DHCP_PORTS.map(|(is_ipv4, client_port, server_port)| match_udp_ports(is_ipv4, server_port, client_port))
}

fn match_icmp_type(is_ipv4: bool, icmp_type: u8) -> Rule {
    Rule::new().match_protocol(if is_ipv4 { IPPROTO_ICMP } else { IPPROTO_ICMPV6 }).match_equal(ICMP_TYPE, &[icmp_type])
}

fn match_udp_ports(is_ipv4: bool, source_port: u16, destination_port: u16) -> Rule {
    let udp = Rule::new().match_ip_version(is_ipv4).match_protocol(IPPROTO_UDP);
    udp.match_equal(Field::SOURCE_PORT, &source_port.to_be_bytes())
        .match_equal(Field::DESTINATION_PORT, &destination_port.to_be_bytes())
}
