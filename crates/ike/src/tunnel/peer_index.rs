//! The Peer Authorization Database lookup: finds an initiator's tunnel without scanning all tunnels.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::net::IpAddr;
use std::sync::Arc;

use sprat_ipsec::{Selector, Selectors};
use sprat_pki::certificate_request;

use crate::config::TunnelConfig;
use crate::negotiation::identity::Identity;
use crate::negotiation::narrowing::{covers, narrow};
use crate::negotiation::proposal::IkeProposal;
use crate::types::TunnelId;

#[derive(Default)]
pub struct PeerIndex {
    entries: BTreeMap<TunnelId, TunnelEntry>,
    /// The distinct ways of responding to IKE_SA_INIT: the proposals, and whether UDP is forced.
    policies: Vec<(Vec<IkeProposal>, bool)>,
    by_address: HashMap<IpAddr, AddressEntry>,
    /// Tunnels whose peer may initiate from any address.
    any_address: AddressEntry,
    /// Responder-only tunnels with no configured peer address.
    responder_only: BTreeSet<TunnelId>,
    /// The key `None` holds the responder-only tunnels that expect any initiator's address as its identity.
    by_identity: HashMap<Option<Identity>, BTreeSet<TunnelId>>,
    by_selectors: HashMap<SelectorKey, BTreeSet<TunnelId>>,
    /// Computed on first use.
    certificate_request: Option<Option<Vec<u8>>>,
}

struct TunnelEntry {
    config: Arc<TunnelConfig>,
    /// An index into `policies`.
    policy: usize,
    address: Option<IpAddr>,
}

#[derive(Default)]
struct AddressEntry {
    by_policy: BTreeMap<usize, BTreeSet<TunnelId>>,
    preferred: Option<TunnelId>,
}

type SelectorKey = (Option<Identity>, Vec<Selector>, Vec<Selector>);

/// Bounds the work that one unauthenticated message can cause.
const MAX_CANDIDATES: usize = 16;

impl PeerIndex {
    pub fn insert(&mut self, tunnel: TunnelId, config: Arc<TunnelConfig>) {
        let is_same_policy = |(ike, forces_udp): &(_, _)| (ike, *forces_udp) == (&config.ike, config.forces_udp());
        let policy = self.policies.iter().position(is_same_policy).unwrap_or_else(|| {
            self.policies.push((config.ike.clone(), config.forces_udp()));
            self.policies.len() - 1
        });
        let address = config.remote_address;
        if address.is_none() && (config.remote_id.is_some() || !config.is_initiation_enabled) {
            self.any_address.by_policy.entry(policy).or_default().insert(tunnel);
        }
        if address.is_none() && !config.is_initiation_enabled {
            self.responder_only.insert(tunnel);
        }
        self.entries.insert(tunnel, TunnelEntry { config, policy, address });
        self.index_tunnel(tunnel);
        self.certificate_request = None;
    }

    pub fn remove(&mut self, tunnel: TunnelId) {
        self.unindex_tunnel(tunnel);
        self.any_address.remove(tunnel);
        self.responder_only.remove(&tunnel);
        self.entries.remove(&tunnel);
        self.certificate_request = None;
    }

    /// `config` must not differ in anything by which tunnels are indexed.
    pub fn update(&mut self, tunnel: TunnelId, config: Arc<TunnelConfig>) {
        self.entries.entry(tunnel).and_modify(|entry| entry.config = config);
        self.certificate_request = None;
    }

    /// Names the CAs of all tunnels, because a responder sends CERTREQ before it knows the initiator's identity.
    pub fn get_certificate_request(&mut self) -> Option<Vec<u8>> {
        let trusts = self.entries.values().filter_map(|entry| entry.config.authentication.trust());
        self.certificate_request.get_or_insert_with(|| certificate_request(trusts)).clone()
    }

    /// Whether `address` is a tunnel's configured or last known peer address.
    pub fn is_known_address(&self, address: IpAddr) -> bool {
        self.by_address.contains_key(&address)
    }

    /// Whether any tunnel accepts an initiator at `address`.
    pub fn accepts_address(&self, address: IpAddr) -> bool {
        self.is_known_address(address) || !self.any_address.by_policy.is_empty()
    }

    /// Records the current peer address of a tunnel that has no fixed one.
    pub fn set_peer_address(&mut self, tunnel: TunnelId, address: IpAddr) {
        if self.entries.get(&tunnel).is_some_and(|entry| entry.config.remote_address.is_none()) {
            self.unindex_tunnel(tunnel);
            self.entries.entry(tunnel).and_modify(|entry| entry.address = Some(address));
            self.index_tunnel(tunnel);
        }
    }

    /// The IKE suite is chosen before the initiator is identified. After a mismatch, this makes the next request from
    /// `address` use the proposals of `tunnel`.
    pub fn set_preferred_tunnel(&mut self, tunnel: TunnelId, address: IpAddr) {
        self.set_peer_address(tunnel, address);
        if let Some(bucket) = self.by_address.get_mut(&address) {
            bucket.preferred = Some(tunnel);
        }
    }

