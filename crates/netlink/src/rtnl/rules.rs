//! Routing rules.

use std::io;

use ipnet::IpNet;
use nix::libc;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::route::RouteProtocol;
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleFlags, RuleMessage};

use super::{Netlink, collect_dump, ignore_errno};

/// A policy routing rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// The IP version.
    pub is_ipv4: bool,
    /// The kernel evaluates rules in ascending order of priority.
    pub priority: u32,
    /// The packets that the rule matches.
    pub selector: Selector,
    /// What the kernel does with a matching packet.
    pub action: Action,
}

/// The packets that a [`Rule`] matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector {
    /// Every packet.
    All,
    /// Packets with this firewall mark.
    Marked(u32),
    /// Packets with any other firewall mark.
    NotMarked(u32),
    /// Locally generated packets with a source in this prefix.
    LocalFrom(IpNet),
    /// Locally generated packets with a destination in this prefix.
    LocalTo(IpNet),
    /// Locally generated packets with a source in the first prefix and a destination in the second.
    LocalBetween(IpNet, IpNet),
}

/// What a [`Rule`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Looks the destination up in this table.
    Lookup(u32),
    /// The same, but ignores a result whose link is in the default interface group (`suppress_ifgroup 0`).
    LookupOutsideDefaultGroup(u32),
    /// Continues at the rule with this priority.
    GoTo(u32),
    /// Continues at the next rule.
    Nop,
}

impl Netlink {
    /// Lists the rules of one IP version that [`Rule`] can express. Returns `None` if the kernel has no policy routing
    /// for that version.
    pub async fn list_rules(&self, is_ipv4: bool) -> io::Result<Option<Vec<Rule>>> {
        match collect_dump(|| self.0.rule().dump().match_family(get_family(is_ipv4)).execute()).await {
            Ok(messages) => Ok(Some(messages.iter().filter_map(parse_rule).collect())),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EAFNOSUPPORT)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Adds the rule unless it exists.
    pub async fn add_rule(&self, rule: Rule) -> io::Result<()> {
        let mut message = build_message(rule);
        // systemd-networkd deletes every rule that it did not create, unless its protocol is `kernel`.
        message.attributes.push(RuleAttribute::Protocol(RouteProtocol::Kernel));
        ignore_errno(libc::EEXIST, self.0.rule().add(message).execute().await)
    }

    /// Deletes the rule if it exists.
    pub async fn delete_rule(&self, rule: Rule) -> io::Result<()> {
        ignore_errno(libc::ENOENT, self.0.rule().del(build_message(rule)).execute().await)
    }
}

fn get_family(is_ipv4: bool) -> AddressFamily {
    if is_ipv4 { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

fn build_message(rule: Rule) -> RuleMessage {
    let mut message = RuleMessage::default();
    let RuleMessage { header, attributes, .. } = &mut message;
    header.family = get_family(rule.is_ipv4);
    attributes.push(RuleAttribute::Priority(rule.priority));
    match rule.selector {
        Selector::All => {}
        Selector::Marked(mark) => attributes.push(RuleAttribute::FwMark(mark)),
        Selector::NotMarked(mark) => {
            attributes.push(RuleAttribute::FwMark(mark));
            header.flags = RuleFlags::Invert;
        }
        Selector::LocalFrom(source) | Selector::LocalBetween(source, _) => {
            attributes.extend([RuleAttribute::IifName("lo".into()), RuleAttribute::Source(source.addr())]);
            header.src_len = source.prefix_len();
        }
        Selector::LocalTo(_) => attributes.push(RuleAttribute::IifName("lo".into())),
    }
    if let Selector::LocalTo(destination) | Selector::LocalBetween(_, destination) = rule.selector {
        attributes.push(RuleAttribute::Destination(destination.addr()));
        header.dst_len = destination.prefix_len();
    }
    header.action = match rule.action {
        Action::Lookup(table) => {
            attributes.push(RuleAttribute::Table(table));
            RuleAction::ToTable
        }
        Action::LookupOutsideDefaultGroup(table) => {
            attributes.extend([RuleAttribute::Table(table), RuleAttribute::SuppressIfGroup(0)]);
            RuleAction::ToTable
        }
        Action::GoTo(priority) => {
            attributes.push(RuleAttribute::Goto(priority));
            RuleAction::Goto
        }
        Action::Nop => RuleAction::Nop,
    };
    message
}

fn parse_rule(RuleMessage { header, attributes, .. }: &RuleMessage) -> Option<Rule> {
    let (mut priority, mut table, mut goto_priority) = (0, 0, 0);
    let (mut mark, mut source, mut destination) = (None, None, None);
    let (mut is_local, mut suppresses_default_group) = (false, false);
    for attribute in attributes {
        match attribute {
            RuleAttribute::Priority(value) => priority = *value,
            RuleAttribute::Table(value) => table = *value,
            RuleAttribute::Goto(value) => goto_priority = *value,
            RuleAttribute::FwMark(value) => mark = Some(*value),
            RuleAttribute::Source(address) => source = IpNet::new(*address, header.src_len).ok(),
            RuleAttribute::Destination(address) => destination = IpNet::new(*address, header.dst_len).ok(),
            RuleAttribute::IifName(name) if name == "lo" => is_local = true,
            RuleAttribute::SuppressIfGroup(0) => suppresses_default_group = true,
            RuleAttribute::Protocol(_) => {}
            RuleAttribute::FwMask(u32::MAX) | RuleAttribute::SuppressPrefixLen(u32::MAX) => {}
            _ => return None,
        }
    }
    let selector = match (mark, source, destination, is_local, header.flags.contains(RuleFlags::Invert)) {
        (None, None, None, false, false) => Selector::All,
        (Some(mark), None, None, false, false) => Selector::Marked(mark),
        (Some(mark), None, None, false, true) => Selector::NotMarked(mark),
        (None, Some(source), None, true, false) => Selector::LocalFrom(source),
        (None, None, Some(destination), true, false) => Selector::LocalTo(destination),
        (None, Some(source), Some(destination), true, false) => Selector::LocalBetween(source, destination),
        _ => return None,
    };
    let action = match header.action {
        RuleAction::ToTable if suppresses_default_group => Action::LookupOutsideDefaultGroup(table),
        RuleAction::ToTable => Action::Lookup(table),
        RuleAction::Goto => Action::GoTo(goto_priority),
        RuleAction::Nop => Action::Nop,
        _ => return None,
    };
    Some(Rule { is_ipv4: header.family == AddressFamily::Inet, priority, selector, action })
}
