//! Builds a rule: a sequence of matches, followed by statements.

use nix::libc;

use super::numbers::*;
use crate::raw::AttributeWriter;

/// The encoded expressions of one rule. Each method appends a match or a statement.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule(pub(super) AttributeWriter);

/// A packet field or an item of metadata that a rule can match.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    /// The metadata with this `NFT_META_*` key.
    Meta(i32),
    /// The conntrack data with this `NFT_CT_*` key. Using it enables connection tracking for the whole namespace.
    Connection(i32),
    /// An offset and a length in the IP header.
    Network(u32, u32),
    /// An offset and a length in the transport header.
    Transport(u32, u32),
    /// The mark of the local socket that would receive the packet.
    SocketMark,
}

const REGISTER: u32 = libc::NFT_REG32_00 as u32;

impl Field {
    /// The packet's firewall mark.
    pub const MARK: Self = Self::Meta(libc::NFT_META_MARK);
    /// The name of the input interface.
    pub const INPUT_INTERFACE: Self = Self::Meta(libc::NFT_META_IIFNAME);
    /// The name of the output interface.
    pub const OUTPUT_INTERFACE: Self = Self::Meta(libc::NFT_META_OIFNAME);
    /// The conntrack mark.
    pub const CONNECTION_MARK: Self = Self::Connection(libc::NFT_CT_MARK);
    /// The TCP or UDP source port.
    pub const SOURCE_PORT: Self = Self::Transport(0, 2);
    /// The TCP or UDP destination port.
    pub const DESTINATION_PORT: Self = Self::Transport(2, 2);

    /// The source address of an IPv4 or IPv6 header.
    pub fn source(is_ipv4: bool) -> Self {
        if is_ipv4 { Self::Network(12, 4) } else { Self::Network(8, 16) }
    }

    /// The destination address of an IPv4 or IPv6 header.
    pub fn destination(is_ipv4: bool) -> Self {
        if is_ipv4 { Self::Network(16, 4) } else { Self::Network(24, 16) }
    }
}

impl Rule {
    /// Creates a rule that matches every packet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Matches IPv4 packets if `is_ipv4`, and otherwise IPv6 packets.
    pub fn match_ip_version(self, is_ipv4: bool) -> Self {
        self.match_equal(Field::Meta(libc::NFT_META_NFPROTO), &[super::get_family(is_ipv4)])
    }

    /// Matches the transport protocol with this `IPPROTO_*` number.
    pub fn match_protocol(self, protocol: i32) -> Self {
        self.match_equal(Field::Meta(libc::NFT_META_L4PROTO), &[protocol as u8])
    }

    /// Matches packets whose conntrack state is `new`.
    pub fn match_new_connection(self) -> Self {
        self.match_any_bits(Field::Connection(libc::NFT_CT_STATE), &ct::STATE_NEW.to_ne_bytes())
    }

    /// Matches if `field` equals `value`.
    pub fn match_equal(self, field: Field, value: &[u8]) -> Self {
        self.load_field(field, REGISTER).push_comparison(libc::NFT_CMP_EQ, value)
    }

    /// Matches if `field` differs from `value`.
    pub fn match_not_equal(self, field: Field, value: &[u8]) -> Self {
        self.load_field(field, REGISTER).push_comparison(libc::NFT_CMP_NEQ, value)
    }

    /// Matches if `field` is in the range `first..=last`, compared in network byte order.
    pub fn match_range(self, field: Field, first: &[u8], last: &[u8]) -> Self {
        self.load_field(field, REGISTER)
            .push_comparison(libc::NFT_CMP_GTE, first)
            .push_comparison(libc::NFT_CMP_LTE, last)
    }

    /// Matches if any of `bits` is set in `field`.
    pub fn match_any_bits(self, field: Field, bits: &[u8]) -> Self {
        self.load_field(field, REGISTER).push_mask(bits).push_comparison(libc::NFT_CMP_NEQ, &vec![0; bits.len()])
    }

    /// Matches if `field & mask` equals `value`.
    pub fn match_masked(self, field: Field, mask: &[u8], value: &[u8]) -> Self {
        self.load_field(field, REGISTER).push_mask(mask).push_comparison(libc::NFT_CMP_EQ, value)
    }

    /// Matches if `set` contains the concatenation of the fields in `key`.
    pub fn match_in_set(self, key: &[Field], set: &str) -> Self {
        self.push_lookup(key, set, 0)
    }

    /// Matches if `set` does not contain the concatenation of the fields in `key`.
    pub fn match_not_in_set(self, key: &[Field], set: &str) -> Self {
        self.push_lookup(key, set, libc::NFT_LOOKUP_F_INV)
    }

    /// Adds `key` to `set`, or restarts the timeout of the existing element.
    pub fn update_set(self, key: &[Field], set: &str) -> Self {
        let update = AttributeWriter::new()
            .with_string(dynset::SET, set)
            .with_u32(dynset::OPERATION, libc::NFT_DYNSET_OP_UPDATE as u32);
        self.load_key(key).push_expression("dynset", update.with_u32(dynset::FROM, REGISTER))
    }

