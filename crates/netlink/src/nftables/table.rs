//! Encodes a whole table, and replaces the installed one atomically.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use nix::libc;

use super::numbers::*;
use super::rule::{Rule, encode_value};
use super::{Hook, INET, dump_objects_on, encode_interface_name, make_message_type, open_socket, to_octets};
use crate::raw::{AttributeReader, AttributeWriter, RawSocket, RequestBatch};

/// The contents of a table of the `inet` family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    /// Each set with its name.
    pub sets: Vec<(String, Set)>,
    /// The base chains and the regular chains.
    pub chains: Vec<Chain>,
}

/// A chain and its rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    /// The name by which rules refer to the chain.
    pub name: &'static str,
    /// The hook and the priority of a base chain, whose policy is `accept`. At the output hook the chain has type
    /// `route`, so a packet is routed again if its mark changes.
    pub hook: Option<(Hook, i32)>,
    /// In evaluation order.
    pub rules: Vec<Rule>,
}

/// A named set, which rules can look up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Set {
    /// Address ranges of one IP version.
    Addresses {
        /// The IP version.
        is_ipv4: bool,
        /// The sorted boundaries: alternately the first address of a range and the first address after it.
        edges: Vec<IpAddr>,
    },
    /// Interface names.
    Interfaces(Vec<String>),
    /// Keys that rules add with [`Rule::update_set`].
    Dynamic {
        /// The IP version.
        is_ipv4: bool,
        /// The number of ports that follow the address in each key.
        port_count: u32,
        /// How long an element remains after its last update.
        lifetime: Duration,
        /// The maximum number of elements.
        max_elements: u32,
    },
}

/// Keeps the length of an element list within the 16 bits of an attribute's length field.
const MAX_ELEMENTS_PER_MESSAGE: usize = 1024;

/// Who may change a table, and whether it outlives the [`Connection`] that installed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// Any privileged process may change or flush the table.
    Shared,
    /// Only the connection may change the table, and closing the connection deletes it (Linux 5.12).
    Owned,
    /// Only the connection may change the table, and closing the connection makes it shared (Linux 6.9).
    OwnedPersistent,
}

/// A netlink socket that changes tables, and owns those that it installs with an [`Ownership`] other than `Shared`.
///
/// Keep it open in a daemon: after any nftables transaction, closing such a socket waits for an RCU grace period, which
/// takes hundreds of milliseconds on a busy host.
pub struct Connection(RawSocket);

struct Transaction(RequestBatch);

impl Connection {
    /// Fails if the kernel has no netfilter netlink interface.
    pub fn open() -> io::Result<Self> {
        open_socket(0).map(Self)
    }

    /// Atomically replaces the table called `name`, so that no packet meets a state between the old and the new one.
    pub fn install_table(&self, name: &str, table: &Table, ownership: Ownership) -> io::Result<()> {
        self.send(table.build_transaction(name, ownership).commit())
    }

    /// Returns the error that [`install_table`](Self::install_table) would, and changes nothing.
    pub fn check_table(&self, name: &str, table: &Table) -> io::Result<()> {
        // The kernel processes a batch that has no end marker, and then aborts it.
        self.send(table.build_transaction(name, Ownership::Shared))
    }

    /// Deletes the table called `name`, if it exists.
    pub fn delete_table(&self, name: &str) -> io::Result<()> {
        self.send(Transaction::begin_with_deletion(name).commit())
    }

    /// Returns the chain name and the packet count of each rule in `table`. A rule with no counter has a count of 0.
    pub fn read_rule_counters(&self, table: &str) -> io::Result<Vec<(String, u64)>> {
        let rules =
            dump_objects_on(&self.0, libc::NFT_MSG_GETRULE, INET, &AttributeWriter::new().with_string(TABLE, table))?;
        let count = |rule: AttributeReader<'_>| {
            let mut expressions = rule.get(rule::EXPRESSIONS).iter().map(|(_, expression)| expression);
            let counter = expressions.find(|expression| expression.get_string(rule::EXPRESSION_NAME) == "counter");
            let packets = counter.and_then(|counter| counter.get(rule::EXPRESSION_DATA).get_u64(counter::PACKETS));
            (rule.get_string(rule::CHAIN).to_owned(), packets.unwrap_or(0))
        };
        Ok(rules.iter().map(|(_, rule)| count(AttributeReader(rule))).collect())
    }

    fn send(&self, transaction: Transaction) -> io::Result<()> {
        self.0.send(&transaction.0)?.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
    }
}

