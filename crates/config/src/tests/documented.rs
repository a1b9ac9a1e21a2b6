//! Checks that the configuration reference lists exactly the keys that the parser accepts.

use std::collections::BTreeSet;

use toml::{Table, Value};

use super::{MANUAL, parse};

const PAGE: &str = include_str!("../../../../docs/reference/configuration.md");
const UNKNOWN_KEY: &str = "no_table_has_this_key";

/// Lists the keys of the table at `path`, from the parser's error for an unknown key. Returns `None` if `path` is not a
/// table.
fn list_table_keys(path: &[&str]) -> Option<Vec<String>> {
    let mut config: Table = MANUAL.parse().unwrap();
    let mut table = &mut config;
    for key in path {
        let value = table.entry(*key).or_insert(Table::new().into());
        let is_tables = value.get(0).is_some_and(Value::is_table);
        table = if is_tables { &mut value[0] } else { value }.as_table_mut()?;
    }
    table.insert(UNKNOWN_KEY.into(), 0.into());
    let error = parse(&config.to_string()).err()?;
    Some(error.split_once("the keys here are ")?.1.split(", ").map(String::from).collect())
}

fn list_accepted_keys(path: &[&str]) -> Option<BTreeSet<String>> {
    let keys = list_table_keys(path)?;
    let paths = keys.iter().map(|key| [path, &[key]].concat());
    Some(paths.flat_map(|path| list_accepted_keys(&path).unwrap_or([path.join(".")].into())).collect())
}

/// Collects the first column of each table of keys. A heading that names no TOML table refers to `[[tunnel]]`.
fn list_documented_keys() -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for section in PAGE.split("\n## ").skip(1) {
        let prefixes = match section.lines().next().unwrap() {
            "Top level" => vec![String::new()],
            "Manual keys" => ["outbound", "inbound"].map(|direction| format!("tunnel.manual.{direction}.")).into(),
            heading if heading.starts_with("`[") => vec![format!("{}.", heading.trim_matches(['`', '[', ']']))],
            _ => vec!["tunnel.".into()],
        };
        let rows = section.split("\n\n").filter(|block| block.starts_with("| Key |")).flat_map(str::lines);
        let names = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
        keys.extend(names.flat_map(|name| prefixes.iter().map(move |prefix| format!("{prefix}{name}"))));
    }
    keys
}

#[test]
fn reference_lists_exactly_the_accepted_keys() {
    let (accepted, mut documented) = (list_accepted_keys(&[]).unwrap(), list_documented_keys());
    assert!(
        ["workers", "fpga.device", "tunnel.psk", "tunnel.manual.inbound.spi"].iter().all(|key| accepted.contains(*key))
    );
    // A TOML table may have a row of its own.
    documented.retain(|table| !accepted.iter().any(|key| key.starts_with(&format!("{table}."))));
    let (missing, extra) = (&accepted - &documented, &documented - &accepted);
    assert!(missing.is_empty() && extra.is_empty(), "the page lacks {missing:?}, and the code {extra:?}");
}