    /// Sets the packet's firewall mark.
    pub fn set_mark(self, mark: u32) -> Self {
        let store =
            AttributeWriter::new().with_u32(meta::KEY, libc::NFT_META_MARK as u32).with_u32(meta::FROM, REGISTER);
        self.push_immediate(REGISTER, encode_value(&mark.to_ne_bytes())).push_expression("meta", store)
    }

    /// Sets the conntrack mark of the packet's connection.
    pub fn set_connection_mark(self, mark: u32) -> Self {
        let store = AttributeWriter::new().with_u32(ct::KEY, libc::NFT_CT_MARK as u32).with_u32(ct::FROM, REGISTER);
        self.push_immediate(REGISTER, encode_value(&mark.to_ne_bytes())).push_expression("ct", store)
    }

    /// Counts the packets that reach this point of the rule.
    pub fn count_packets(self) -> Self {
        self.push_expression("counter", AttributeWriter::new())
    }

    /// Accepts the packet in this base chain. Other tables still evaluate it.
    pub fn accept(self) -> Self {
        self.push_verdict(libc::NF_ACCEPT, AttributeWriter::new())
    }

    /// Drops the packet.
    pub fn drop_packet(self) -> Self {
        self.push_verdict(libc::NF_DROP, AttributeWriter::new())
    }

    /// Continues in `chain`, and does not return.
    pub fn go_to(self, chain: &str) -> Self {
        self.push_verdict(libc::NFT_GOTO, AttributeWriter::new().with_string(data::VERDICT_CHAIN, chain))
    }

    fn push_verdict(self, code: i32, rest: AttributeWriter) -> Self {
        let verdict =
            AttributeWriter::new().with_nested(data::VERDICT, &rest.with_u32(data::VERDICT_CODE, code as u32));
        self.push_immediate(libc::NFT_REG_VERDICT as u32, verdict)
    }

    fn push_immediate(self, register: u32, data: AttributeWriter) -> Self {
        self.push_expression(
            "immediate",
            AttributeWriter::new().with_u32(immediate::TO, register).with_nested(immediate::DATA, &data),
        )
    }

    fn push_lookup(self, key: &[Field], set: &str, flags: i32) -> Self {
        let lookup = AttributeWriter::new().with_string(lookup::SET, set).with_u32(lookup::FROM, REGISTER);
        self.load_key(key).push_expression("lookup", lookup.with_u32(lookup::FLAGS, flags as u32))
    }

    fn load_key(mut self, key: &[Field]) -> Self {
        let mut register = REGISTER;
        for &field in key {
            self = self.load_field(field, register);
            register += if let Field::Network(_, len) = field { len.div_ceil(4) } else { 1 };
        }
        self
    }

    fn load_field(self, field: Field, register: u32) -> Self {
        let new = AttributeWriter::new;
        let payload = |base: i32, offset, len| {
            let location = new().with_u32(payload::BASE, base as u32).with_u32(payload::OFFSET, offset);
            ("payload", location.with_u32(payload::LEN, len).with_u32(payload::TO, register))
        };
        let (name, data) = match field {
            Field::Meta(key) => ("meta", new().with_u32(meta::KEY, key as u32).with_u32(meta::TO, register)),
            Field::Connection(key) => ("ct", new().with_u32(ct::KEY, key as u32).with_u32(ct::TO, register)),
            Field::Network(offset, len) => payload(libc::NFT_PAYLOAD_NETWORK_HEADER, offset, len),
            Field::Transport(offset, len) => payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, offset, len),
            Field::SocketMark => {
                ("socket", new().with_u32(socket::KEY, socket::KEY_MARK).with_u32(socket::TO, register))
            }
        };
        self.push_expression(name, data)
    }

    fn push_mask(self, mask: &[u8]) -> Self {
        let registers = AttributeWriter::new().with_u32(bitwise::FROM, REGISTER).with_u32(bitwise::TO, REGISTER);
        let and = registers.with_u32(bitwise::LEN, mask.len() as u32).with_nested(bitwise::MASK, &encode_value(mask));
        self.push_expression("bitwise", and.with_nested(bitwise::XOR, &encode_value(&vec![0; mask.len()])))
    }

    fn push_comparison(self, operation: i32, operand: &[u8]) -> Self {
        let comparison =
            AttributeWriter::new().with_u32(cmp::FROM, REGISTER).with_u32(cmp::OPERATION, operation as u32);
        self.push_expression("cmp", comparison.with_nested(cmp::DATA, &encode_value(operand)))
    }

    fn push_expression(self, name: &str, data: AttributeWriter) -> Self {
        let expression =
            AttributeWriter::new().with_string(rule::EXPRESSION_NAME, name).with_nested(rule::EXPRESSION_DATA, &data);
        Self(self.0.with_nested(LIST_ITEM, &expression))
    }
}

pub(super) fn encode_value(bytes: &[u8]) -> AttributeWriter {
    AttributeWriter::new().with_bytes(data::VALUE, bytes)
}
