//! Applies changes to key, certificate and CRL files while the daemon runs.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sprat_config::Tunnel;
use sprat_config::keyring::{Contents, Keyring, TunnelKeys};
use sprat_privsep::MonitorClient;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};
use tokio::task::{JoinSet, spawn_blocking};

use super::registry::TunnelRegistry;

#[derive(Default)]
pub struct CredentialWatcher {
    keys: KeysByTunnel,
    /// `None` if no tunnel has key files.
    renewed: Option<mpsc::Receiver<KeysByTunnel>>,
    watcher: JoinSet<Option<()>>,
    /// The monitor reports each change once, so a watcher that is about to be replaced must not poll it.
    poll_lock: Arc<Mutex<()>>,
    logged: HashSet<String>,
}

pub type KeysByTunnel = BTreeMap<usize, TunnelKeys>;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The number of polls after which [`CredentialWatcher::wait_for_update`] returns with no change, so that an approaching expiry is logged.
const POLLS_PER_EXPIRY_CHECK: u64 = 600;

impl CredentialWatcher {
    pub async fn pause(&self) -> OwnedMutexGuard<()> {
        self.poll_lock.clone().lock_owned().await
    }

    pub fn restart(&mut self, registry: &TunnelRegistry, keyring: Keyring, monitor: MonitorClient) {
        let keys_of = |(index, tunnel): (usize, &Tunnel)| Some((index, tunnel.ike()?.authentication.keys()?.clone()));
        (self.keys, self.renewed, self.watcher) = (registry.iter().filter_map(keys_of).collect(), None, JoinSet::new());
        if !self.keys.is_empty() {
            let (sender, renewed) = mpsc::channel(1);
            self.renewed = Some(renewed);
            self.watcher.spawn(watch((self.keys.clone(), keyring), monitor, self.poll_lock.clone(), sender));
        }
    }

    pub fn list_keys(&self) -> impl Iterator<Item = (usize, &TunnelKeys)> {
        self.keys.iter().map(|(&tunnel, keys)| (tunnel, keys))
    }

    pub fn get_keys(&self, tunnel: usize) -> Option<&TunnelKeys> {
        self.keys.get(&tunnel)
    }

    /// Waits, and returns the tunnels whose keys have changed.
    pub async fn wait_for_update(&mut self) -> Option<KeysByTunnel> {
        let renewed = self.renewed.as_mut()?.recv().await?;
        self.keys.extend(renewed.clone());
        Some(renewed)
    }

    /// Logs each warning when it first appears, and only once even if several tunnels share it.
    pub fn log_new<'a>(&mut self, warnings: impl IntoIterator<Item = (&'a str, String)>) {
        let earlier = std::mem::take(&mut self.logged);
        for (tunnel, warning) in warnings {
            if self.logged.insert(warning.clone()) && !earlier.contains(&warning) {
                tracing::warn!(tunnel, "{warning}");
            }
        }
    }
}

async fn watch(
    mut state: (KeysByTunnel, Keyring),
    monitor: MonitorClient,
    poll_lock: Arc<Mutex<()>>,
    sender: mpsc::Sender<KeysByTunnel>,
) -> Option<()> {
    for poll_count in 0.. {
        let guard = poll_lock.lock().await;
        let changed = monitor.reread_key_files().await.ok()?;
        drop(guard);
        if !changed.is_empty() || poll_count % POLLS_PER_EXPIRY_CHECK == 0 {
            let renewed;
            // Parsing and verifying a large CRL is slow.
            (renewed, state) =
                spawn_blocking(move || (renew(&mut state.0, &mut state.1, changed), state)).await.ok()?;
            sender.send(renewed).await.ok()?;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    None
}

fn renew(keys: &mut KeysByTunnel, keyring: &mut Keyring, changed: Vec<(PathBuf, Contents)>) -> KeysByTunnel {
    let paths: HashSet<_> = changed.iter().map(|(path, _)| path.clone()).collect();
    for (path, contents) in changed {
        tracing::info!("{} has changed", path.display());
        keyring.insert(path, contents);
    }
    let affected = keys.iter_mut().filter(|(_, keys)| keys.paths().any(|path| paths.contains(path)));
    let renew = |(&tunnel, keys): (&usize, &mut TunnelKeys)| {
        keyring.renew(keys);
        (tunnel, keys.clone())
    };
    affected.map(renew).collect()
}
