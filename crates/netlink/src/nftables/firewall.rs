//! Reads the host's ruleset, including the rules of iptables-nft, to predict its verdict on a packet.

use std::collections::HashMap;
use std::io;

use nix::libc;

use super::numbers::*;
use super::probe::{Probe, Step};
use super::set_contents::SetContents;
use super::{Hook, INET, dump_objects, get_family};
use crate::raw::{AttributeReader, AttributeWriter};

/// An object's family, table and name.
type QualifiedName = (u8, String, String);

/// A snapshot of the host's nftables ruleset.
pub struct Firewall {
    /// Sorted by priority.
    base_chains: Vec<BaseChain>,
    rules: HashMap<QualifiedName, Vec<Vec<u8>>>,
    sets: HashMap<QualifiedName, SetContents>,
}

struct BaseChain {
    name: QualifiedName,
    hook: u32,
    priority: i32,
    has_drop_policy: bool,
    is_nat: bool,
}

/// The ruleset's decision to drop a packet or to apply NAT to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// True if NAT is applied to the packet, and false if it is dropped.
    pub is_translated: bool,
    /// The rule or chain policy that decided.
    pub location: RuleLocation,
    /// False if an earlier rule could not be evaluated, and might have accepted the packet.
    pub is_certain: bool,
}

/// The location in the ruleset of a rule or of a chain's policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleLocation {
    /// `ip`, `ip6` or `inet`.
    pub family: &'static str,
    /// The table's name.
    pub table: String,
    /// The base chain through which the packet entered the table.
    pub base_chain: String,
    /// The chain and the handle of the rule that decided, unless the base chain's policy did.
    pub rule: Option<(String, u64)>,
}

/// The kernel's limit on nested jumps.
const MAX_DEPTH: usize = 16;

impl Firewall {
    /// Reads the ruleset from the kernel. Dormant tables and those named in `except_tables` are not evaluated.
    pub fn read(except_tables: &[&str]) -> io::Result<Self> {
        let dump_all = |kind| dump_objects(kind, 0, &AttributeWriter::new());
        let name = |family, fields: AttributeReader<'_>, name_attribute| {
            (family, fields.get_string(TABLE).into(), fields.get_string(name_attribute).into())
        };
        let tables = dump_all(libc::NFT_MSG_GETTABLE)?;
        let is_active = |(family, table, _): &QualifiedName| {
            let is_same_table = |(found, fields): &&(u8, Vec<u8>)| {
                found == family && AttributeReader(fields).get_string(TABLE) == table
            };
            let flags =
                tables.iter().find(is_same_table).and_then(|(_, fields)| AttributeReader(fields).get_u32(TABLE_FLAGS));
            !except_tables.contains(&table.as_str()) && flags.is_some_and(|flags| flags & TABLE_DORMANT == 0)
        };
        let base_chain = |(family, fields): &(u8, Vec<u8>)| {
            let (fields, hook) = (AttributeReader(fields), AttributeReader(fields).get(chain::HOOK));
            Some(BaseChain {
                name: Some(name(*family, fields, chain::NAME)).filter(is_active)?,
                hook: hook.get_u32(chain::HOOK_NUMBER)?,
                priority: hook.get_u32(chain::HOOK_PRIORITY)? as i32,
                has_drop_policy: fields.get_u32(chain::POLICY) == Some(libc::NF_DROP as u32),
                is_nat: fields.get_string(chain::TYPE) == "nat",
            })
        };
        let chains = dump_all(libc::NFT_MSG_GETCHAIN)?;
        let rules = chains
            .iter()
            .map(|(family, chain)| (name(*family, AttributeReader(chain), chain::NAME), Vec::new()))
            .collect();
        let mut firewall =
            Self { base_chains: chains.iter().filter_map(base_chain).collect(), rules, sets: HashMap::new() };
        firewall.base_chains.sort_by_key(|chain| chain.priority);
        for (family, rule) in dump_all(libc::NFT_MSG_GETRULE)? {
            firewall.rules.entry(name(family, AttributeReader(&rule), rule::CHAIN)).or_default().push(rule);
        }
        for (family, set) in dump_all(libc::NFT_MSG_GETSET)? {
            let name = name(family, AttributeReader(&set), set::NAME);
            if is_active(&name) {
                let contents = SetContents::read(
                    name.0,
                    &name.1,
                    &name.2,
                    AttributeReader(&set).get_u32(set::FLAGS).unwrap_or(0),
                )?;
                firewall.sets.insert(name, contents);
            }
        }
        Ok(firewall)
    }

    /// Whether a table named `table`, of any family, has a chain named `chain`.
    pub fn has_chain(&self, table: &str, chain: &str) -> bool {
        self.rules.keys().any(|name| name.1 == table && name.2 == chain)
    }

    /// Evaluates the chains of `hook` for `probe`. Returns `None` if they neither drop nor translate it.
    pub fn predict_verdict(&self, hook: Hook, probe: &Probe<'_>) -> Option<Verdict> {
        let families = [INET, get_family(probe.source.is_ipv4())];
        let chains =
            self.base_chains.iter().filter(|chain| chain.hook == hook as u32 && families.contains(&chain.name.0));
        // Only the first packet of a connection goes through NAT.
        chains.filter(|chain| !(chain.is_nat && probe.is_reply)).find_map(|chain| {
            let mut is_certain = true;
            let (step, rule) = match self.evaluate_chain(&chain.name, probe, 0, &mut is_certain) {
                Some((step, rule)) => (step, Some(rule)),
                None => (if chain.has_drop_policy { Step::Drop } else { Step::Accept }, None),
            };
            let (family, table, base_chain) = chain.name.clone();
            let family = if family == INET {
                "inet"
            } else if probe.source.is_ipv4() {
                "ip"
            } else {
                "ip6"
            };
            let location = RuleLocation { family, table, base_chain, rule };
            (step != Step::Accept).then_some(Verdict { is_translated: step == Step::Translate, location, is_certain })
        })
    }

    /// Returns the terminal step, with the chain and the handle of its rule, or `None` if the chain returns.
    fn evaluate_chain(
        &self,
        name: &QualifiedName,
        probe: &Probe<'_>,
        depth: usize,
        is_certain: &mut bool,
    ) -> Option<(Step, (String, u64))> {
        let qualify_name = |other: &str| (name.0, name.1.clone(), other.to_owned());
        for rule in self.rules.get(name).filter(|_| depth <= MAX_DEPTH)?.iter().map(|rule| AttributeReader(rule)) {
            match probe.evaluate_rule(rule.get(rule::EXPRESSIONS), |set| self.sets.get(&qualify_name(set))) {
                Step::Next => {}
                Step::Unknown => *is_certain = false,
                Step::Return => return None,
                Step::GoTo(chain) => return self.evaluate_chain(&qualify_name(&chain), probe, depth + 1, is_certain),
                Step::Jump(chain) => match self.evaluate_chain(&qualify_name(&chain), probe, depth + 1, is_certain) {
                    None => {}
                    decided => return decided,
                },
                step => return Some((step, (name.2.clone(), rule.get_u64(rule::HANDLE).unwrap_or(0)))),
            }
        }
        None
    }
}
