//! Converts one connection into one tunnel.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use sprat_config::{self as config, Config, LIFETIMES, MIN_REKEY_BYTES, Remote, TunnelTomlWriter};
use sprat_ike::{EspProposal, Identity, IkeProposal};

use super::authentication::{self, Credentials};
use super::children::{Children, Limit};
use super::diagnostics::{Diagnostic, Diagnostics};
use super::references::Section;
use super::{proposals, unsupported, values};

/// Converts connections, and tracks the values that must be unique among tunnels.
pub struct Converter<'a> {
    credentials: Credentials<'a>,
    /// The lowercase names of the tunnels converted so far.
    names: HashSet<String>,
    /// The remote identities of the tunnels with `remote = "any"`.
    any_address_ids: HashSet<Option<Identity>>,
    interface_count: usize,
}

impl<'a> Converter<'a> {
    pub fn new(credentials: Credentials<'a>) -> Self {
        Self { credentials, names: HashSet::new(), any_address_ids: HashSet::new(), interface_count: 0 }
    }

    /// Returns the tunnel's TOML, or `None` if the connection cannot be converted.
    pub fn convert(&mut self, connection: &Section, diagnostics: &mut Diagnostics) -> Option<TunnelTomlWriter> {
        let writer = self.build_tunnel(connection, diagnostics);
        if writer.is_none() {
            diagnostics.add(connection.diagnose("this connection is LEFT OUT"));
        }
        writer
    }

    /// Parses every part even after one fails, so that a single run reports all errors.
    fn build_tunnel(&mut self, connection: &Section, diagnostics: &mut Diagnostics) -> Option<TunnelTomlWriter> {
        let is_convertible = unsupported::check_section(connection, &unsupported::CONNECTION, diagnostics);
        let mut writer = TunnelTomlWriter::new(&connection.name);
        let (local, remote) = (
            parse_local_address(connection, diagnostics),
            diagnostics.try_or_report(|diagnostics| parse_remote(connection, diagnostics)),
        );
        let outer = [local, if let Some(Remote::Address(address)) = remote { Some(address) } else { None }];
        if let Some(remote) = &remote {
            writer.write_string("remote", remote);
        }
        if let Some(local) = &local {
            writer.write_string("local", local);
        }

        let children = diagnostics.try_or_report(|diagnostics| Children::read(connection, outer, diagnostics));
        if let Some(children) = &children {
            self.write_subnets(connection, children, &mut writer, diagnostics);
        }
        let remote_id =
            authentication::write_authentication(connection, outer, &self.credentials, &mut writer, diagnostics);
        let ike = diagnostics.try_or_report(|diagnostics| proposals::convert(connection.get("proposals"), diagnostics));
        let (children, ike) = children.zip(ike)?;
        write_proposals(connection, &ike, &children.esp, &mut writer, diagnostics);
        diagnostics.try_or_report(|diagnostics| write_timers(connection, &children, &mut writer, diagnostics))?;
        if diagnostics.try_or_report(|_| connection.parse("encap", values::parse_bool))? != Some(true) {
            writer.write_comment("As strongSwan did. Without this line ESP goes in UDP port 4500, which is faster.");
            writer.write_string("encapsulation", "raw");
        }
        let (remote, remote_id) = remote.zip(remote_id).filter(|_| is_convertible)?;
        diagnostics.try_or_report(|_| self.validate_tunnel(connection, &writer, remote, remote_id)).map(|()| writer)
    }

    fn write_subnets(
        &mut self,
        connection: &Section,
        children: &Children<'_>,
        writer: &mut TunnelTomlWriter,
        diagnostics: &mut Diagnostics,
    ) {
        let [local, remote] = &children.subnets;
        writer.write_list("local_subnets", local);
        writer.write_list("remote_subnets", remote);
        if children.is_per_pair {
            writer.write_string("child_sas", "per_pair");
        }
        let sections = connection.subsections_of("children").chain([connection]);
        let has_interface =
            sections.filter_map(|it| it.get("if_id_out")).any(|id| unsupported::normalize_value(id) != "0");
        if has_interface || local.iter().any(|subnet| remote.contains(subnet)) {
            self.interface_count += 1;
            let name = format!("vpn{}", self.interface_count);
            diagnostics
                .add(connection.diagnose(format_args!("it is route-based; move its addresses and routes to {name}")));
            writer.write_string("interface", name);
        }
    }

    /// Checks that the tunnel is valid and does not conflict with an earlier one.
    fn validate_tunnel(
        &mut self,
        connection: &Section,
        writer: &TunnelTomlWriter,
        remote: Remote,
        id: Option<Identity>,
    ) -> Result<(), Diagnostic> {
        if remote == Remote::Any && id.is_none() {
            return Err(
                connection.diagnose("a peer at any address is known only by its identity; add an id to `remote`")
            );
        }
        Config::parse(writer.as_str(), Path::new("")).map_err(|error| {
            let error = error.to_string();
            connection.diagnose(error.split_once(' ').map_or("", |(_line, cause)| cause))
        })?;
        if !self.names.insert(connection.name.to_lowercase()) {
            return Err(connection.diagnose("an earlier connection has this name in another letter case; rename one"));
        }
        if remote == Remote::Any && !self.any_address_ids.insert(id) {
            return Err(connection.diagnose("an earlier connection waits for the same id; move the children there"));
        }
        Ok(())
    }
}

