//! Merges a connection's children into the single set of subnets, proposals and lifetimes of a tunnel.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;
use sprat_ike::{EspProposal, MAX_SELECTORS};

use super::diagnostics::{Diagnostic, Diagnostics};
use super::proposals::{self, extend_unique};
use super::references::{Section, Setting};
use super::{unsupported, values};

/// The Child SA settings of one child, or of all children merged.
#[derive(Default)]
pub struct Children<'a> {
    /// The local subnets, then the remote subnets.
    pub subnets: [Vec<IpNet>; 2],
    pub esp: Vec<EspProposal>,
    pub rekey_seconds: Option<Limit<'a>>,
    pub rekey_bytes: Option<Limit<'a>>,
    pub is_per_pair: bool,
}

/// A time or byte limit, and the setting that it comes from.
#[derive(Clone, Copy)]
pub struct Limit<'a> {
    /// `u64::MAX` means unlimited.
    pub amount: u64,
    pub setting: &'a Setting,
}

type ParseAmount = fn(&str) -> Result<u64, String>;

const SELECTOR_KEYS: [&str; 2] = ["local_ts", "remote_ts"];
const DEFAULT_REKEY_SECONDS: u64 = 3600;
const MAX_CHILDREN: usize = 256;

impl<'a> Children<'a> {
    /// Parses and merges the children of `connection`. `outer` holds the local and remote addresses that `dynamic`
    /// resolves to.
    pub fn read(
        connection: &'a Section,
        outer: [Option<IpAddr>; 2],
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Diagnostic> {
        if connection.subsections_of("children").count() > MAX_CHILDREN {
            return Err(connection.diagnose(format_args!("it has over {MAX_CHILDREN} children")));
        }
        let mut children = Vec::new();
        for section in connection.subsections_of("children") {
            let is_convertible = unsupported::check_section(section, &unsupported::CHILD, diagnostics);
            match diagnostics
                .try_or_report(|diagnostics| Self::read_child(section, outer, diagnostics))
                .filter(|_| is_convertible)
            {
                Some(child) => children.push(child),
                None => diagnostics.add(section.diagnose("this child is LEFT OUT")),
            }
        }
        let first = children.first().ok_or_else(|| connection.diagnose("it has no child that sprat can carry"))?;
        let parameters =
            |child: &Self| (child.esp.clone(), child.get_rekey_seconds(), child.rekey_bytes.map(|limit| limit.amount));
        if children.iter().any(|child| parameters(child) != parameters(first)) {
            diagnostics.add(
                connection.diagnose("its children differ; all now share their proposals and the shortest lifetime"),
            );
        }
        let is_pair = |child: &Self| child.subnets.iter().all(|side| side.len() == 1);
        let mut merged = Self {
            rekey_seconds: children
                .iter()
                .min_by_key(|child| child.get_rekey_seconds())
                .and_then(|child| child.rekey_seconds),
            rekey_bytes: children.iter().filter_map(|child| child.rekey_bytes).min_by_key(|limit| limit.amount),
            is_per_pair: children.len() > 1 && children.iter().all(is_pair),
            ..Self::default()
        };
        for child in &children {
            extend_unique(&mut merged.esp, child.esp.iter().cloned());
            for (merged_subnets, child_subnets) in merged.subnets.iter_mut().zip(&child.subnets) {
                extend_unique(merged_subnets, child_subnets.iter().copied());
                if merged_subnets.len() > MAX_SELECTORS {
                    return Err(connection.diagnose(format_args!("it has over {MAX_SELECTORS} subnets on a side")));
                }
            }
        }
        let allowed: HashSet<_> = children.iter().flat_map(Self::list_subnet_pairs).collect();
        if let Some((local, remote)) = merged.list_subnet_pairs().find(|pair| !allowed.contains(pair)) {
            diagnostics.add(connection.diagnose(format_args!(
                "WIDER than its children: a tunnel joins every local subnet to every remote one, so also {local} to \
                 {remote}; block such pairs in the firewall"
            )));
        }
        Ok(merged)
    }

    fn read_child(
        child: &'a Section,
        outer: [Option<IpAddr>; 2],
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Diagnostic> {
        let mut subnets = [
            parse_selectors(child, SELECTOR_KEYS[0], outer[0], diagnostics)?,
            parse_selectors(child, SELECTOR_KEYS[1], outer[1], diagnostics)?,
        ];
        for side in [0, 1] {
            let versions: HashSet<_> = subnets[1 - side].iter().map(|subnet| subnet.addr().is_ipv4()).collect();
            for unpaired in subnets[side].extract_if(.., |subnet| !versions.contains(&subnet.addr().is_ipv4())) {
                diagnostics.add(
                    child.diagnose(format_args!("left out {unpaired}: the other side has none of its IP version")),
                );
            }
        }
        if subnets.iter().any(Vec::is_empty) {
            return Err(child.diagnose("no pair of subnets is left"));
        }
        if let (Some(ah), None) = (child.get("ah_proposals"), child.get("esp_proposals")) {
            return Err(ah.diagnose("the child has no ESP proposal"));
        }
        let mut esp: Vec<EspProposal> = proposals::convert(child.get("esp_proposals"), diagnostics)?;
        if child.parse("sha256_96", values::parse_bool)? == Some(true) {
            for proposal in &mut esp {
                *proposal =
                    proposal.to_string().replace("sha256", "sha256_96").parse().map_err(|e| child.diagnose(e))?;
            }
        }
        Ok(Self {
            subnets,
            esp,
            rekey_seconds: parse_rekey_limit(child, ["rekey_time", "life_time"], values::parse_seconds)?,
            rekey_bytes: parse_rekey_limit(child, ["rekey_bytes", "life_bytes"], values::parse_bytes)?
                .filter(|it| it.amount < u64::MAX),
            is_per_pair: false,
        })
    }

    fn get_rekey_seconds(&self) -> u64 {
        self.rekey_seconds.map_or(DEFAULT_REKEY_SECONDS, |limit| limit.amount)
    }

    fn list_subnet_pairs(&self) -> impl Iterator<Item = (IpNet, IpNet)> {
        let [local, remote] = &self.subnets;
        let pairs = local.iter().flat_map(move |local| remote.iter().map(|remote| (*local, *remote)));
        pairs.filter(|(local, remote)| local.addr().is_ipv4() == remote.addr().is_ipv4())
    }
}

impl<'a> Limit<'a> {
    /// Parses the setting `key`, in which 0 means unlimited.
    pub fn read(section: &'a Section, key: &str, parse: ParseAmount) -> Result<Option<Self>, Diagnostic> {
        let read = |setting: &'a Setting| {
            setting.parse(parse).map(|amount| Self { amount: if amount == 0 { u64::MAX } else { amount }, setting })
        };
        section.get(key).map(read).transpose()
    }
}

/// Returns the rekey limit. If only the hard limit is set, strongSwan rekeys at 10/11 of it.
fn parse_rekey_limit<'a>(
    child: &'a Section,
    [soft, hard]: [&str; 2],
    parse: ParseAmount,
) -> Result<Option<Limit<'a>>, Diagnostic> {
    Ok(match (Limit::read(child, soft, parse)?, Limit::read(child, hard, parse)?) {
        (Some(soft), Some(hard)) if soft.amount <= hard.amount => Some(soft),
        (_, Some(hard)) if hard.amount < u64::MAX => Some(Limit { amount: hard.amount - hard.amount / 11, ..hard }),
        (soft, hard) => soft.or(hard),
    })
}

