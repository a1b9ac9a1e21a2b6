//! `guards.json` in `state_dir`: the last plan that was applied, and the remembered topology.
//!
//! Only the privileged process touches this file, since its contents decide what is guarded at the next boot.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use sprat_config::{self as config, AddressPolicy, GuardSettings};
use tokio::sync::watch;

use super::plan::GuardPlan;
use super::topology::Topology;
use crate::state::{StateDir, read_state_file};

const FILE_NAME: &str = "guards.json";
const VERSION: u32 = 1;
/// How long a start, a reload or a stop waits for the disk. The write continues afterwards.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct StoredGuards {
    version: u32,
    interface: String,
    trusted_interfaces: Vec<String>,
    tunnels: Vec<StoredTunnel>,
    uplinks: BTreeSet<String>,
    lan_networks: BTreeMap<IpNet, BTreeSet<String>>,
    learned_prefixes: BTreeMap<String, BTreeSet<IpNet>>,
}

#[derive(Serialize, Deserialize)]
struct StoredTunnel {
    name: String,
    remote: String,
    interface: Option<String>,
    priority: usize,
    local_subnets: Vec<IpNet>,
    remote_subnets: Vec<IpNet>,
    tunnel_addresses: Vec<IpAddr>,
    guard: bool,
    exclude: Vec<IpNet>,
}

#[derive(Deserialize)]
struct StoredVersion {
    version: u32,
}

/// Writes the file in the background, so that a slow disk does not delay the guards.
pub struct GuardStore {
    /// The latest contents, with a serial number.
    contents: watch::Sender<(u64, Arc<[u8]>)>,
    /// The serial number of the last write that ended, with its error.
    outcome: watch::Receiver<(u64, Option<String>)>,
}

/// Returns `None` if `state_dir` has no such file. It does not take the directory's lock.
pub fn load_guards(state_dir: &Path) -> Result<Option<(GuardPlan, Topology)>> {
    let path = state_dir.join(FILE_NAME);
    let Some(bytes) = read_state_file(&path)? else { return Ok(None) };
    decode_guards(&bytes).map(Some).map_err(|error| {
        anyhow!(
            "cannot use {}: {error:#}; restore it, or delete it to forget the uplinks, LANs and learned prefixes",
            path.display()
        )
    })
}

impl GuardStore {
    /// Starts the writer task, which holds the lock of `state_dir` until this value is dropped.
    pub fn start(state_dir: Arc<StateDir>) -> Self {
        let (contents, mut receiver) = watch::channel((0, Arc::<[u8]>::default()));
        let (sender, outcome) = watch::channel((0, None::<String>));
        tokio::spawn(async move {
            loop {
                let has_failed = sender.borrow().1.is_some();
                tokio::select! {
                    changed = receiver.changed() => if changed.is_err() { return },
                    () = tokio::time::sleep(RETRY_INTERVAL), if has_failed => {}
                }
                let ((serial, bytes), state_dir) = (receiver.borrow_and_update().clone(), state_dir.clone());
                let written = tokio::task::spawn_blocking(move || state_dir.write_file(FILE_NAME, &bytes)).await;
                let error = written.unwrap_or_else(|error| Err(error.into())).err();
                let warning = error.map(|error| format!("{error:#}; until then a reboot restores older guards"));
                if let Some(warning) = warning.as_ref().filter(|_| !has_failed) {
                    tracing::warn!("{warning}");
                }
                sender.send_replace((serial, warning));
            }
        });
        Self { contents, outcome }
    }

    /// Schedules a write, which supersedes any that has not begun.
    pub fn save_guards(&self, plan: &GuardPlan, topology: &Topology) {
        let bytes = encode_guards(plan, topology).into();
        self.contents.send_modify(|contents| *contents = (contents.0 + 1, bytes));
    }