fn parse_local_address(connection: &Section, diagnostics: &mut Diagnostics) -> Option<IpAddr> {
    let setting = connection.get("local_addrs")?;
    let addresses: Vec<_> = setting.items().filter(|item| !values::is_any(item)).collect();
    let address = addresses.iter().find_map(|item| item.parse().ok());
    if addresses.len() > usize::from(address.is_some()) {
        let fallback = address.map_or("the address that routes to the peer".into(), |it: IpAddr| it.to_string());
        diagnostics.add(setting.diagnose(format_args!("sprat takes one address; it will initiate from {fallback}")));
    }
    address
}

/// strongSwan initiates to the first entry that is a single host, and responds to all entries.
fn parse_remote(connection: &Section, diagnostics: &mut Diagnostics) -> Result<Remote, Diagnostic> {
    let Some(setting) = connection.get("remote_addrs") else { return Ok(Remote::Any) };
    let is_range = |item: &str| item.contains(['/', '-']) && values::parse_subnets(item).is_some();
    match setting.items().find(|item| !values::is_any(item) && !is_range(item)) {
        Some(first) if first.eq_ignore_ascii_case("any") => Err(setting.diagnose("for any address, write %any")),
        Some(first) => {
            if setting.items().count() > 1 {
                diagnostics.add(setting.diagnose(format_args!("sprat takes one address, and kept {first:.100}")));
            }
            config::parse_remote(first).map_err(|error| setting.diagnose(error))
        }
        None => {
            if !setting.items().any(values::is_any) {
                diagnostics
                    .add(setting.diagnose(
                        "WIDER: the peer may now initiate from any address; keep this limit in the firewall",
                    ));
            }
            Ok(Remote::Any)
        }
    }
}

fn write_proposals(
    connection: &Section,
    ike: &[IkeProposal],
    esp: &[EspProposal],
    writer: &mut TunnelTomlWriter,
    diagnostics: &mut Diagnostics,
) {
    let weak = ike.iter().find_map(IkeProposal::legacy_keyword).or(esp.iter().find_map(EspProposal::legacy_keyword));
    // With `legacy = true` the default lists include weak algorithms, so both lists are written explicitly.
    if weak.is_some() || ike != IkeProposal::defaults() {
        writer.write_list("ike", ike);
    }
    if weak.is_some() || esp != EspProposal::defaults() {
        writer.write_list("esp", esp);
    }
    if let Some(word) = weak {
        writer.write_value("legacy", true);
        diagnostics.add(connection.diagnose(format_args!("{word} is weak, so the tunnel has legacy = true")));
    }
}

fn write_timers(
    connection: &Section,
    children: &Children<'_>,
    writer: &mut TunnelTomlWriter,
    diagnostics: &mut Diagnostics,
) -> Result<(), Diagnostic> {
    let seconds = |key| Limit::read(connection, key, values::parse_seconds);
    let reauthentication = seconds("reauth_time")?;
    if let Some(limit) = reauthentication.filter(|limit| limit.amount < u64::MAX) {
        diagnostics.add(limit.setting.diagnose("sprat rekeys instead, and reauthenticates only if the peer asks"));
    }
    let ike = seconds("rekey_time")?.into_iter().chain(reauthentication.filter(|limit| limit.amount < u64::MAX));
    let dpd = seconds("dpd_delay")?;
    if let Some(limit) = dpd.filter(|limit| limit.amount == u64::MAX) {
        diagnostics.add(limit.setting.diagnose("left out: sprat always checks that the peer is alive"));
    }
    for (key, limit) in [
        ("rekey_after", children.rekey_seconds),
        ("ike_rekey_after", ike.min_by_key(|limit| limit.amount)),
        ("dpd_delay", dpd.filter(|limit| limit.amount < u64::MAX)),
    ] {
        let Some(Limit { amount, setting }) = limit else { continue };
        let time = humantime::format_duration(Duration::from_secs(amount).min(*LIFETIMES.end()));
        if amount > time.get_ref().as_secs() {
            diagnostics.add(setting.diagnose(format_args!("cut to sprat's maximum, {time}")));
        }
        writer.write_string(key, time);
    }
    if let Some(Limit { amount, setting }) = children.rekey_bytes {
        if amount < MIN_REKEY_BYTES {
            diagnostics.add(setting.diagnose(format_args!("raised to sprat's minimum, {MIN_REKEY_BYTES}")));
        }
        writer.write_value("rekey_after_bytes", i64::try_from(amount.max(MIN_REKEY_BYTES)).unwrap_or(i64::MAX));
    }
    Ok(())
}
