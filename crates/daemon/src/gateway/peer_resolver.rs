//! Resolves a peer's address and the local address towards it, in tasks that do not block the control plane.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use sprat_config::{Remote, Tunnel};
use sprat_packet_io::socket::OuterPath;
use sprat_privsep::MonitorClient;
use tokio::task::{AbortHandle, JoinSet};

use super::registry::TunnelRegistry;

pub struct PeerResolver {
    registry: Arc<TunnelRegistry>,
    monitor: MonitorClient,
    /// For each tunnel, the number of lookups so far and the handle of the last one.
    attempts: HashMap<usize, (usize, AbortHandle)>,
    lookups: JoinSet<(usize, ResolveResult)>,
}

/// The outer path to the peer, and the peer's address.
pub type ResolvedPath = (OuterPath, IpAddr);
pub type ResolveResult = Result<ResolvedPath, String>;

/// Thousands of sequential round trips to the monitor would take a second.
const MAX_CONCURRENT_LOOKUPS: usize = 64;

impl PeerResolver {
    pub fn new(monitor: MonitorClient) -> Self {
        Self { registry: Arc::default(), monitor, attempts: HashMap::new(), lookups: JoinSet::new() }
    }

    pub fn set_registry(&mut self, registry: Arc<TunnelRegistry>) {
        self.registry = registry;
    }

    pub fn tunnel(&self, index: usize) -> &Tunnel {
        &self.registry[index]
    }

    pub async fn resolve_now(&self, tunnels: Vec<usize>) -> Vec<(usize, ResolveResult)> {
        let result = async |tunnel| (tunnel, resolve_path(&self.registry[tunnel], &self.monitor, 0).await);
        stream::iter(tunnels).map(result).buffered(MAX_CONCURRENT_LOOKUPS).collect().await
    }

    /// Starts a lookup after `delay`. [`wait_for_results`](Self::wait_for_results) returns the result.
    pub fn resolve_after(&mut self, tunnel: usize, delay: Duration) {
        let (registry, monitor) = (self.registry.clone(), self.monitor.clone());
        let attempt = self.attempts.get(&tunnel).map_or(0, |(count, _)| *count);
        let lookup = self.lookups.spawn(async move {
            tokio::time::sleep(delay).await;
            (tunnel, resolve_path(&registry[tunnel], &monitor, attempt).await)
        });
        self.attempts.insert(tunnel, (attempt + 1, lookup));
    }

    /// Cancels the tunnel's lookup, so that no result of it is returned.
    pub fn cancel_lookup(&mut self, tunnel: usize) {
        if let Some((_, lookup)) = self.attempts.remove(&tunnel) {
            lookup.abort();
        }
    }

    /// Waits for a lookup to finish, and returns the results of all that have finished.
    pub async fn wait_for_results(&mut self) -> Vec<(usize, ResolveResult)> {
        let Some(first) = self.lookups.join_next_with_id().await else { return std::future::pending().await };
        let finished = [first].into_iter().chain(std::iter::from_fn(|| self.lookups.try_join_next_with_id()));
        let is_current = |id, tunnel| self.attempts.get(&tunnel).is_some_and(|(_, lookup)| lookup.id() == id);
        finished.flatten().filter(|(id, (tunnel, _))| is_current(*id, *tunnel)).map(|(_, result)| result).collect()
    }
}

/// Rotates through a name's addresses on successive attempts, so that an unreachable one does not hide a reachable one.
async fn resolve_path(tunnel: &Tunnel, monitor: &MonitorClient, attempt: usize) -> ResolveResult {
    let mut candidates: Vec<SocketAddr> = match &tunnel.remote {
        Remote::Address(address) => vec![(*address, sprat_ike::PORT).into()],
        Remote::Name(name) => {
            let found = crate::resolver::resolve_name(monitor, name).await;
            let found =
                found.map_err(|error| format!("cannot look up {name}: {error}; check the name and the resolver"))?;
            found.into_iter().map(|address| (address, sprat_ike::PORT).into()).collect()
        }
        Remote::Any => Vec::new(),
    };
    let offset = attempt.checked_rem(candidates.len()).unwrap_or(0);
    candidates.rotate_left(offset);
    let mut failure = format!("{} has no address", tunnel.remote);
    for remote in candidates {
        match monitor.find_path(tunnel.local, remote).await {
            Ok(_) if would_loop(tunnel, monitor, remote.ip()).await => {
                let remote = remote.ip();
                failure = format!(
                    "the route to {remote} leads into the tunnel's own interface; add a route to it by the uplink"
                )
            }
            Ok(path) => return Ok((path, remote.ip())),
            Err(error) => {
                failure = format!("cannot reach {}: {error}; check this host's addresses and routes", remote.ip())
            }
        }
    }
    Err(failure)
}

async fn would_loop(tunnel: &Tunnel, monitor: &MonitorClient, remote: IpAddr) -> bool {
    let Some(interface) = tunnel.interface.clone() else { return false };
    monitor.is_routed_into(interface, tunnel.local, remote).await.unwrap_or(false)
}
