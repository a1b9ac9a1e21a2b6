//! IKE_SA_INIT (RFC 7296 section 1.2). No rejection is authenticated, so none ends an initiation.
//!
//! Some peers reject or ignore a whole request that has the transform type of ML-KEM, so the initiator alternates
//! offers with and without it. A peer that was only unreachable must not get the weaker offer: a response to that is
//! accepted only after the full offer has failed again, and never from a peer that supports IKE_INTERMEDIATE.

use std::sync::Arc;

use sprat_crypto::Secret;
use sprat_ipsec::Selectors;
use sprat_pki::HASH_ALGORITHMS;

use super::key_exchange::check_key_exchange_group;
use crate::NAT_PORT;
use crate::config::TunnelConfig;
use crate::context::Context;
use crate::event::Discard;
use crate::failure::Failure;
use crate::negotiation::nat::NatStatus;
use crate::negotiation::proposal::{IkeChoice, IkeProposal, IkeSuite, is_single_choice};
use crate::negotiation::transform::Offer;
use crate::services::Services;
use crate::services::timers::{COMPLETION_TIMEOUT, Timer};
use crate::types::{IkeSpi, Pair, Path, Role, TunnelId};
use crate::v2::failures::explain_ike_rejection;
use crate::v2::handshake::{Initiator, InitiatorPhase, Progress, Responder, SaInitInitiator};
use crate::v2::keys::{IkeKeys, Nonces};
use crate::v2::nat_detection::{build_nat_payloads, detect_nat};
use crate::v2::request::{HANDSHAKE_TIMEOUT, Request, SENDS_BEFORE_ERROR};
use crate::v2::sa::{IkeSa, Window};
use crate::v2::transcript::{Intermediates, Transcript};
use crate::v2::wire::{Exchange, Header, Message, Notify, NotifyKind, Payload, Payloads, frame_message};

/// Why an IKE_SA_INIT request created no half-open SA.
pub enum SaInitRejection {
    /// The initiator must be sent this notification.
    Notify(Notify),
    /// The key exchange exceeded its rate limit, or had an invalid value.
    KeyExchange(Discard),
}

/// What an IKE_SA_INIT initiator became after a response.
pub enum SaInitProgress {
    Pending(Box<SaInitInitiator>),
    Completed(Box<Progress<Initiator>>),
}

/// The values from which both peers create the IKE SA.
struct SaInitResult<'a> {
    role: Role,
    response_header: &'a Header,
    suite: IkeSuite,
    shared: Secret,
    nonces: Nonces,
    messages: Pair<Vec<u8>>,
    peer_payloads: &'a Payloads,
    path: Path,
    nat: NatStatus,
}

const MAX_COOKIE_LEN: usize = 64;
/// Enough for a cookie, another group and another cookie, for each of three offers.
const MAX_RESTARTS: u32 = 10;
const SENDS_PER_OFFER: u32 = 4;
const SENDS_PER_OFFER_IF_KEM_UNSUPPORTED: u32 = 2;

impl SaInitInitiator {
    /// Sends the first request. Returns `None` if the tunnel has no IKE proposal.
    pub fn start(context: &mut Context, tunnel: TunnelId, path: Path) -> Option<Self> {
        context.services.timers.cancel(Timer::Initiate(tunnel));
        let Some(group) = IkeProposal::iter_groups(&context.tunnels[tunnel].config.ike).next() else {
            context.tunnels[tunnel].fail_initiation(
                context.services,
                Some(Failure::Unreachable("ike is empty; list a proposal in it".into())),
            );
            return None;
        };
        let (spi, start_serial, nonce) = (
            context.services.generate_ike_spi(),
            context.services.next_event_serial(),
            context.services.generate_nonce(),
        );
        let share = group.generate_share(&mut context.services.rng);
        let request = Request::new(context.services.now, HANDSHAKE_TIMEOUT, make_sa_init_header(spi), Vec::new());
        let mut initiator = Self {
            request,
            tunnel,
            path,
            start_serial,
            nonce,
            share,
            cookie: None,
            is_kem_offered: true,
            was_rejected: false,
            restart_count: 0,
        };
        initiator.send_request(context);
        Some(initiator)
    }

    /// The SPI changes whenever the offer does.
    pub fn get_local_spi(&self) -> IkeSpi {
        self.request.header.initiator_spi
    }