    /// Waits until the scheduled write has ended, for at most [`FLUSH_TIMEOUT`].
    pub async fn flush(&mut self) {
        let serial = self.contents.borrow().0;
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, self.outcome.wait_for(|(written, _)| *written == serial)).await;
    }

    /// Returns the error of the last write, if it failed.
    pub fn get_warning(&self) -> Option<String> {
        self.outcome.borrow().1.clone()
    }
}

fn encode_guards(plan: &GuardPlan, topology: &Topology) -> Vec<u8> {
    let tunnels = plan.tunnels.iter().cloned().map(|tunnel| StoredTunnel {
        name: tunnel.name,
        remote: tunnel.remote.to_string(),
        interface: tunnel.interface,
        priority: tunnel.priority,
        local_subnets: tunnel.local_subnets,
        remote_subnets: tunnel.remote_subnets,
        tunnel_addresses: tunnel.tunnel_addresses,
        guard: tunnel.guarding.is_on,
        exclude: tunnel.guarding.exclude,
    });
    let Topology { uplinks, lan_networks, learned_prefixes } = topology.clone();
    let stored = StoredGuards {
        version: VERSION,
        interface: plan.interface.clone(),
        trusted_interfaces: plan.trusted_interfaces.clone(),
        tunnels: tunnels.collect(),
        uplinks,
        lan_networks,
        learned_prefixes,
    };
    serde_json::to_vec(&stored).expect("every key of the maps is a string")
}

fn decode_guards(bytes: &[u8]) -> Result<(GuardPlan, Topology)> {
    let StoredVersion { version } = serde_json::from_slice(bytes).context("it is damaged")?;
    ensure!(version == VERSION, "it has format version {version}, and this release reads version {VERSION}");
    let stored: StoredGuards = serde_json::from_slice(bytes).context("it is damaged")?;
    let mut tunnels = Vec::new();
    for tunnel in stored.tunnels {
        tunnels.push(AddressPolicy {
            name: tunnel.name,
            remote: config::parse_remote(&tunnel.remote).map_err(anyhow::Error::msg).context("it is damaged")?,
            interface: tunnel.interface,
            priority: tunnel.priority,
            local_subnets: tunnel.local_subnets,
            remote_subnets: tunnel.remote_subnets,
            tunnel_addresses: tunnel.tunnel_addresses,
            guarding: GuardSettings { is_on: tunnel.guard, exclude: tunnel.exclude },
        });
    }
    let StoredGuards { interface, trusted_interfaces, uplinks, lan_networks, learned_prefixes, .. } = stored;
    Ok((GuardPlan::new(interface, trusted_interfaces, tunnels), Topology { uplinks, lan_networks, learned_prefixes }))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const VERSION_1: &str = r#"{
        "version": 1, "interface": "sprat0", "trusted_interfaces": ["eth2"],
        "tunnels": [{
            "name": "cloud", "remote": "vpn.example.com", "interface": "aws1", "priority": 100,
            "local_subnets": ["10.1.0.0/24"], "remote_subnets": ["0.0.0.0/0"], "tunnel_addresses": ["169.254.10.2"],
            "guard": true, "exclude": ["10.9.9.0/24"]
        }],
        "uplinks": ["eth0"], "lan_networks": {"10.1.0.0/24": ["eth1"]}, "learned_prefixes": {"aws1": ["10.9.0.0/16"]}
    }"#;

    #[test]
    fn version_1_decodes_and_encodes_unchanged() {
        let (plan, topology) = decode_guards(VERSION_1.as_bytes()).unwrap();
        let encoded: Value = serde_json::from_slice(&encode_guards(&plan, &topology)).unwrap();
        assert_eq!(encoded, serde_json::from_str::<Value>(VERSION_1).unwrap());
    }

    #[test]
    fn newer_or_truncated_file_is_refused_with_its_cause() {
        let get_error = |text: &str| format!("{:#}", decode_guards(text.as_bytes()).err().unwrap());
        assert!(get_error(r#"{"version": 2}"#).contains("format version 2"));
        for len in 0..VERSION_1.len() {
            assert!(get_error(&VERSION_1[..len]).contains("damaged"));
        }
    }
}
