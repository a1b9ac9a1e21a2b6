//! IKE_AUTH, which authenticates both peers and creates the first Child SA (RFC 7296 section 1.2).

use sprat_pki::certificate_request;

use crate::config::TunnelConfig;
use crate::context::Context;
use crate::event::Discard;
use crate::failure::Failure;
use crate::negotiation::authentication::AuthenticatedPeer;
use crate::negotiation::identity::Identity;
use crate::negotiation::proposal::{EspProposal, Pfs};
use crate::revocation::RevocationChecker;
use crate::services::Services;
use crate::services::timers::Timer;
use crate::tunnel::may_split_selectors;
use crate::types::{ChildSpi, IkeSpi, Path, Role, TunnelId};
use crate::v2::auth_payload::{build_auth_payloads, verify_auth_payload};
use crate::v2::child_negotiation::{
    NegotiatedChildSa, NewChildSa, apply_grouping, build_selector_payloads, check_encapsulation, read_selectors,
};
use crate::v2::handshake::{CrlWait, Established, Handled, Initiator, InitiatorPhase, Progress, Responder};
use crate::v2::request::HANDSHAKE_TIMEOUT;
use crate::v2::session::Session;
use crate::v2::wire::{Exchange, Header, NotifyKind, Payload, Payloads};

impl Initiator {
    pub(in crate::v2) fn start_auth(mut self, context: &mut Context) -> Progress<Self> {
        let (tunnel, path) = (&context.tunnels[self.tunnel], self.sa.path);
        let config = &tunnel.config;
        let identity = config.get_local_identity(path.local.ip()).emit();
        let result = check_encapsulation(config, &self.sa)
            .and_then(|()| build_auth_payloads(&config.authentication, &self.transcript, Role::Initiator, &identity));
        let (certificates, auth) = match result {
            Ok(payloads) if !tunnel.is_disabled() => payloads,
            result => return self.fail(context, result.err()),
        };
        let mut payloads = [vec![Payload::InitiatorId(identity)], certificates].concat();
        // INITIAL_CONTACT applies to a pair of identities, so it would delete the other tunnels that share them.
        let peer_identity = config.get_remote_identity(path.remote.ip());
        if tunnel.list_own_sessions().is_empty() && !context.tunnels.peers.is_identity_shared(&peer_identity) {
            payloads.push(NotifyKind::INITIAL_CONTACT.into());
        }
        payloads.extend(certificate_request(config.authentication.trust()).map(Payload::CertificateRequest));
        payloads.extend(config.remote_id.as_ref().map(|identity| Payload::ResponderId(identity.emit())));
        let inbound_spi = context.services.generate_child_spi();
        payloads.extend([
            auth,
            Payload::Proposals(EspProposal::build_offer(&config.esp, Pfs::Impossible, None, inbound_spi)),
        ]);
        payloads.extend(build_selector_payloads(Role::Initiator, &apply_grouping(config, config.selectors.clone())));
        self.sa.send_request(context.services, Exchange::AUTH, Payloads(payloads), HANDSHAKE_TIMEOUT);
        self.enter_phase(context.services, InitiatorPhase::Auth { inbound_spi })
    }

    pub(in crate::v2) fn handle_auth_response(
        self,
        context: &mut Context,
        crls: &mut RevocationChecker,
        inbound_spi: ChildSpi,
        response: Payloads,
        crl_wait: CrlWait,
    ) -> Progress<Self> {
        let (tunnel, config) = (self.tunnel, context.tunnels.get_config(self.tunnel));
        if let (None, Some(error)) = (response.find_auth(), response.find_error()) {
            let failure = match error {
                NotifyKind::AUTHENTICATION_FAILED => Failure::from_auth_rejection(&config, self.sa.path.local.ip()),
                _ => error.into(),
            };
            return self.fail(context, Some(failure));
        }
        let peer = match self.authenticate_responder(context.services, crls, &config, &response) {
            Ok(peer) => peer,
            Err(failure) => {
                return self.abort(
                    context,
                    vec![NotifyKind::AUTHENTICATION_FAILED.into(), Payload::DeleteIke],
                    Some(failure),
                );
            }
        };
        context.tunnels[tunnel].last_identity = Some(peer.identity.to_string());
        let negotiated = NegotiatedChildSa::from_response(&config, Pfs::Impossible, &response);
        let may_try_pairs = matches!(negotiated, Err(Failure::SelectorsRejected(_))) && may_split_selectors(&config);
        if context.tunnels[tunnel].is_disabled() || (negotiated.is_err() && !may_try_pairs) {
            return self.abort(context, vec![Payload::DeleteIke], negotiated.err());
        }
        if try_suspend(context, crls, self.sa.get_local_spi(), tunnel, &peer, crl_wait) {
            return self.enter_phase(context.services, InitiatorPhase::Suspended { inbound_spi, response });
        }

        context.tunnels[tunnel].end_initiation();
        let nonces = self.transcript.nonces;
        let mut session = Session::establish(context, crls, self.sa, tunnel, peer, self.start_serial, &nonces);
        if let Ok(negotiated) = negotiated {
            session.install_child(
                context,
                NewChildSa::from_auth(tunnel, Role::Initiator, inbound_spi, negotiated, nonces),
            );
            context.tunnels[tunnel].start_sending(context.services, inbound_spi);
        }
        session.apply_auth_lifetime(context.services, &response);
        session.start_round(context);
        let is_initial_contact = response.has_notify(NotifyKind::INITIAL_CONTACT);
        Progress::Established(Box::new(Established { session, is_initial_contact, child_failure: None }))
    }