impl Table {
    fn build_transaction(&self, name: &str, ownership: Ownership) -> Transaction {
        let of_table = || AttributeWriter::new().with_string(TABLE, name);
        let flags = match ownership {
            Ownership::Shared => 0,
            Ownership::Owned => TABLE_OWNER,
            Ownership::OwnedPersistent => TABLE_OWNER | TABLE_PERSIST,
        };
        let mut transaction = Transaction::begin_with_deletion(name);
        transaction.push_creation(libc::NFT_MSG_NEWTABLE, of_table().with_u32(TABLE_FLAGS, flags));
        for (id, (name, set)) in (1..).zip(&self.sets) {
            let of_set = || of_table().with_string(set::NAME, name);
            transaction.push_creation(libc::NFT_MSG_NEWSET, set.encode_definition(of_set().with_u32(set::ID, id)));
            for elements in set.encode_elements().chunks(MAX_ELEMENTS_PER_MESSAGE) {
                let list =
                    elements.iter().fold(AttributeWriter::new(), |list, element| list.with_nested(LIST_ITEM, element));
                transaction.push_creation(libc::NFT_MSG_NEWSETELEM, of_set().with_nested(set::ELEMENTS, &list));
            }
        }
        for chain in &self.chains {
            transaction.push_creation(libc::NFT_MSG_NEWCHAIN, chain.encode_definition(of_table()));
        }
        for chain in &self.chains {
            for rule in &chain.rules {
                let rule = of_table().with_string(rule::CHAIN, chain.name).with_nested(rule::EXPRESSIONS, &rule.0);
                transaction.push_creation(libc::NFT_MSG_NEWRULE, rule);
            }
        }
        transaction
    }
}

/// As [`Connection::read_rule_counters`], on a temporary connection.
pub fn read_rule_counters(table: &str) -> io::Result<Vec<(String, u64)>> {
    Connection::open()?.read_rule_counters(table)
}

impl Chain {
    fn encode_definition(&self, chain: AttributeWriter) -> AttributeWriter {
        let chain = chain.with_string(chain::NAME, self.name);
        let Some((hook, priority)) = self.hook else { return chain };
        let hook_attributes = AttributeWriter::new().with_u32(chain::HOOK_NUMBER, hook as u32);
        chain
            .with_nested(chain::HOOK, &hook_attributes.with_u32(chain::HOOK_PRIORITY, priority as u32))
            .with_string(chain::TYPE, if hook == Hook::Output { "route" } else { "filter" })
    }
}

impl Set {
    /// The kernel ignores the key's type and the user data, but `nft list` needs them to print the set.
    fn encode_definition(&self, set: AttributeWriter) -> AttributeWriter {
        const PORT_TYPE: u32 = 13;
        const INTERFACE_TYPE: u32 = 41;
        const TYPE_BITS: u32 = 6;
        let address = |is_ipv4| if is_ipv4 { (7, 4) } else { (8, 16) };
        let (set, flags, (kind, len)) = match *self {
            Self::Addresses { is_ipv4, .. } => (set, libc::NFT_SET_INTERVAL, address(is_ipv4)),
            Self::Interfaces(_) => {
                let in_host_order = [&[0, 4][..], &1u32.to_ne_bytes()].concat();
                (set.with_bytes(set::USER_DATA, &in_host_order), 0, (INTERFACE_TYPE, libc::IFNAMSIZ as u32))
            }
            Self::Dynamic { is_ipv4, port_count, lifetime, max_elements } => {
                let set = set.with_bytes(set::TIMEOUT, &(lifetime.as_millis() as u64).to_be_bytes());
                let set = set.with_nested(
                    set::DESCRIPTION,
                    &AttributeWriter::new().with_u32(set::DESCRIPTION_SIZE, max_elements),
                );
                let (kind, len) = address(is_ipv4);
                let key = ((0..port_count).fold(kind, |kind, _| kind << TYPE_BITS | PORT_TYPE), len + 4 * port_count);
                (set, libc::NFT_SET_TIMEOUT | libc::NFT_SET_EVAL, key)
            }
        };
        set.with_u32(set::FLAGS, flags as u32).with_u32(set::KEY_TYPE, kind).with_u32(set::KEY_LEN, len)
    }

    fn encode_elements(&self) -> Vec<AttributeWriter> {
        let encode_key = |key: &[u8]| AttributeWriter::new().with_nested(element::KEY, &encode_value(key));
        let encode_edge = |(index, address): (usize, &IpAddr)| match index % 2 {
            0 => encode_key(&to_octets(*address)),
            _ => encode_key(&to_octets(*address)).with_u32(element::FLAGS, libc::NFT_SET_ELEM_INTERVAL_END as u32),
        };
        match self {
            Self::Addresses { edges, .. } => edges.iter().enumerate().map(encode_edge).collect(),
            Self::Interfaces(names) => names.iter().map(|name| encode_key(&encode_interface_name(name))).collect(),
            Self::Dynamic { .. } => Vec::new(),
        }
    }
}

impl Transaction {
    /// Starts a transaction that deletes `table`. It creates the table first, so that the deletion cannot fail.
    fn begin_with_deletion(table: &str) -> Self {
        let mut transaction = Self(RequestBatch::default());
        transaction.push_batch_marker(libc::NFNL_MSG_BATCH_BEGIN);
        let table = AttributeWriter::new().with_string(TABLE, table);
        transaction.push_creation(libc::NFT_MSG_NEWTABLE, table.clone());
        transaction.0.push(make_message_type(libc::NFT_MSG_DELTABLE), 0, &[&[INET, 0, 0, 0], &table.0]);
        transaction
    }

    fn push_creation(&mut self, kind: i32, object: AttributeWriter) {
        self.0.push(make_message_type(kind), libc::NLM_F_CREATE | libc::NLM_F_APPEND, &[&[INET, 0, 0, 0], &object.0]);
    }

    fn push_batch_marker(&mut self, kind: i32) {
        self.0.push(kind as u16, 0, &[&[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]]);
    }

    fn commit(mut self) -> Self {
        self.push_batch_marker(libc::NFNL_MSG_BATCH_END);
        self
    }
}
