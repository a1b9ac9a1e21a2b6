//! Revocation by CRLs from the peer's distribution points, for tunnels that have no CRL of their own.
//!
//! A fetch starts only after the peer's certification path and its AUTH payload have verified. The handshake is
//! suspended until the fetch ends, so no Child SA exists before the result. If the fetch fails the peer connects, and
//! the fetch is repeated while the session lasts.

pub mod cache;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use sprat_pki::{AuthError, CrlSource, FetchedCrl, RevocationCheck};
use tracing::warn;

use self::cache::{CrlCache, MAX_REFRESH_INTERVAL};
use crate::config::TunnelConfig;
use crate::event::Event;
use crate::failure::Failure;
use crate::negotiation::authentication::AuthenticatedPeer;
use crate::services::Services;
use crate::services::timers::Timer;
use crate::types::IkeSpi;

#[derive(Default)]
pub struct RevocationChecker {
    cache: CrlCache,
    /// By the local SPI of the handshake.
    suspended_handshakes: BTreeMap<IkeSpi, HandshakeFetches>,
    logged_warnings: HashSet<String>,
}

struct HandshakeFetches {
    pending: Vec<CrlSource>,
    /// These must stay cached until the handshake resumes.
    sources: Vec<CrlSource>,
}

/// Much shorter than the time for which an initiator retransmits IKE_AUTH.
pub const SUSPEND_TIMEOUT: Duration = Duration::from_secs(10);

impl RevocationChecker {
    /// Stores the `result` of a fetch, and returns the SPIs of the suspended handshakes that can now resume.
    pub fn complete_fetch(
        &mut self,
        services: &Services,
        source: &CrlSource,
        result: Result<FetchedCrl, String>,
    ) -> Vec<IkeSpi> {
        self.cache.complete_fetch(services.now, services.get_wall_time(), source, result);
        let mut ready_spis = Vec::new();
        for (&spi, fetches) in &mut self.suspended_handshakes {
            fetches.pending.retain(|pending| pending != source);
            if fetches.pending.is_empty() {
                ready_spis.push(spi);
            }
        }
        ready_spis
    }

    /// Consults only the cache. A CRL that revokes `peer` is refreshed if due: a certificate hold can be released.
    pub fn check_peer(
        &mut self,
        services: &mut Services,
        config: &TunnelConfig,
        peer: &AuthenticatedPeer,
    ) -> Result<(), Failure> {
        let Some((check, failure)) = self.find_revocation(config, peer) else { return Ok(()) };
        for source in &check.sources {
            self.cache.retain_source(source);
            if self.cache.get_fetch_time(source).is_some_and(|time| time <= services.now) {
                self.request_fetch(services, source);
            }
        }
        Err(failure)
    }