    fn authenticate_responder(
        &self,
        services: &mut Services,
        crls: &mut RevocationChecker,
        config: &TunnelConfig,
        response: &Payloads,
    ) -> Result<AuthenticatedPeer, Failure> {
        let sent =
            response.find_identity(Role::Responder).and_then(Identity::parse).ok_or(Failure::ProtocolViolation)?;
        let expected = config.get_remote_identity(self.sa.path.remote.ip());
        if sent != expected {
            return Err(Failure::WrongIdentity { sent, expected });
        }
        let peer = verify_auth_payload(
            &config.authentication,
            &self.transcript,
            Role::Responder,
            response,
            services.get_wall_time(),
        )?;
        crls.check_peer(services, config, &peer)?;
        Ok(peer)
    }

    /// Ends an initiation that the responder considers successful, by sending it `payloads` (section 2.21.2).
    fn abort(mut self, context: &mut Context, payloads: Vec<Payload>, failure: Option<Failure>) -> Progress<Self> {
        self.sa.send_request(context.services, Exchange::INFORMATIONAL, Payloads(payloads), HANDSHAKE_TIMEOUT);
        context.tunnels[self.tunnel].fail_initiation(context.services, failure);
        self.enter_phase(context.services, InitiatorPhase::Closing)
    }
}

impl Responder {
    pub(in crate::v2) fn handle_auth_request(
        mut self,
        context: &mut Context,
        crls: &mut RevocationChecker,
        path: Path,
        header: &Header,
        request: Payloads,
        crl_wait: CrlWait,
    ) -> Handled<Self> {
        let Some((tunnel, peer)) = self.authenticate_initiator(context, crls, path, &request) else {
            return self.reject_auth(context.services, path, header);
        };
        if try_suspend(context, crls, self.sa.get_local_spi(), tunnel, &peer, crl_wait) {
            self.suspended_request = Some((path, *header, request));
            return (Progress::Pending(self), Ok(()));
        }
        let config = context.tunnels.get_config(tunnel);
        let mut payloads = match self.build_responder_auth(&config, path) {
            Ok(payloads) => payloads,
            Err(failure) => {
                context.tunnels[tunnel].record_failure(context.services, failure);
                return self.reject_auth(context.services, path, header);
            }
        };

        context.services.timers.cancel(Timer::RemoveIkeSa(self.sa.get_local_spi()));
        self.sa.path = path;
        let (negotiated, nonces) =
            (NegotiatedChildSa::from_request(&config, &self.sa, Pfs::Impossible, &request), self.transcript.nonces);
        let mut session = Session::establish(context, crls, self.sa, tunnel, peer, self.start_serial, &nonces);
        let child_failure = match negotiated {
            Ok(negotiated) => {
                let inbound_spi = context.services.generate_child_spi();
                payloads.push(negotiated.choice.build_response(inbound_spi).into());
                payloads.extend(build_selector_payloads(Role::Responder, &negotiated.selectors));
                session.install_child(
                    context,
                    NewChildSa::from_auth(tunnel, Role::Responder, inbound_spi, negotiated, nonces),
                );
                context.tunnels[tunnel].start_uncovered_children(context.services);
                None
            }
            Err((error, failure)) => {
                payloads.push(error.into());
                Some(failure)
            }
        };
        session.send_response(context.services, path, header, Payloads(payloads));
        context.tunnels[tunnel].schedule_round(context.services, session.id());
        let is_initial_contact = request.has_notify(NotifyKind::INITIAL_CONTACT);
        (Progress::Established(Box::new(Established { session, is_initial_contact, child_failure })), Ok(()))
    }

    /// The half-open SA remains until it expires, so that a retransmitted request gets the same response.
    fn reject_auth(mut self, services: &mut Services, path: Path, header: &Header) -> Handled<Self> {
        self.sa.send_response(services, path, header, NotifyKind::AUTHENTICATION_FAILED.into());
        (Progress::Pending(self), Err(Discard::AuthFailed))
    }

