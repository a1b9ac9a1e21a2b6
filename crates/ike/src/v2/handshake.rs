//! The state of an IKE SA whose peer is not yet authenticated, and the dispatch of its messages and timers.
//!
//! A method that may end a handshake consumes it, and returns it if it continues.

use std::time::Duration;

use super::request::{HANDSHAKE_TIMEOUT, Request, SENDS_BEFORE_ERROR};
use super::sa::IkeSa;
use super::session::Session;
use super::transcript::Transcript;
use super::transport::parse_response;
use super::wire::{Exchange, Header, Message, Notify, Payload, PayloadChain, PayloadError, Payloads};
use crate::context::Context;
use crate::event::Discard;
use crate::failure::Failure;
use crate::negotiation::group::{Kem, KemShare, KeyShare};
use crate::revocation::RevocationChecker;
use crate::services::Services;
use crate::types::{ChildSpi, EventSerial, Path, TunnelId};

/// An initiation whose IKE_SA_INIT request is outstanding. It has no keys yet.
pub struct SaInitInitiator {
    pub request: Request,
    pub(super) tunnel: TunnelId,
    pub(super) path: Path,
    pub(super) start_serial: EventSerial,
    pub(super) nonce: Vec<u8>,
    pub(super) share: KeyShare,
    pub(super) cookie: Option<Notify>,
    pub(super) is_kem_offered: bool,
    pub(super) was_rejected: bool,
    pub(super) restart_count: u32,
}

/// An initiation between IKE_SA_INIT and the end of IKE_AUTH.
pub struct Initiator {
    pub sa: IkeSa,
    pub(super) tunnel: TunnelId,
    pub(super) transcript: Transcript,
    pub(super) start_serial: EventSerial,
    pub(super) phase: InitiatorPhase,
}

pub(super) enum InitiatorPhase {
    /// The IKE_INTERMEDIATE request, whose payloads are `request`, is outstanding.
    Intermediate { share: KemShare, request: PayloadChain },
    /// The IKE_AUTH request, which offers a Child SA with `inbound_spi`, is outstanding.
    Auth { inbound_spi: ChildSpi },
    /// The authenticated IKE_AUTH `response` waits for CRLs. It is then processed again from the start.
    Suspended { inbound_spi: ChildSpi, response: Payloads },
    /// No Child SA is offered, and the only possible outstanding request is a DELETE.
    Closing,
}

/// A half-open IKE SA: this host has responded to IKE_SA_INIT, and the initiator is not yet authenticated.
pub struct Responder {
    pub sa: IkeSa,
    pub start_serial: EventSerial,
    pub(super) transcript: Transcript,
    /// Whether both peers announced IKE_INTERMEDIATE.
    pub(super) supports_intermediate: bool,
    /// The negotiated additional key exchange, until it has taken place.
    pub(super) pending_kem: Option<&'static Kem>,
    /// An authenticated IKE_AUTH request that waits for CRLs. It is then processed again from the start.
    pub(super) suspended_request: Option<(Path, Header, Payloads)>,
}

/// What a handshake became after a message or a timer.
pub enum Progress<T> {
    Pending(T),
    Established(Box<Established>),
    Ended,
}

/// The result of a successful IKE_AUTH exchange.
pub struct Established {
    pub session: Session,
    /// Whether the peer sent INITIAL_CONTACT.
    pub is_initial_contact: bool,
    /// Why this host, as the responder, rejected the first Child SA.
    pub child_failure: Option<Failure>,
}

/// The handshake's next state, and whether the message that it processed was accepted.
pub type Handled<T> = (Progress<T>, Result<(), Discard>);

/// Whether an IKE_AUTH message may still be suspended to wait for CRLs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CrlWait {
    Allowed,
    Ended,
}

const MAX_INTERMEDIATE_EXCHANGES: u32 = 4;
/// How long a handshake still waits for an authentic response after an unprotected INVALID_IKE_SPI.
const TIMEOUT_AFTER_INVALID_SPI: Duration = Duration::from_secs(1);

