//! Parses all `[[tunnel]]` tables, and checks the constraints between them.

use std::collections::{BTreeMap, HashSet};

use ipnet::IpNet;
use sprat_text::toml_reader::{ConfigError, Section};

use super::authentication::FileContext;
use super::{Keying, Remote, Tunnel, tunnel};

pub fn read(
    file: &Section<'_>,
    files: &mut FileContext<'_>,
    shared_interface: &str,
) -> Result<Vec<Tunnel>, ConfigError> {
    let sections = file.get("tunnel").map_or(Ok(Vec::new()), |field| field.get_sections("[[tunnel]]", tunnel::KEYS))?;
    if sections.is_empty() {
        return Err(file.make_error(
            "there is no tunnel; add [[tunnel]] with name, remote, local_subnets, remote_subnets and psk",
        ));
    }
    let tunnels = sections.iter().map(|section| Tunnel::read(section, files)).collect::<Result<Vec<_>, _>>()?;
    check_distinct(&tunnels, &sections)?;
    check_priorities(&tunnels, &sections)?;
    if tunnels.iter().all(|tunnel| tunnel.interface.is_some()) {
        file.forbid(&["interface"], "every tunnel has its own interface, so none would use this; remove the line")?;
    } else if let Some(index) = tunnels.iter().position(|tunnel| tunnel.interface.as_deref() == Some(shared_interface))
    {
        sections[index]
            .forbid(&["interface"], "the tunnels that have none of their own use this one; choose another name")?;
    }
    if let Err(fix) = &files.config_is_private {
        for section in &sections {
            section.forbid(&["psk", "psk_hex", "manual"], fix)?;
        }
    }
    Ok(tunnels)
}

fn check_distinct(tunnels: &[Tunnel], sections: &[Section<'_>]) -> Result<(), ConfigError> {
    let (mut names, mut interfaces, mut spis) = (HashSet::new(), HashSet::new(), HashSet::new());
    let (mut any_address_ids, mut outbound_sas) = (HashSet::new(), HashSet::new());
    for (tunnel, section) in tunnels.iter().zip(sections) {
        let (key, description) = match &tunnel.keying {
            _ if !names.insert(tunnel.name.to_lowercase()) => ("name", "name"),
            _ if tunnel.interface.as_ref().is_some_and(|name| !interfaces.insert(name)) => ("interface", "interface"),
            Keying::Manual(keys) if !spis.insert(keys.inbound.spi) => ("manual", "inbound spi"),
            // Two tunnels on one outbound SA would reuse its sequence numbers.
            Keying::Manual(keys) if !outbound_sas.insert(crate::fingerprint(&keys.outbound)) => {
                ("manual", "outbound spi and keys")
            }
            Keying::Ike(ike) if tunnel.remote == Remote::Any && !any_address_ids.insert(&ike.remote_id) => {
                ("remote_id", "remote_id")
            }
            _ => continue,
        };
        return section.forbid(&[key], &format!("an earlier tunnel has the same {description}; change one"));
    }
    Ok(())
}

/// Rejects priorities on subnets that overlap but are not equal. The longest prefix always wins, so no failover would
/// occur.
fn check_priorities(tunnels: &[Tunnel], sections: &[Section<'_>]) -> Result<(), ConfigError> {
    let mut listed_by = BTreeMap::<IpNet, Vec<usize>>::new();
    for (index, tunnel) in tunnels.iter().enumerate().filter(|(_, tunnel)| tunnel.interface.is_none()) {
        for subnet in &tunnel.remote_subnets {
            listed_by.entry(*subnet).or_default().push(index);
        }
    }
    let has_priority = |index: usize| sections[index].get("priority").is_some();
    let has_no_shared_subnet =
        |index: usize| tunnels[index].remote_subnets.iter().all(|subnet| listed_by[subnet].len() == 1);
    for (subnet, &index) in listed_by.iter().map(|(subnet, list)| (subnet, &list[0])) {
        if !has_priority(index) || !has_no_shared_subnet(index) {
            continue;
        }
        let is_conflicting =
            |wider: &IpNet| listed_by.get(wider).is_some_and(|list| list[0] != index && has_priority(list[0]));
        if let Some(wider) = std::iter::successors(subnet.supernet(), IpNet::supernet).find(is_conflicting) {
            let cause =
                format!("it only ranks tunnels that list the very same subnet, and {subnet} always beats {wider}");
            return sections[index]
                .forbid(&["priority"], &format!("{cause}; list {subnet} in both, or remove this line"));
        }
    }
    Ok(())
}