fn parse_selectors(
    child: &Section,
    key: &str,
    outer: Option<IpAddr>,
    diagnostics: &mut Diagnostics,
) -> Result<Vec<IpNet>, Diagnostic> {
    let setting = child.get(key);
    let diagnose =
        |text: String| setting.map_or_else(|| child.diagnose(format!("{key}: {text}")), |it| it.diagnose(&text));
    let mut subnets = Vec::new();
    for item in setting.map_or(vec!["dynamic"], |setting| setting.items().collect()) {
        let (addresses, ports) = item.split_once('[').unwrap_or((item, "]"));
        let is_wildcard = |part: &str| ["", "any", "0-65535"].contains(&part);
        if !ports.strip_suffix(']').is_some_and(|ports| ports == "0" || ports.split('/').all(is_wildcard)) {
            diagnostics.add(diagnose(format!("left out {item:.100}: sprat does not select by protocol or port")));
        } else if addresses.trim().eq_ignore_ascii_case("dynamic") {
            let unknown = || diagnose("\"dynamic\" needs a fixed outer address; write the subnet".into());
            extend_unique(&mut subnets, [outer.ok_or_else(unknown)?.into()]);
        } else {
            let invalid = || diagnose(format!("{item:.100?} is not a subnet; separate several with commas"));
            extend_unique(&mut subnets, values::parse_subnets(addresses).ok_or_else(invalid)?);
        }
        if subnets.len() > MAX_SELECTORS {
            return Err(diagnose(format!("it is over {MAX_SELECTORS} subnets")));
        }
    }
    Ok(subnets)
}