    pub fn handle_response(
        mut self: Box<Self>,
        context: &mut Context,
        path: Path,
        message: &Message,
    ) -> (SaInitProgress, Result<(), Discard>) {
        match self.process_response(context, path, message) {
            Ok(Some((sa, transcript))) => {
                self.request.cancel_timer(context.services);
                context.tunnels[self.tunnel].record_handshake_response();
                let Self { tunnel, start_serial, .. } = *self;
                let initiator = Initiator { sa, tunnel, transcript, start_serial, phase: InitiatorPhase::Closing };
                let progress = match initiator.sa.suite.kem {
                    Some(kem) => initiator.start_intermediate(context.services, kem),
                    None => initiator.start_auth(context),
                };
                (SaInitProgress::Completed(Box::new(progress)), Ok(()))
            }
            result => (SaInitProgress::Pending(self), result.map(drop)),
        }
    }

    /// Retransmits the request or switches to the other offer. Returns `None` after the last timeout.
    pub fn handle_retransmit_timeout(mut self: Box<Self>, context: &mut Context) -> Option<Box<Self>> {
        let tunnel = &mut context.tunnels[self.tunnel];
        let failure = (!self.was_rejected).then_some(Failure::NoResponse(self.path.remote.ip()));
        if context.services.now >= self.request.deadline {
            self.release(context.services);
            tunnel.fail_initiation(context.services, failure);
            return None;
        }
        if let Some(failure) = failure.filter(|_| self.request.send_count == SENDS_BEFORE_ERROR) {
            tunnel.record_failure(context.services, failure);
        }
        let max_sends = if tunnel.is_kem_unsupported { SENDS_PER_OFFER_IF_KEM_UNSUPPORTED } else { SENDS_PER_OFFER };
        if (self.was_rejected || self.request.send_count >= max_sends)
            && IkeProposal::has_optional_kem(&tunnel.config.ike)
        {
            self.switch_offer(context);
        } else {
            self.request.send_scheduled(context.services, self.path);
        }
        Some(self)
    }

    /// Cancels the retransmission timer and frees the SPI.
    pub fn release(&self, services: &mut Services) {
        self.request.cancel_timer(services);
        services.spis.remove_ike_spi(self.get_local_spi());
    }

    /// Returns the IKE SA if the response completes the exchange.
    fn process_response(
        &mut self,
        context: &mut Context,
        path: Path,
        message: &Message,
    ) -> Result<Option<(IkeSa, Transcript)>, Discard> {
        let header = &message.header;
        if header.from_initiator || header.message_id != 0 || path.remote.ip() != self.path.remote.ip() {
            return Err(Discard::Unexpected);
        }
        let response = message.parse_unprotected().map_err(|_| Discard::Malformed)?;
        if response.get_proposals().is_empty() {
            self.handle_rejection(context, &response)?;
            return Ok(None);
        }
        let config = context.tunnels.get_config(self.tunnel);
        let suite = IkeProposal::choose(&config.ike, response.to_offer()).ok_or(Discard::Unexpected)?.suite;
        if !is_single_choice(response.get_proposals())
            || suite.group != self.share.group
            || header.responder_spi == IkeSpi(0)
        {
            return Err(Discard::Malformed);
        }
        let (peer_nonce, shared) =
            response.find_nonce().zip(self.share.agree(response.find_key_exchange())).ok_or(Discard::Malformed)?;
        let is_kem_unsupported =
            !self.is_kem_offered && !response.has_notify(NotifyKind::INTERMEDIATE_EXCHANGE_SUPPORTED);
        let was_kem_unsupported =
            std::mem::replace(&mut context.tunnels[self.tunnel].is_kem_unsupported, is_kem_unsupported);
        if !(self.is_kem_offered || (is_kem_unsupported && was_kem_unsupported)) {
            self.count_restart()?;
            self.was_rejected = false;
            self.switch_offer(context);
            return Ok(None);
        }

        let mut path = self.path;
        let nat = detect_nat(header, path, &response, config.forces_udp()).unwrap_or_default();
        if nat.is_detected && path.local.port() != NAT_PORT {
            path.local.set_port(NAT_PORT);
            path.remote.set_port(NAT_PORT);
        }
        Ok(Some(create_ike_sa(SaInitResult {
            role: Role::Initiator,
            response_header: header,
            suite,
            shared,
            nonces: Pair { initiator: self.nonce.clone(), responder: peer_nonce.into() },
            messages: Pair { initiator: self.request.message.concat(), responder: message.bytes.into() },
            peer_payloads: &response,
            path,
            nat,
        })))
    }