    /// Returns one config for each policy that applies to a request from `address`, the most probable first.
    pub fn list_sa_init_configs(&self, address: IpAddr) -> Vec<Arc<TunnelConfig>> {
        let entries = self.by_address.get(&address).into_iter().chain([&self.any_address]);
        let tunnels = entries
            .flat_map(|bucket| bucket.preferred.iter().chain(bucket.by_policy.values().flat_map(BTreeSet::first)));
        tunnels.map(|tunnel| self.entries[tunnel].config.clone()).collect()
    }

    pub fn iter_probable_tunnels(&self, address: IpAddr) -> impl Iterator<Item = TunnelId> {
        let bucket = self.by_address.get(&address);
        let responder_only = bucket.is_none().then_some(&self.responder_only);
        bucket.into_iter().flat_map(|bucket| bucket.by_policy.values()).chain(responder_only).flatten().copied()
    }

    /// Of the tunnels that expect `peer` at `address` and pass `filter`, returns those whose selectors match `offered`
    /// best.
    pub fn find_tunnels(
        &self,
        peer: &Identity,
        address: IpAddr,
        offered: &Selectors,
        filter: impl Fn(TunnelId, &TunnelConfig) -> bool,
    ) -> Vec<TunnelId> {
        let is_expected = |tunnel: &TunnelId| {
            let config = &self.entries[tunnel].config;
            config.remote_address.is_none_or(|fixed| fixed == address)
                && config.get_remote_identity(address) == *peer
                && filter(*tunnel, config)
        };
        let exact = self.by_selectors.get(&make_selector_key(Some(peer.clone()), offered)).into_iter().flatten();
        let exact: Vec<_> = exact.copied().filter(is_expected).take(MAX_CANDIDATES).collect();
        if !exact.is_empty() {
            return exact;
        }
        let named = [Some(peer.clone()), None].into_iter().flat_map(|key| self.by_identity.get(&key)).flatten();
        let score = |tunnel: TunnelId| {
            let configured = &self.entries[&tunnel].config.selectors;
            (covers(configured, offered), covers(offered, configured), narrow(configured, offered).is_some())
        };
        let scored: Vec<_> = named.copied().filter(is_expected).map(|tunnel| (score(tunnel), tunnel)).collect();
        let best = scored.iter().map(|(score, _)| *score).max();
        scored
            .iter()
            .filter(|(score, _)| Some(*score) == best)
            .map(|(_, tunnel)| *tunnel)
            .take(MAX_CANDIDATES)
            .collect()
    }

    pub fn is_identity_shared(&self, peer: &Identity) -> bool {
        self.by_identity.get(&Some(peer.clone())).is_some_and(|tunnels| tunnels.len() > 1)
    }

    fn index_tunnel(&mut self, tunnel: TunnelId) {
        let entry = &self.entries[&tunnel];
        if let Some(address) = entry.address {
            self.by_address.entry(address).or_default().by_policy.entry(entry.policy).or_default().insert(tunnel);
        }
        if entry.get_identity().is_some() || !entry.config.is_initiation_enabled {
            self.by_identity.entry(entry.get_identity()).or_default().insert(tunnel);
            self.by_selectors
                .entry(make_selector_key(entry.get_identity(), &entry.config.selectors))
                .or_default()
                .insert(tunnel);
        }
    }

    fn unindex_tunnel(&mut self, tunnel: TunnelId) {
        let entry = &self.entries[&tunnel];
        if let Some(address) = entry.address
            && let Some(bucket) = self.by_address.get_mut(&address)
        {
            bucket.remove(tunnel);
            if bucket.by_policy.is_empty() {
                self.by_address.remove(&address);
            }
        }
        remove_from_index(&mut self.by_identity, entry.get_identity(), tunnel);
        remove_from_index(
            &mut self.by_selectors,
            make_selector_key(entry.get_identity(), &entry.config.selectors),
            tunnel,
        );
    }
}

impl AddressEntry {
    fn remove(&mut self, tunnel: TunnelId) {
        self.preferred.take_if(|preferred| *preferred == tunnel);
        self.by_policy.retain(|_, tunnels| !(tunnels.remove(&tunnel) && tunnels.is_empty()));
    }
}

impl TunnelEntry {
    fn get_identity(&self) -> Option<Identity> {
        let resolved_address = self.address.filter(|_| self.config.is_initiation_enabled);
        self.config.remote_id.clone().or(self.config.remote_address.or(resolved_address).map(Identity::Address))
    }
}

fn make_selector_key(identity: Option<Identity>, selectors: &Selectors) -> SelectorKey {
    (identity, selectors.local.clone(), selectors.remote.clone())
}

fn remove_from_index<K: Hash + Eq>(index: &mut HashMap<K, BTreeSet<TunnelId>>, key: K, tunnel: TunnelId) {
    if index.get_mut(&key).is_some_and(|tunnels| tunnels.remove(&tunnel) && tunnels.is_empty()) {
        index.remove(&key);
    }
}