impl Initiator {
    pub fn handle_message(
        mut self,
        context: &mut Context,
        crls: &mut RevocationChecker,
        path: Path,
        message: &Message,
    ) -> Handled<Self> {
        let chain = match self.sa.receive(context.services, path, message) {
            Ok(Some(chain)) => chain,
            result => return (Progress::Pending(self), result.map(drop)),
        };
        let header = &message.header;
        if header.is_response {
            return (self.handle_response(context, crls, &chain), Ok(()));
        }
        // While IKE_AUTH is suspended the responder considers the SA established, so its liveness checks are answered.
        // It retransmits any other request.
        let is_liveness_check = header.exchange == Exchange::INFORMATIONAL && chain.1.is_empty();
        if !is_liveness_check || !matches!(self.phase, InitiatorPhase::Suspended { .. }) {
            return (Progress::Pending(self), Err(Discard::Unexpected));
        }
        self.sa.send_response(context.services, path, header, Payloads::default());
        (Progress::Pending(self), Ok(()))
    }

    pub fn handle_retransmit_timeout(mut self, context: &mut Context) -> Progress<Self> {
        let Some(request) = &mut self.sa.request else { return Progress::Pending(self) };
        let (path, is_closing) = (self.sa.path, matches!(self.phase, InitiatorPhase::Closing));
        let failure = Failure::NoAuthResponse(path.remote.ip(), path.remote.port());
        if context.services.now >= request.deadline {
            return if is_closing { self.release(context.services) } else { self.fail(context, Some(failure)) };
        }
        if !is_closing && request.send_count == SENDS_BEFORE_ERROR {
            context.tunnels[self.tunnel].record_failure(context.services, failure);
        }
        request.send_scheduled(context.services, path);
        Progress::Pending(self)
    }

    /// Shortens the timeout of the outstanding request. Returns false if `header` does not respond to it.
    pub fn handle_invalid_ike_spi(&mut self, services: &mut Services, path: Path, header: &Header) -> bool {
        let Some(request) = self.sa.match_unprotected_response(path, header) else { return false };
        request.advance_deadline(services, services.now + TIMEOUT_AFTER_INVALID_SPI);
        true
    }

    pub fn resume_auth(mut self, context: &mut Context, crls: &mut RevocationChecker) -> Progress<Self> {
        match self.take_phase(context.services) {
            InitiatorPhase::Suspended { inbound_spi, response } => {
                self.handle_auth_response(context, crls, inbound_spi, response, CrlWait::Ended)
            }
            phase => self.enter_phase(context.services, phase),
        }
    }

    /// Sends a DELETE immediately, after a last copy of the outstanding request.
    pub fn send_ike_delete(&mut self, services: &mut Services) {
        self.sa.repeat_request(services);
        self.take_phase(services);
        self.sa.send_request(services, Exchange::INFORMATIONAL, Payloads(vec![Payload::DeleteIke]), HANDSHAKE_TIMEOUT);
    }

    /// Reserves the Child SA SPI that `phase` offers.
    pub(super) fn enter_phase(mut self, services: &mut Services, phase: InitiatorPhase) -> Progress<Self> {
        if let InitiatorPhase::Auth { inbound_spi } | InitiatorPhase::Suspended { inbound_spi, .. } = phase {
            services.spis.set_child_spi_reserved(inbound_spi, true);
        }
        self.phase = phase;
        Progress::Pending(self)
    }

    /// Ends the initiation without notifying the peer.
    pub(super) fn fail(self, context: &mut Context, failure: Option<Failure>) -> Progress<Self> {
        context.tunnels[self.tunnel].fail_initiation(context.services, failure);
        self.release(context.services)
    }

