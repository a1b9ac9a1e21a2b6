//! Evaluates one rule for a hypothetical packet. Nothing is sent.

use std::net::IpAddr;

use nix::libc;
use nix::net::if_::if_nametoindex;

use super::numbers::*;
use super::set_contents::SetContents;
use super::{encode_interface_name, get_family, to_octets};
use crate::raw::AttributeReader;

/// A hypothetical packet, for which [`Firewall`](super::Firewall) predicts a verdict.
#[derive(Clone, Copy, Debug)]
pub struct Probe<'a> {
    /// The name of the input interface. Empty for a locally generated packet.
    pub input_interface: &'a str,
    /// The name of the output interface. Empty for a packet that is addressed to the host.
    pub output_interface: &'a str,
    /// The source address.
    pub source: IpAddr,
    /// The destination address.
    pub destination: IpAddr,
    /// The IP protocol number.
    pub protocol: u8,
    /// The source port and the destination port.
    pub ports: [u16; 2],
    /// The firewall mark.
    pub mark: u32,
    /// True for a reply in an established connection, and false for the first packet of a new one.
    pub is_reply: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Next,
    /// The rule has a match that cannot be evaluated, and might accept the packet.
    Unknown,
    Return,
    Jump(String),
    GoTo(String),
    Accept,
    Drop,
    Translate,
}

/// The verdict register of 16 bytes, followed by sixteen 32-bit data registers.
struct Registers([u8; 80]);

const TCP_SYN: u8 = 0x02;
const TCP_ACK: u8 = 0x10;