    fn handle_rejection(&mut self, context: &mut Context, response: &Payloads) -> Result<(), Discard> {
        let config = context.tunnels.get_config(self.tunnel);
        let cookie = response.find_notify(NotifyKind::COOKIE).filter(|cookie| cookie.data.len() <= MAX_COOKIE_LEN);
        let group =
            IkeProposal::iter_groups(&config.ike).find(|group| Some(group.id) == response.find_requested_group());
        match (cookie, group) {
            (None, None) => {
                let failure = match response.find_error().ok_or(Discard::Malformed)? {
                    NotifyKind::INVALID_MAJOR_VERSION => Failure::Version1(self.path.remote.ip()),
                    error => explain_ike_rejection(&config, error),
                };
                self.was_rejected = true;
                context.tunnels[self.tunnel].record_failure(context.services, failure);
                return Ok(());
            }
            (Some(cookie), _) if self.cookie.as_ref() != Some(cookie) => {
                self.count_restart()?;
                self.cookie = Some(cookie.clone());
            }
            (None, Some(group)) if group != self.share.group => {
                self.count_restart()?;
                self.share = group.generate_share(&mut context.services.rng);
            }
            // A duplicate of a response that the current request already satisfies.
            _ => return Err(Discard::Unexpected),
        }
        self.send_request(context);
        Ok(())
    }

    /// Restarts the retransmission schedule for a changed request. Fails after `MAX_RESTARTS`.
    fn count_restart(&mut self) -> Result<(), Discard> {
        if self.restart_count == MAX_RESTARTS {
            return Err(Discard::Unexpected);
        }
        self.restart_count += 1;
        self.request.send_count = 0;
        Ok(())
    }

    /// Uses a new SPI, so that a late response to one offer is not mistaken for a response to the other.
    fn switch_offer(&mut self, context: &mut Context) {
        self.release(context.services);
        self.is_kem_offered.toggle();
        self.cookie = None;
        self.start_serial = context.services.next_event_serial();
        self.request.header = make_sa_init_header(context.services.generate_ike_spi());
        self.send_request(context);
    }

    fn send_request(&mut self, context: &mut Context) {
        let (tunnel, header) = (&mut context.tunnels[self.tunnel], self.request.header);
        let mut payloads = Vec::from_iter(self.cookie.clone().map(Payload::Notify));
        payloads.extend([
            Payload::Proposals(IkeProposal::build_offer(&tunnel.config.ike, self.is_kem_offered, None)),
            self.share.to_public_value().into(),
            Payload::Nonce(self.nonce.clone()),
        ]);
        payloads.extend(build_nat_payloads(&header, self.path, tunnel.config.forces_udp()));
        payloads.extend(list_extensions(&tunnel.config).map(Payload::Notify));
        tunnel.record_handshake_request(header.initiator_spi);
        context.services.spis.insert_ike_spi(header.initiator_spi, None);
        self.request.message = vec![header.emit_unprotected(&Payloads(payloads))];
        self.request.send_scheduled(context.services, self.path);
    }
}