    /// Returns the IDr, CERT and AUTH payloads.
    fn build_responder_auth(&self, config: &TunnelConfig, path: Path) -> Result<Vec<Payload>, Failure> {
        let identity = config.get_local_identity(path.local.ip()).emit();
        let (certificates, auth) =
            build_auth_payloads(&config.authentication, &self.transcript, Role::Responder, &identity)?;
        Ok([vec![Payload::ResponderId(identity)], certificates, vec![auth]].concat())
    }

    /// Returns the tunnel for which the initiator is authenticated and authorized. Otherwise records the reason.
    fn authenticate_initiator(
        &self,
        context: &mut Context,
        crls: &mut RevocationChecker,
        path: Path,
        request: &Payloads,
    ) -> Option<(TunnelId, AuthenticatedPeer)> {
        let (tunnel, peer) = self.verify_against_candidates(context, path, request)?;
        let (config, suite) = (context.tunnels.get_config(tunnel), self.sa.suite);
        context.tunnels[tunnel].last_identity = Some(peer.identity.to_string());
        if let Err(failure) = crls.check_peer(context.services, &config, &peer) {
            context.tunnels[tunnel].record_failure(context.services, failure);
            return None;
        }
        if !config.ike.iter().any(|proposal| proposal.allows(suite)) {
            context.tunnels.peers.set_preferred_tunnel(tunnel, path.remote.ip());
            context.tunnels[tunnel].record_failure(context.services, Failure::from_disallowed_suite(&config, suite));
            return None;
        }
        (!context.tunnels[tunnel].is_disabled()).then_some((tunnel, peer))
    }

    /// Returns the first candidate tunnel under which AUTH verifies. Otherwise records the first one's failure.
    fn verify_against_candidates(
        &self,
        context: &mut Context,
        path: Path,
        request: &Payloads,
    ) -> Option<(TunnelId, AuthenticatedPeer)> {
        let mut first_failure = None;
        for tunnel in find_candidate_tunnels(context, path, request)? {
            let authentication = &context.tunnels[tunnel].config.authentication;
            match verify_auth_payload(
                authentication,
                &self.transcript,
                Role::Initiator,
                request,
                context.services.get_wall_time(),
            ) {
                Ok(peer) => return Some((tunnel, peer)),
                Err(failure) => first_failure.get_or_insert((tunnel, failure)),
            };
        }
        let (tunnel, failure) = first_failure?;
        context.tunnels[tunnel].record_failure(context.services, failure);
        None
    }
}

/// Returns the tunnels that match the unverified identities in `request`, best first. If none does, records why.
fn find_candidate_tunnels(context: &mut Context, path: Path, request: &Payloads) -> Option<Vec<TunnelId>> {
    let parse_identity = |role| request.find_identity(role).and_then(Identity::parse);
    let (peer, requested) = (parse_identity(Role::Initiator)?, parse_identity(Role::Responder));
    let (local_ip, remote_ip, offered) = (path.local.ip(), path.remote.ip(), read_selectors(Role::Responder, request));
    let is_requested = |_, config: &TunnelConfig| {
        requested.as_ref().is_none_or(|requested| *requested == config.get_local_identity(local_ip))
    };
    let mut candidates = context.tunnels.peers.find_tunnels(&peer, remote_ip, &offered, is_requested);
    candidates
        .sort_by_key(|tunnel| context.tunnels[*tunnel].config.local_address.is_some_and(|address| address != local_ip));
    if !candidates.is_empty() {
        return Some(candidates);
    }
    match (context.tunnels.peers.find_tunnels(&peer, remote_ip, &offered, |_, _| true).first(), requested) {
        (Some(&tunnel), Some(requested)) => {
            let local = context.tunnels[tunnel].config.get_local_identity(local_ip);
            context.tunnels[tunnel]
                .record_failure(context.services, Failure::WrongLocalIdentity { peer, requested, local });
        }
        _ => context.tunnels.record_unauthenticated_failure(context.services, path, &offered, |config| {
            Failure::WrongIdentity { sent: peer.clone(), expected: config.get_remote_identity(remote_ip) }
        }),
    }
    None
}

/// Starts the CRL fetches that the handshake with local SPI `spi` must wait for. Returns false if it can continue.
fn try_suspend(
    context: &mut Context,
    crls: &mut RevocationChecker,
    spi: IkeSpi,
    tunnel: TunnelId,
    peer: &AuthenticatedPeer,
    crl_wait: CrlWait,
) -> bool {
    let tunnel = &context.tunnels[tunnel];
    // Waiting for a certificate that is already in use would withhold nothing, and would interrupt traffic during
    // reauthentication.
    crl_wait == CrlWait::Allowed
        && !tunnel.is_certificate_in_use(peer)
        && crls.try_suspend_handshake(context.services, spi, &tunnel.config, peer)
}