impl Probe<'_> {
    pub(super) fn evaluate_rule<'s>(
        &self,
        expressions: AttributeReader<'_>,
        sets: impl Fn(&str) -> Option<&'s SetContents>,
    ) -> Step {
        let mut registers = Registers([0; 80]);
        let (mut is_known, mut is_loaded) = (true, true);
        for (_, expression) in expressions.iter() {
            let (name, data) = (expression.get_string(rule::EXPRESSION_NAME), expression.get(rule::EXPRESSION_DATA));
            let value = |kind| data.get(kind).get(data::VALUE).0;
            let (mut is_match, mut step) = (Some(true), Step::Next);
            match name {
                // These statements only modify or record the packet.
                "counter" | "log" | "notrack" | "objref" | "flow_offload" | "dynset" => {}
                "meta" | "ct" | "payload" if data.get_u32(meta::TO).is_none() => {}
                "meta" | "ct" | "payload" => is_loaded = registers.store(data, meta::TO, self.load_field(name, data)),
                "immediate" if data.get_u32(immediate::TO) == Some(0) => {
                    step = parse_verdict(data.get(immediate::DATA))
                }
                "immediate" => is_loaded = registers.store(data, immediate::TO, Some(value(immediate::DATA).into())),
                "bitwise" => {
                    let parts = value(bitwise::MASK).iter().zip(value(bitwise::XOR));
                    let bytes = parts
                        .zip(registers.read_from(data, bitwise::FROM))
                        .map(|((mask, xor), byte)| byte & mask ^ xor);
                    let bytes = Some(bytes.collect::<Vec<_>>()).filter(|bytes| !bytes.is_empty());
                    is_loaded &= registers.store(data, bitwise::TO, bytes);
                }
                "cmp" | "range" | "lookup" if !is_loaded => is_match = None,
                "cmp" => {
                    let order =
                        registers.read_from(data, cmp::FROM).iter().take(value(cmp::DATA).len()).cmp(value(cmp::DATA));
                    let by_operation =
                        [order.is_eq(), order.is_ne(), order.is_lt(), order.is_le(), order.is_gt(), order.is_ge()];
                    is_match = data
                        .get_u32(cmp::OPERATION)
                        .and_then(|operation| by_operation.get(operation as usize))
                        .copied();
                }
                "range" => {
                    let found = registers.read_from(data, range::FROM).get(..value(range::FIRST).len());
                    let is_inside = found.map(|found| (value(range::FIRST)..=value(range::LAST)).contains(&found));
                    is_match = is_inside.map(|is_inside| is_inside == (data.get_u32(range::OPERATION) == Some(0)));
                }
                "lookup" => {
                    let found = sets(data.get_string(lookup::SET))
                        .and_then(|set| set.find(registers.read_from(data, lookup::FROM)));
                    is_match = found.map(|found| found.is_some() == (data.get_u32(lookup::FLAGS).unwrap_or(0) == 0));
                    if let (Some(Some(element)), Some(0)) = (found, data.get_u32(lookup::TO)) {
                        step = parse_verdict(element.get(element::DATA));
                    }
                }
                "reject" => step = Step::Drop,
                "masq" | "nat" | "redir" => step = Step::Translate,
                "match" => is_match = self.evaluate_xt_match(data),
                "target" => {
                    step = match data.get_string(compat::NAME) {
                        "REJECT" => Step::Drop,
                        "MASQUERADE" | "SNAT" | "DNAT" | "REDIRECT" | "NETMAP" => Step::Translate,
                        _ => Step::Next,
                    }
                }
                _ => (is_match, is_loaded) = (None, false),
            }
            is_known &= is_match.is_some();
            match step {
                _ if is_match == Some(false) => return Step::Next,
                Step::Next => {}
                step if is_known => return step,
                Step::Drop | Step::Translate => return Step::Next,
                _ => return Step::Unknown,
            }
        }
        Step::Next
    }

    fn load_field(&self, name: &str, data: AttributeReader<'_>) -> Option<Vec<u8>> {
        let encode_u32 = |value: u32| value.to_ne_bytes().to_vec();
        if name == "payload" {
            let header = match data.get_u32(payload::BASE)? as i32 {
                libc::NFT_PAYLOAD_NETWORK_HEADER => self.build_network_header(),
                libc::NFT_PAYLOAD_TRANSPORT_HEADER => self.build_transport_header(),
                _ => return None,
            };
            let (offset, len) = (data.get_u32(payload::OFFSET)? as usize, data.get_u32(payload::LEN)? as usize);
            return Some(header.get(offset..)?.get(..len)?.into());
        }
        let ethertype = if self.source.is_ipv4() { libc::ETH_P_IP } else { libc::ETH_P_IPV6 };
        Some(match (name, data.get_u32(meta::KEY)? as i32) {
            ("meta", libc::NFT_META_PROTOCOL) => (ethertype as u16).to_be_bytes().into(),
            ("meta", libc::NFT_META_NFPROTO) => vec![get_family(self.source.is_ipv4())],
            ("meta", libc::NFT_META_L4PROTO) => vec![self.protocol],
            ("meta", libc::NFT_META_MARK) => encode_u32(self.mark),
            ("meta", libc::NFT_META_IIFNAME) => encode_interface_name(self.input_interface).into(),
            ("meta", libc::NFT_META_OIFNAME) => encode_interface_name(self.output_interface).into(),
            ("meta", libc::NFT_META_IIF) => encode_u32(if_nametoindex(self.input_interface).unwrap_or(0)),
            ("meta", libc::NFT_META_OIF) => encode_u32(if_nametoindex(self.output_interface).unwrap_or(0)),
            ("ct", libc::NFT_CT_STATE) => encode_u32(self.get_conntrack_state()),
            ("ct", libc::NFT_CT_DIRECTION) => vec![self.is_reply.into()],
            // Rules test the conntrack status for its NAT bits, which are clear.
            ("ct", libc::NFT_CT_MARK | libc::NFT_CT_STATUS) => encode_u32(0),
            _ => return None,
        })
    }

    /// Evaluates the iptables matches that firewalls commonly use, whose `info` attribute is an `xt_*` struct. Returns
    /// `None` for any other match.
    fn evaluate_xt_match(&self, data: AttributeReader<'_>) -> Option<bool> {
        let info = data.get(compat::INFO).0;
        let read_u16 = |offset: usize| Some(u16::from_ne_bytes(*info.get(offset..)?.first_chunk()?));
        let has_port = |offset, side: usize, inverted: u8| {
            Some((read_u16(offset)?..=read_u16(offset + 2)?).contains(&self.ports[side]) != (inverted >> side & 1 == 1))
        };
        let has_ports = |inverted: u8| Some(has_port(0, 0, inverted)? && has_port(4, 1, inverted)?);
        match (data.get_string(compat::NAME), data.get_u32(compat::REVISION)?) {
            ("comment", _) => Some(true),
            // This tests the kernel's XFRM policy, which never applies to these packets, so only `--pol none` matches.
            ("policy", _) => Some(read_u16(304)? & 4 != 0),
            ("udp", _) => has_ports(*info.get(8)?),
            ("tcp", _) => {
                let &[_, mask, flags, inverted] = info.get(8..)?.first_chunk()?;
                Some(has_ports(inverted)? && (self.get_tcp_flags() & mask == flags) != (inverted & 4 != 0))
            }
            ("multiport", 1) => {
                let (sides, count) = ([&self.ports[..1], &self.ports[1..], &self.ports], usize::from(*info.get(1)?));
                let is_listed = |port: &u16| {
                    (0..count).any(|offset| {
                        let last = offset + usize::from(info.get(32 + offset) == Some(&1));
                        (read_u16(2 + 2 * offset)..=read_u16(2 + 2 * last)).contains(&Some(*port))
                    })
                };
                Some(sides.get(usize::from(info[0]))?.iter().any(is_listed) != (*info.get(47)? != 0))
            }
            // Supported only if the match tests nothing but the state.
            ("conntrack" | "state", 2..) if read_u16(146)? & !0x2000 == 1 => {
                Some((u32::from(read_u16(150)?) & self.get_conntrack_state() != 0) != (read_u16(148)? & 1 != 0))
            }
            ("addrtype", 1) if read_u16(0)? == 0 => {
                let kind = if self.output_interface.is_empty() { libc::RTN_LOCAL } else { libc::RTN_UNICAST };
                let flags = u32::from_ne_bytes(*info.get(4..)?.first_chunk()?);
                Some((read_u16(2)? >> kind & 1 == 1) != (flags & 2 != 0))
            }
            _ => None,
        }
    }

    fn get_conntrack_state(&self) -> u32 {
        if self.is_reply { ct::STATE_ESTABLISHED } else { ct::STATE_NEW }
    }

    fn get_tcp_flags(&self) -> u8 {
        if self.is_reply { TCP_ACK } else { TCP_SYN }
    }

    fn build_network_header(&self) -> Vec<u8> {
        let start: &[u8] = match self.source {
            IpAddr::V4(_) => &[0x45, 0, 0, 40, 0, 0, 0x40, 0, 64, self.protocol, 0, 0],
            IpAddr::V6(_) => &[0x60, 0, 0, 0, 0, 20, self.protocol, 64],
        };
        [start, &to_octets(self.source), &to_octets(self.destination)].concat()
    }

    fn build_transport_header(&self) -> Vec<u8> {
        [self.ports.map(u16::to_be_bytes).as_flattened(), &[0; 8], &[0x50, self.get_tcp_flags()], &[0; 6]].concat()
    }
}