    fn handle_response(
        mut self,
        context: &mut Context,
        crls: &mut RevocationChecker,
        chain: &PayloadChain,
    ) -> Progress<Self> {
        let Some(Request { header, .. }) = self.sa.take_request(context.services) else {
            return Progress::Pending(self);
        };
        match self.take_phase(context.services) {
            InitiatorPhase::Intermediate { share, request } => {
                self.handle_intermediate_response(context, &share, &header, &request, chain)
            }
            InitiatorPhase::Auth { inbound_spi } => {
                self.handle_auth_response(context, crls, inbound_spi, parse_response(chain), CrlWait::Allowed)
            }
            InitiatorPhase::Suspended { .. } | InitiatorPhase::Closing => self.release(context.services),
        }
    }

    /// Leaves the phase `Closing`, and frees the Child SA SPI that the previous phase offered.
    fn take_phase(&mut self, services: &mut Services) -> InitiatorPhase {
        if let InitiatorPhase::Auth { inbound_spi } | InitiatorPhase::Suspended { inbound_spi, .. } = self.phase {
            services.spis.set_child_spi_reserved(inbound_spi, false);
        }
        std::mem::replace(&mut self.phase, InitiatorPhase::Closing)
    }

    fn release(mut self, services: &mut Services) -> Progress<Self> {
        self.take_phase(services);
        self.sa.release(services);
        Progress::Ended
    }
}

impl Responder {
    pub fn handle_message(
        mut self,
        context: &mut Context,
        crls: &mut RevocationChecker,
        path: Path,
        message: &Message,
    ) -> Handled<Self> {
        let chain = match self.sa.receive(context.services, path, message) {
            Ok(Some(chain)) => chain,
            result => return (Progress::Pending(self), result.map(drop)),
        };
        let header = &message.header;
        if self.suspended_request.is_some() {
            // The eventual response also answers a retransmission.
            return (Progress::Pending(self), (header.exchange == Exchange::AUTH).ok_or(Discard::Unexpected));
        }
        if !self.expects_request(header) {
            return (Progress::Pending(self), Err(Discard::Unexpected));
        }
        match Payloads::parse(chain.0, &chain.1) {
            Ok(request) if header.exchange == Exchange::AUTH => {
                self.handle_auth_request(context, crls, path, header, request, CrlWait::Allowed)
            }
            Ok(request) => self.handle_intermediate_request(context.services, path, header, &chain, &request),
            Err(error) => self.reject_malformed_request(context.services, path, header, error),
        }
    }

    pub fn resume_auth(mut self, context: &mut Context, crls: &mut RevocationChecker) -> Progress<Self> {
        let Some((path, header, request)) = self.suspended_request.take() else { return Progress::Pending(self) };
        // A rejection is recorded as the tunnel's last error.
        self.handle_auth_request(context, crls, path, &header, request, CrlWait::Ended).0
    }

    pub fn get_sa_init_response(&self) -> &[u8] {
        &self.transcript.init_messages.responder
    }

    pub(super) fn reject_malformed_request(
        mut self,
        services: &mut Services,
        path: Path,
        header: &Header,
        error: PayloadError,
    ) -> Handled<Self> {
        self.sa.send_response(services, path, header, error.to_notify().into());
        // INVALID_SYNTAX deletes the SA at both peers (RFC 7296 section 2.21.3).
        if error == PayloadError::Malformed {
            self.sa.release(services);
            return (Progress::Ended, Err(Discard::Malformed));
        }
        (Progress::Pending(self), Err(Discard::Malformed))
    }

    /// No request is expected after a rejected one, which used a message ID without adding to the transcript.
    fn expects_request(&self, request: &Header) -> bool {
        let intermediate_count = self.transcript.intermediates.count;
        let is_possible = match request.exchange {
            Exchange::INTERMEDIATE => self.supports_intermediate && intermediate_count < MAX_INTERMEDIATE_EXCHANGES,
            Exchange::AUTH => self.pending_kem.is_none(),
            _ => false,
        };
        is_possible && request.message_id == intermediate_count + 1
    }
}