impl Responder {
    /// Responds to `message`, whose payloads are `request`, and returns the half-open SA.
    pub fn accept_sa_init(
        context: &mut Context,
        path: Path,
        message: &Message,
        request: &Payloads,
        peer_nonce: &[u8],
    ) -> Result<Self, SaInitRejection> {
        let (header, address) = (&message.header, path.remote.ip());
        let configs = context.tunnels.peers.list_sa_init_configs(address);
        let Some((config, choice)) = choose_ike_proposal(&configs, request.to_offer()) else {
            let make_failure = |config: &TunnelConfig| Failure::from_ike_offer(config, request.to_offer());
            context.tunnels.record_unauthenticated_failure(context.services, path, &Selectors::default(), make_failure);
            return Err(SaInitRejection::Notify(NotifyKind::NO_PROPOSAL_CHOSEN.into()));
        };
        let suite = choice.suite;
        check_key_exchange_group(suite.group, request).map_err(SaInitRejection::Notify)?;
        if !context.services.rate_limits.try_acquire_key_exchange(context.services.now, address, suite.group) {
            return Err(SaInitRejection::KeyExchange(Discard::Busy));
        }
        let share = suite.group.generate_share(&mut context.services.rng);
        let shared =
            share.agree(request.find_key_exchange()).ok_or(SaInitRejection::KeyExchange(Discard::Malformed))?;

        // The initiator could address any tunnel at its address, and one that requires UDP can force it itself.
        let force_udp = configs.iter().all(|other| other.remote_address != config.remote_address || other.forces_udp());
        let nat = detect_nat(header, path, request, force_udp);
        let (spi, nonce) = (context.services.generate_ike_spi(), context.services.generate_nonce());
        let response_header = &Header { responder_spi: spi, ..header.to_response() };
        let mut payloads =
            vec![choice.build_response(None).into(), share.to_public_value().into(), Payload::Nonce(nonce.clone())];
        if nat.is_some() {
            payloads.extend(build_nat_payloads(response_header, path, force_udp));
        }
        payloads.extend(context.tunnels.peers.get_certificate_request().map(Payload::CertificateRequest));
        payloads.extend(
            list_extensions(config).filter(|extension| request.has_notify(extension.kind)).map(Payload::Notify),
        );
        let payloads = Payloads(payloads);
        let response = response_header.emit_unprotected(&payloads);
        context.services.transmits.push_back(frame_message(path, &response));

        let (sa, transcript) = create_ike_sa(SaInitResult {
            role: Role::Responder,
            response_header,
            suite,
            shared,
            nonces: Pair { initiator: peer_nonce.into(), responder: nonce },
            messages: Pair { initiator: message.bytes.into(), responder: response },
            peer_payloads: request,
            path,
            nat: nat.unwrap_or_default(),
        });
        context.services.spis.insert_ike_spi(spi, None);
        context.services.timers.set(Timer::RemoveIkeSa(spi), context.services.now + COMPLETION_TIMEOUT);
        Ok(Self {
            sa,
            transcript,
            start_serial: context.services.next_event_serial(),
            supports_intermediate: payloads.has_notify(NotifyKind::INTERMEDIATE_EXCHANGE_SUPPORTED),
            pending_kem: suite.kem,
            suspended_request: None,
        })
    }
}

pub fn make_sa_init_header(initiator_spi: IkeSpi) -> Header {
    Header {
        initiator_spi,
        responder_spi: IkeSpi(0),
        exchange: Exchange::INIT,
        from_initiator: true,
        is_response: false,
        message_id: 0,
    }
}

fn create_ike_sa(result: SaInitResult) -> (IkeSa, Transcript) {
    let SaInitResult { role, response_header, suite, shared, nonces, messages, peer_payloads, path, nat } = result;
    let spis = Pair { initiator: response_header.initiator_spi, responder: response_header.responder_spi };
    let IkeKeys { derivation, protection, identity } = IkeKeys::derive(suite, None, &shared.into(), &nonces, spis);
    let (may_fragment, window) =
        (peer_payloads.has_notify(NotifyKind::FRAGMENTATION_SUPPORTED), Window::after_init(role));
    let sa = IkeSa { role, spis, suite, derivation, keys: protection, path, nat, may_fragment, window, request: None };
    let transcript = Transcript {
        prf: suite.prf,
        init_messages: messages,
        nonces,
        identity_keys: identity,
        peer_hashes: peer_payloads.find_notify(NotifyKind::SIGNATURE_HASH_ALGORITHMS).map(|hashes| hashes.data.clone()),
        intermediates: Intermediates::default(),
    };
    (sa, transcript)
}

/// Returns the notifications for the supported extensions. A responder sends only those that the initiator sent.
fn list_extensions(config: &TunnelConfig) -> impl Iterator<Item = Notify> {
    let intermediate = IkeProposal::has_kem(&config.ike).then(|| NotifyKind::INTERMEDIATE_EXCHANGE_SUPPORTED.into());
    [NotifyKind::FRAGMENTATION_SUPPORTED.into(), NotifyKind::SIGNATURE_HASH_ALGORITHMS.with_data(HASH_ALGORITHMS)]
        .into_iter()
        .chain(intermediate)
}

/// The first of `configs` that accepts `offer` decides, unless another at the same address only adds ML-KEM to that.
fn choose_ike_proposal<'a>(
    configs: &'a [Arc<TunnelConfig>],
    offer: Offer,
) -> Option<(&'a Arc<TunnelConfig>, IkeChoice)> {
    let mut choices = configs.iter().filter_map(|config| Some((config, IkeProposal::choose(&config.ike, offer)?)));
    let (first_config, first_choice) = choices.next()?;
    let adds_kem = |(config, choice): &(&Arc<TunnelConfig>, IkeChoice)| {
        config.remote_address == first_config.remote_address
            && choice.suite.kem.is_some()
            && IkeSuite { kem: None, ..choice.suite } == first_choice.suite
    };
    choices.find(adds_kem).or(Some((first_config, first_choice)))
}