impl Registers {
    /// Returns the bytes from the register that `attribute` names to the end of the last register.
    fn read_from(&self, data: AttributeReader<'_>, attribute: u16) -> &[u8] {
        self.0.get(Self::get_offset(data, attribute)..).unwrap_or_default()
    }

    /// Writes `value` to the register that `attribute` names. Returns false if it is `None` or does not fit.
    fn store(&mut self, data: AttributeReader<'_>, attribute: u16, value: Option<Vec<u8>>) -> bool {
        let Some(mut value) = value else { return false };
        value.resize(value.len().next_multiple_of(4), 0);
        let offset = Self::get_offset(data, attribute);
        let Some(destination) = self.0.get_mut(offset..offset + value.len()) else { return false };
        destination.copy_from_slice(&value);
        true
    }

    /// Register numbers 0 to 4 address the same bytes as the 32-bit registers, in units of 16 bytes.
    fn get_offset(data: AttributeReader<'_>, attribute: u16) -> usize {
        match data.get_u32(attribute).unwrap_or(0) as usize {
            register @ ..=4 => 16 * register,
            register => 4 * (register - 4),
        }
    }
}

fn parse_verdict(data: AttributeReader<'_>) -> Step {
    let verdict = data.get(data::VERDICT);
    match verdict.get_u32(data::VERDICT_CODE).map(|code| code as i32) {
        Some(libc::NF_ACCEPT) => Step::Accept,
        Some(libc::NF_DROP) => Step::Drop,
        Some(libc::NFT_RETURN) => Step::Return,
        Some(libc::NFT_JUMP) => Step::Jump(verdict.get_string(data::VERDICT_CHAIN).into()),
        Some(libc::NFT_GOTO) => Step::GoTo(verdict.get_string(data::VERDICT_CHAIN).into()),
        _ => Step::Next,
    }
}
