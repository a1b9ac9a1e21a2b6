//! The direction of the dependencies between the crates, and their size. docs/design/overview.md explains the layers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// Each crate, with the crates that it may use in addition to their own dependencies. All of those are in earlier rows.
const LAYERS: [(&str, &[&str]); 24] = [
    ("ip", &[]),
    ("ipc", &[]),
    ("mars", &[]),
    ("netlink", &[]),
    ("pki", &[]),
    ("text", &[]),
    ("control", &["text"]),
    ("crypto", &["mars"]),
    ("ipsec", &["crypto", "ip"]),
    ("ike", &["ipsec", "pki"]),
    ("simd", &["crypto"]),
    ("scheduler", &["crypto"]),
    ("fpga", &["crypto", "ipc"]),
    ("cipher", &["fpga"]),
    ("fpga-image", &["fpga", "text"]),
    ("packet-io", &["ip", "ipc"]),
    ("datapath", &["ipsec", "packet-io"]),
    ("config", &["control", "fpga-image", "ike", "scheduler"]),
    ("import", &["config"]),
    ("privsep", &["config", "netlink", "packet-io"]),
    ("daemon", &["datapath", "privsep", "simd"]),
    ("sprat", &["daemon", "import"]),
    ("sim", &["cipher", "scheduler"]),
    ("projection", &["sim"]),
];
const MAX_SOURCE_LINES: usize = 6000;

fn get_crates_directory() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Returns each crate under `crates/` with the workspace crates that it depends on, apart from those of its tests.
fn read_dependencies() -> BTreeMap<String, BTreeSet<String>> {
    let arguments = ["metadata", "--format-version=1", "--no-deps", "--offline"];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(get_crates_directory()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let get_name = |package: &Value| package["name"].as_str().unwrap().trim_start_matches("sprat-").to_owned();
    let mut crates = BTreeMap::new();
    for package in metadata["packages"].as_array().unwrap() {
        if Path::new(package["manifest_path"].as_str().unwrap()).starts_with(get_crates_directory()) {
            let dependencies = package["dependencies"].as_array().unwrap().iter();
            let in_workspace =
                dependencies.filter(|dependency| dependency["path"].is_string() && dependency["kind"] != "dev");
            crates.insert(get_name(package), in_workspace.map(get_name).collect());
        }
    }
    crates
}

/// Counts the lines of the files under `path`, without test modules.
fn count_source_lines(path: &Path) -> usize {
    if path.file_stem().is_some_and(|name| name == "tests" || name == "testing") {
        return 0;
    }
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| count_source_lines(&entry.unwrap().path())).sum();
    }
    fs::read_to_string(path).unwrap().lines().take_while(|line| *line != "mod tests {").count()
}

#[test]
fn each_crate_depends_only_on_its_permitted_layers() {
    let mut dependencies = read_dependencies();
    let mut permitted = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (name, direct) in LAYERS {
        let reachable: BTreeSet<_> =
            direct.iter().flat_map(|lower| permitted[lower].iter().chain([lower])).copied().collect();
        for dependency in dependencies.remove(name).unwrap_or_else(|| panic!("there is no crate {name}")) {
            assert!(reachable.contains(dependency.as_str()), "{name} must not depend on {dependency}");
        }
        permitted.insert(name, reachable);
    }
    assert!(dependencies.is_empty(), "add these crates to LAYERS: {:?}", dependencies.keys());
}

#[test]
fn no_crate_but_ike_exceeds_the_size_limit() {
    for (name, _) in LAYERS.into_iter().filter(|(name, _)| *name != "ike") {
        let line_count = count_source_lines(&get_crates_directory().join(name).join("src"));
        assert!((1..=MAX_SOURCE_LINES).contains(&line_count), "{name} has {line_count} lines of source");
    }
}
