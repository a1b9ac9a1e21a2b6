//! The entry points of a session: messages and timers.

use super::Session;
use super::pending::PendingExchange;
use crate::context::Context;
use crate::event::Discard;
use crate::failure::Failure;
use crate::services::timers::Timer;
use crate::types::{IkeSpi, Path};
use crate::v2::transport::parse_response;
use crate::v2::wire::{Exchange, Header, Message, PayloadChain, PayloadError, Payloads};

impl Session {
    /// `message` must be addressed to one of the session's IKE SAs.
    pub fn handle_message(&mut self, context: &mut Context, path: Path, message: &Message) -> Result<(), Discard> {
        let header = &message.header;
        let entry = self.find_entry_mut(header.get_receiver_spi()).ok_or(Discard::UnknownSa)?;
        let Some(chain) = entry.sa.receive(context.services, path, message)? else { return Ok(()) };
        if header.is_response {
            self.handle_response(context, path, header.get_receiver_spi(), &parse_response(&chain));
        } else {
            self.handle_request(context, path, header, &chain)?;
        }
        if !self.has_ended() {
            self.record_authenticated_message(context);
            self.start_queued_requests(context);
        }
        Ok(())
    }

    /// `timer` must identify this session or one of its SAs.
    pub fn handle_timeout(&mut self, context: &mut Context, timer: Timer) {
        match timer {
            Timer::Retransmit(spi) => self.handle_retransmit_timeout(context, spi),
            Timer::RemoveIkeSa(spi) => self.remove_sa(context.services, spi),
            Timer::Liveness(_) => self.send_liveness_check(context),
            Timer::Keepalive(_) => self.send_keepalive(context),
            Timer::RekeyIke(_) => self.rekey_ike(context),
            Timer::ExpireIke(_) => self.close(context, Some(Failure::Expired)),
            Timer::ExpireFollowupKe(_) => {
                self.take_awaited_sa(context.services);
                self.start_queued_requests(context);
            }
            Timer::CreateMissingChildren(_) => self.handle_round_timeout(context),
            Timer::Reauthenticate(_) => context.tunnels[self.tunnel].start_reauthentication(context.services, self.id),
            Timer::RecheckCertificate(_) => self.handle_recheck_timeout(context),
            Timer::RekeyChild(spi) => self.rekey_child(context, spi),
            Timer::ExpireChild(spi) => self.expire_child(context, spi),
            // These belong to a tunnel, a handshake or the CRL cache.
            Timer::Initiate(_)
            | Timer::DeleteDuplicates(_)
            | Timer::RemoveChild(..)
            | Timer::ResumeAuth(_)
            | Timer::RecheckCrls => {}
        }
    }

    fn handle_request(
        &mut self,
        context: &mut Context,
        path: Path,
        header: &Header,
        chain: &PayloadChain,
    ) -> Result<(), Discard> {
        if ![Exchange::CREATE_CHILD, Exchange::FOLLOWUP, Exchange::INFORMATIONAL].contains(&header.exchange) {
            return Err(Discard::Unexpected);
        }
        let spi = header.get_receiver_spi();
        let request = match Payloads::parse(chain.0, &chain.1) {
            Ok(request) => request,
            Err(error) => {
                self.send_response(context.services, path, header, error.to_notify().into());
                // INVALID_SYNTAX deletes the SA at both peers (RFC 7296 section 2.21.3).
                if error == PayloadError::Malformed {
                    self.handle_sa_loss(context, spi, Some(Failure::ProtocolViolation));
                }
                return Err(Discard::Malformed);
            }
        };
        self.update_peer_address(context, path);
        if header.exchange == Exchange::INFORMATIONAL {
            self.handle_informational_request(context, path, header, &request);
        } else {
            let response = match header.exchange {
                Exchange::CREATE_CHILD => self.handle_create_child_request(context, spi, &request),
                _ => self.handle_followup_request(context, spi, &request),
            };
            self.send_response(context.services, path, header, response.unwrap_or_else(Payloads::from));
        }
        if !self.has_ended() {
            self.apply_auth_lifetime(context.services, &request);
        }
        Ok(())
    }

    fn handle_response(&mut self, context: &mut Context, path: Path, spi: IkeSpi, response: &Payloads) {
        let Some(exchange) = self.take_exchange(context.services, spi) else { return };
        self.update_peer_address(context, path);
        match exchange {
            PendingExchange::CreateChild(request) => self.handle_child_response(context, *request, response),
            PendingExchange::RekeyIke(request) => self.handle_ike_rekey_response(context, *request, response),
            PendingExchange::FollowupKe(request) => self.handle_followup_response(context, *request, response),
            PendingExchange::DeleteChild(child_spi) => self.retire_child(context, child_spi),
            PendingExchange::DeleteIke => self.handle_sa_loss(context, spi, None),
            PendingExchange::LivenessCheck => {}
        }
    }
}
