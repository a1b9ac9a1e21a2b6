//! Stores the last addresses of peers with `remote = "any"`, so that a restarted hub can initiate to them before their
//! DPD times out.

use std::time::Duration;

use sprat_config::{Remote, Tunnel};
use sprat_privsep::MonitorClient;
use sprat_privsep::state::{LastSeen, PeerState, PersistentState};
use tokio::sync::watch;

use super::registry::TunnelRegistry;

pub struct PeerAddressCache(watch::Sender<PeerState>);

/// The minimum interval between saves, so that a thousand new peers cost only a few writes.
const SAVE_INTERVAL: Duration = Duration::from_millis(250);

impl PeerAddressCache {
    /// The file is only an optimization, so no error in it is fatal.
    pub async fn load(monitor: MonitorClient, registry: &TunnelRegistry) -> Self {
        let mut state = PeerState::empty();
        if registry.iter().any(|(_, tunnel)| tunnel.remote == Remote::Any) {
            match monitor.load_state().await {
                Ok(loaded) => state = loaded,
                Err(error) => tracing::warn!("{error:#}; it will be replaced, and the peers must call first"),
            }
        }
        let (sender, changes) = watch::channel(state);
        tokio::spawn(save_on_change(changes, monitor));
        Self(sender)
    }

    pub fn retain_registered(&self, registry: &TunnelRegistry) {
        let has_dynamic_address =
            |name: &str| registry.find(name).is_some_and(|tunnel| registry[tunnel].remote == Remote::Any);
        self.0.send_if_modified(|state| {
            let before = state.peers.len();
            state.peers.retain(|name, _| has_dynamic_address(name));
            state.peers.len() < before
        });
    }

    pub fn get_last_path(&self, tunnel: &Tunnel) -> Option<sprat_ike::Path> {
        self.0.borrow().peers.get(&tunnel.name).map(|&LastSeen { local, remote }| sprat_ike::Path { local, remote })
    }

    pub fn record_path(&self, tunnel: &Tunnel, sprat_ike::Path { local, remote }: sprat_ike::Path) {
        let seen = LastSeen { local, remote };
        if tunnel.remote == Remote::Any {
            self.0.send_if_modified(|state| state.peers.insert(tunnel.name.clone(), seen) != Some(seen));
        }
    }
}

async fn save_on_change(mut changes: watch::Receiver<PeerState>, monitor: MonitorClient) {
    let mut is_failing = false;
    while changes.changed().await.is_ok() {
        let state = changes.borrow_and_update().clone();
        let saved = monitor.save_state(&state).await;
        if let (Err(error), false) = (&saved, std::mem::replace(&mut is_failing, saved.is_err())) {
            tracing::warn!("{error:#}; after a restart the peers must call first");
        }
        tokio::time::sleep(SAVE_INTERVAL).await;
    }
}
