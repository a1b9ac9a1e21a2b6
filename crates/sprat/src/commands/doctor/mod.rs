//! `sprat doctor`: checks this host for problems that would break a tunnel, and suggests a fix for each.

mod finding;
mod firewall;
mod machine;
mod network;
mod rule_suggestion;
mod tunnels;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sprat_config::{AddressConfig, Config, DEFAULT_PATH};

use self::finding::{Finding, Level};
use super::guards::{HostPreview, read_whole_snapshot};

#[derive(clap::Args)]
pub struct Options {
    /// Path of the config file; by default /etc/sprat/sprat.toml, if it exists
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The config and host state that the checks read.
struct HostSnapshot {
    /// `None` if the config is missing or invalid. `host.plan` may still be known in that case.
    config: Option<Config>,
    host: HostPreview,
}

pub fn run(options: Options, out: &mut impl Write) -> Result<()> {
    let path = options.config.or_else(|| Path::new(DEFAULT_PATH).exists().then(|| DEFAULT_PATH.into()));
    let (config, config_finding) = read_config(path.as_deref());
    let addresses = path.and_then(|path| AddressConfig::load(&path).ok());
    let state_dir = addresses.as_ref().map(|addresses| addresses.state_dir.clone()).unwrap_or_default();
    let plan = addresses.map(Into::into).unwrap_or_default();
    let system = HostSnapshot { config, host: HostPreview::new(plan, &state_dir, read_whole_snapshot()?) };

    let checks = [
        machine::check_tun,
        machine::check_capabilities,
        machine::check_ports,
        network::check_forwarding,
        network::check_reverse_path,
        network::check_routes,
        network::check_kernel_support,
        network::check_guards,
        firewall::check_rules,
        machine::check_offloads,
        machine::check_fpga,
        tunnels::list_warnings,
    ];
    let findings: Vec<_> = [config_finding].into_iter().chain(checks.iter().flat_map(|check| check(&system))).collect();
    if options.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&findings)?)?;
    } else {
        for finding in &findings {
            writeln!(out, "{finding}")?;
        }
    }
    let problem_count = findings.iter().filter(|finding| finding.level == Level::Problem).count();
    ensure!(problem_count == 0, "found {problem_count} problem{}", if problem_count == 1 { "" } else { "s" });
    Ok(())
}

fn read_config(path: Option<&Path>) -> (Option<Config>, Finding) {
    const CHECK: &str = "config";
    let Some(path) = path else {
        let finding = Finding::note(CHECK, format!("there is no {DEFAULT_PATH}, so no tunnel is checked"));
        return (None, finding.with_fix("name the file with --config"));
    };
    match Config::load(path) {
        Ok(config) => (Some(config), Finding::ok(CHECK, format!("{} is valid", path.display()))),
        Err(error) => (None, Finding::from_message(Level::Problem, CHECK, &format!("{error:#}"))),
    }
}
