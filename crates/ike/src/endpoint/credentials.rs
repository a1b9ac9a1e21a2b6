//! The operations on keys and certificates: new credentials, fetched CRLs and the export of IKE SA keys.

use std::collections::BTreeSet;
use std::time::{Instant, SystemTime};

use sprat_pki::{CrlSource, FetchedCrl};

use super::Endpoint;
use crate::context::Context;
use crate::negotiation::authentication::Authentication;
use crate::services::key_log::IkeSaKeys;
use crate::services::timers::Timer;
use crate::types::{IkeSpi, SessionId, TunnelId};
use crate::v2::sa::IkeSa;

impl Endpoint {
    /// Sets the wall-clock time at `now`, for certificate validation. Before the first call no certificate is valid.
    pub fn set_wall_clock(&mut self, now: Instant, date: SystemTime) {
        self.services.wall_clock = (now, date);
    }

    /// Replaces a tunnel's keys, certificates or CRLs. A session remains unless its peer is no longer trusted.
    pub fn set_authentication(&mut self, now: Instant, tunnel: TunnelId, authentication: Authentication) {
        self.services.now = now;
        self.tunnels.update_config(tunnel, |config| config.authentication = authentication);
        for id in self.tunnels[tunnel].list_used_sessions() {
            self.update_session(id, |session, context| session.recheck_peer(context, tunnel));
        }
        for id in self.list_unrevoked_sessions(tunnel) {
            self.crls.expire_peer_crls(&mut self.services, &self.tunnels[tunnel].config, self.sessions[&id].peer());
        }
    }

    /// Completes [`Event::FetchCrl`]. An error is the cause, as printable text.
    pub fn complete_crl_fetch(&mut self, now: Instant, source: &CrlSource, result: Result<FetchedCrl, String>) {
        self.services.now = now;
        if self.is_shut_down {
            return;
        }
        for spi in self.crls.complete_fetch(&self.services, source, result) {
            self.resume_auth(spi);
        }
        self.recheck_crls();
    }

    /// Sets whether the keys of deleted IKE SAs are kept. Only those can decrypt a capture of a failed handshake.
    pub fn set_key_log_enabled(&mut self, is_enabled: bool) {
        self.services.key_log.set_enabled(is_enabled);
    }

    /// Returns the keys in the key log, and those of the existing IKE SAs.
    pub fn export_keys(&self) -> Vec<IkeSaKeys> {
        self.services.key_log.iter().cloned().chain(self.iter_ike_sas().map(IkeSa::export_keys)).collect()
    }

    /// Resumes the IKE_AUTH exchange with local SPI `spi`, which was waiting for CRLs.
    pub(super) fn resume_auth(&mut self, spi: IkeSpi) {
        self.crls.end_suspension(&mut self.services, spi);
        let context = &mut Context { services: &mut self.services, tunnels: &mut self.tunnels };
        if let Some(initiator) = self.initiators.remove(&spi) {
            let progress = initiator.resume_auth(context, &mut self.crls);
            self.store_initiator(progress);
        } else if let Some(established) =
            self.half_open.update(spi, |responder| responder.resume_auth(context, &mut self.crls))
        {
            self.add_session(*established);
        }
    }

    /// Revokes the sessions of revoked peers, and keeps the CRLs of the others current.
    pub(super) fn recheck_crls(&mut self) {
        self.services.timers.cancel(Timer::RecheckCrls);
        let mut valid_sessions = Vec::new();
        for tunnel in self.tunnels.iter_ids() {
            for id in self.list_unrevoked_sessions(tunnel) {
                match self.crls.find_revocation(&self.tunnels[tunnel].config, self.sessions[&id].peer()) {
                    Some((_, failure)) => {
                        _ = self.update_session(id, |session, context| session.revoke(context, Some(failure)))
                    }
                    None => valid_sessions.push((tunnel, id)),
                }
            }
        }
        let peers: Vec<_> = valid_sessions
            .iter()
            .map(|(tunnel, id)| (&*self.tunnels[*tunnel].config, self.sessions[id].peer()))
            .collect();
        self.crls.refresh_crls(&mut self.services, &peers);
    }

    fn list_unrevoked_sessions(&self, tunnel: TunnelId) -> BTreeSet<SessionId> {
        let mut ids = self.tunnels[tunnel].list_used_sessions();
        ids.retain(|id| !self.sessions[id].is_revoked());
        ids
    }
}