    /// Returns the check by which a cached CRL revokes `peer`, and the failure to report.
    pub fn find_revocation<'a>(
        &self,
        config: &TunnelConfig,
        peer: &'a AuthenticatedPeer,
    ) -> Option<(&'a RevocationCheck, Failure)> {
        let check = select_checks(config, peer).iter().find(|check| self.cache.is_revoked(check))?;
        Some((
            check,
            Failure::Untrusted(peer.identity.clone(), AuthError::Revoked(check.certificate.subject().clone())),
        ))
    }

    /// Starts the fetches that the handshake with local SPI `spi` must wait for. Returns false if there are none.
    pub fn try_suspend_handshake(
        &mut self,
        services: &mut Services,
        spi: IkeSpi,
        config: &TunnelConfig,
        peer: &AuthenticatedPeer,
    ) -> bool {
        let (mut pending, mut sources) = (Vec::new(), Vec::new());
        for check in select_checks(config, peer) {
            for source in &check.sources {
                self.cache.insert_source(services.now, source);
                sources.push(source.clone());
            }
            pending.extend(self.cache.list_required_sources(services.now, check));
        }
        if pending.is_empty() {
            return false;
        }
        for source in &pending {
            self.request_fetch(services, source);
        }
        self.suspended_handshakes.insert(spi, HandshakeFetches { pending, sources });
        services.timers.set(Timer::ResumeAuth(spi), services.now + SUSPEND_TIMEOUT);
        true
    }

    pub fn end_suspension(&mut self, services: &mut Services, spi: IkeSpi) {
        self.suspended_handshakes.remove(&spi);
        services.timers.cancel(Timer::ResumeAuth(spi));
    }

    #[cfg(test)]
    pub fn has_suspended_handshakes(&self) -> bool {
        !self.suspended_handshakes.is_empty()
    }

    /// For the peer of a new session. Failed fetches are retried soon, since the server may be behind this tunnel.
    pub fn monitor_peer(&mut self, services: &mut Services, config: &TunnelConfig, peer: &AuthenticatedPeer) {
        for source in iter_sources(config, peer) {
            self.cache.reset_backoff(services.now, source);
            self.schedule_fetch(services, source);
        }
        self.log_warnings(services, config, peer);
    }

    /// Has the CRLs of `peer` fetched now, after a change to the tunnel's authentication or a reload.
    pub fn expire_peer_crls(&mut self, services: &mut Services, config: &TunnelConfig, peer: &AuthenticatedPeer) {
        for source in iter_sources(config, peer) {
            self.cache.expire_source(services.now, source);
        }
        if !select_checks(config, peer).is_empty() {
            services.timers.set_at_latest(Timer::RecheckCrls, services.now);
        }
    }

    /// Keeps the CRLs of all connected `peers` current, and makes the others evictable.
    pub fn refresh_crls(&mut self, services: &mut Services, peers: &[(&TunnelConfig, &AuthenticatedPeer)]) {
        let sources: Vec<_> = peers.iter().flat_map(|(config, peer)| iter_sources(config, peer)).collect();
        // Everything in use is marked before `schedule_fetch` can evict anything.
        self.cache.release_entries();
        for source in
            sources.iter().copied().chain(self.suspended_handshakes.values().flat_map(|fetches| &fetches.sources))
        {
            self.cache.retain_source(source);
        }
        for source in sources {
            self.schedule_fetch(services, source);
        }
        let mut current_warnings = HashSet::new();
        for (config, peer) in peers {
            current_warnings.extend(self.log_warnings(services, config, peer));
        }
        self.logged_warnings = current_warnings;
    }

    pub fn list_warnings(&self, config: &TunnelConfig, peer: &AuthenticatedPeer) -> Vec<String> {
        select_checks(config, peer).iter().filter_map(|check| self.cache.format_warning(check)).collect()
    }

    /// Logs each warning once, however many tunnels share it. Returns the warnings for `peer`.
    fn log_warnings(
        &mut self,
        services: &mut Services,
        config: &TunnelConfig,
        peer: &AuthenticatedPeer,
    ) -> Vec<String> {
        let warnings = self.list_warnings(config, peer);
        for warning in &warnings {
            if self.logged_warnings.insert(warning.clone()) {
                warn!(tunnel = config.name, "{warning}");
            }
            // `refresh_crls` removes the warnings that no longer apply.
            services.timers.set_at_latest(Timer::RecheckCrls, services.now + MAX_REFRESH_INTERVAL);
        }
        warnings
    }

    fn schedule_fetch(&mut self, services: &mut Services, source: &CrlSource) {
        self.cache.insert_source(services.now, source);
        match self.cache.get_fetch_time(source) {
            Some(time) if time <= services.now => self.request_fetch(services, source),
            Some(time) => services.timers.set_at_latest(Timer::RecheckCrls, time),
            None => {}
        }
    }

    fn request_fetch(&mut self, services: &mut Services, source: &CrlSource) {
        if self.cache.start_fetch(source) {
            services.events.push_back(Event::FetchCrl(source.clone()));
        }
    }
}

fn select_checks<'a>(config: &TunnelConfig, peer: &'a AuthenticatedPeer) -> &'a [RevocationCheck] {
    let trust = config.authentication.trust();
    trust.zip(peer.signer.as_ref()).map_or(&[], |(trust, signer)| trust.select_revocation_checks(signer))
}

fn iter_sources<'a>(
    config: &TunnelConfig,
    peer: &'a AuthenticatedPeer,
) -> impl Iterator<Item = &'a CrlSource> + use<'a> {
    select_checks(config, peer).iter().flat_map(|check| &check.sources)
}
