//! Routes received datagrams, and the data path's reports about ESP, to their handshake or session.
//!
//! It also exchanges the unprotected notifications that an SA is unknown (RFC 7296 sections 1.5 and 2.21.4), by which
//! a peer that has restarted is reconnected promptly. Anyone can spoof one, so none deletes an SA.

use std::net::SocketAddr;
use std::time::Instant;

use sprat_ipsec::Selectors;

use super::Endpoint;
use crate::config::TunnelConfig;
use crate::context::Context;
use crate::event::Discard;
use crate::failure::Failure;
use crate::types::{ChildSpi, IkeSpi, Path, SessionId, TunnelId};
use crate::v2::exchange::sa_init::SaInitProgress;
use crate::v2::session::Session;
use crate::v2::wire::{Datagram, Exchange, Header, Message, Notify, NotifyKind, frame_message};

/// The header of a notification that is not related to an IKE SA.
const NO_SA_HEADER: Header = Header {
    initiator_spi: IkeSpi(0),
    responder_spi: IkeSpi(0),
    exchange: Exchange::INFORMATIONAL,
    from_initiator: true,
    is_response: false,
    message_id: 0,
};

impl Endpoint {
    /// Processes a UDP payload. On port 4500, `bytes` includes the non-ESP marker.
    pub fn handle_datagram(&mut self, now: Instant, path: Path, bytes: &[u8]) -> Result<(), Discard> {
        self.services.now = now;
        if self.is_shut_down {
            return Err(Discard::Unexpected);
        }
        let message = match Datagram::parse(path.local.port(), bytes)? {
            Datagram::Keepalive => return Ok(()),
            Datagram::Version1 => {
                let make_failure = |_: &TunnelConfig| Failure::Version1(path.remote.ip());
                self.tunnels.record_unauthenticated_failure(
                    &mut self.services,
                    path,
                    &Selectors::default(),
                    make_failure,
                );
                return Err(Discard::Unexpected);
            }
            Datagram::Version2(message) => message,
        };
        let result = match (message.header.exchange, message.header.is_response) {
            (Exchange::INIT, false) => self.half_open.handle_sa_init_request(
                &mut Context { services: &mut self.services, tunnels: &mut self.tunnels },
                &mut self.crls,
                path,
                &message,
            ),
            (Exchange::INIT, true) => self.handle_sa_init_response(path, &message),
            (Exchange::INFORMATIONAL, _) if !message.is_encrypted() => self.handle_unprotected_notify(path, &message),
            _ => self.handle_encrypted_message(path, &message),
        };
        self.run_tasks();
        result
    }

    /// Reports an ESP packet whose `spi` matches no SA. For raw ESP, both ports of `path` are 500.
    pub fn report_unknown_spi(&mut self, now: Instant, path: Path, spi: ChildSpi) {
        self.services.now = now;
        if !self.is_shut_down && !self.services.spis.is_child_spi_reserved(spi) {
            self.send_unprotected_notify(path, &NO_SA_HEADER, NotifyKind::INVALID_SPI.with_data(&spi.to_be_bytes()));
        }
    }

    /// Reports that a Child SA has received authentic packets since the last report.
    pub fn report_received_traffic(&mut self, now: Instant, inbound_spi: ChildSpi) {
        self.update_child_session(now, inbound_spi, |session, context, tunnel| {
            session.record_received_traffic(context);
            context.tunnels[tunnel].start_confirmed_child(context.services, inbound_spi);
        });
    }

    /// Reports that a Child SA has sent packets since the last report, and received none.
    pub fn report_unanswered_traffic(&mut self, now: Instant, inbound_spi: ChildSpi) {
        self.update_child_session(now, inbound_spi, |session, context, _| session.record_unanswered_traffic(context));
    }

    /// Reports that an authentic ESP packet, which advanced the replay window, came from the new address `remote`.
    pub fn report_peer_address(&mut self, now: Instant, inbound_spi: ChildSpi, remote: SocketAddr) {
        self.update_child_session(now, inbound_spi, |session, context, _| {
            session.update_peer_address(context, Path { remote, ..session.get_current_sa().path });
        });
    }

    /// Calls `update` with the session and the tunnel of a Child SA. Ignores an unknown `inbound_spi`.
    pub(super) fn update_child_session(
        &mut self,
        now: Instant,
        inbound_spi: ChildSpi,
        update: impl FnOnce(&mut Session, &mut Context, TunnelId),
    ) {
        self.services.now = now;
        if let Some(owner) = self.services.spis.find_child_owner(inbound_spi) {
            self.update_session(owner.session, |session, context| update(session, context, owner.tunnel));
        }
    }

    fn handle_sa_init_response(&mut self, path: Path, message: &Message) -> Result<(), Discard> {
        let spi = message.header.initiator_spi;
        let Some(initiator) = self.sa_init_initiators.remove(&spi) else {
            return Err(if self.services.spis.has_ike_spi(spi) { Discard::Unexpected } else { Discard::UnknownSa });
        };
        let (progress, result) = initiator.handle_response(
            &mut Context { services: &mut self.services, tunnels: &mut self.tunnels },
            path,
            message,
        );
        match progress {
            SaInitProgress::Pending(initiator) => {
                _ = self.sa_init_initiators.insert(initiator.get_local_spi(), initiator)
            }
            SaInitProgress::Completed(progress) => self.store_initiator(*progress),
        }
        result
    }

    fn handle_encrypted_message(&mut self, path: Path, message: &Message) -> Result<(), Discard> {
        let (header, spi) = (&message.header, message.header.get_receiver_spi());
        if !self.find_ike_sa(spi).is_some_and(|sa| sa.is_addressed_by(header)) {
            if !header.is_response && !self.services.spis.is_ike_spi_offered(spi) {
                let response_header = Header { exchange: Exchange::INFORMATIONAL, ..header.to_response() };
                self.send_unprotected_notify(path, &response_header, NotifyKind::INVALID_IKE_SPI.into());
            }
            return Err(Discard::UnknownSa);
        }
        if let Some(id) = self.services.spis.find_session(spi) {
            return self
                .update_session(id, |session, context| session.handle_message(context, path, message))
                .ok_or(Discard::UnknownSa)?;
        }
        let context = &mut Context { services: &mut self.services, tunnels: &mut self.tunnels };
        if let Some(initiator) = self.initiators.remove(&spi) {
            let (progress, result) = initiator.handle_message(context, &mut self.crls, path, message);
            self.store_initiator(progress);
            return result;
        }
        let mut result = Err(Discard::UnknownSa);
        let established = self.half_open.update(spi, |responder| {
            let progress;
            (progress, result) = responder.handle_message(context, &mut self.crls, path, message);
            progress
        });
        if let Some(established) = established {
            self.add_session(*established);
        }
        result
    }

    fn handle_unprotected_notify(&mut self, path: Path, message: &Message) -> Result<(), Discard> {
        let payloads = message.parse_unprotected().map_err(|_| Discard::Malformed)?;
        let is_accepted = match payloads.find_notify(NotifyKind::INVALID_SPI).and_then(Notify::parse_u32) {
            Some(outbound_spi) => self.handle_invalid_spi(path, ChildSpi(outbound_spi)),
            None => {
                payloads.has_notify(NotifyKind::INVALID_IKE_SPI) && self.handle_invalid_ike_spi(path, &message.header)
            }
        };
        is_accepted.ok_or(Discard::Unexpected)
    }

    fn handle_invalid_spi(&mut self, path: Path, outbound_spi: ChildSpi) -> bool {
        let is_sender = |id: &SessionId| self.sessions[id].get_current_sa().path.remote.ip() == path.remote.ip();
        let id = self.services.spis.find_sessions_by_outbound_spi(outbound_spi).find(is_sender);
        id.and_then(|id| self.update_session(id, Session::handle_invalid_spi)) == Some(true)
    }

    fn handle_invalid_ike_spi(&mut self, path: Path, header: &Header) -> bool {
        let spi = header.get_receiver_spi();
        if let Some(initiator) = self.initiators.get_mut(&spi) {
            return initiator.handle_invalid_ike_spi(&mut self.services, path, header);
        }
        let Some(id) = self.services.spis.find_session(spi) else { return false };
        self.update_session(id, |session, context| session.handle_invalid_ike_spi(context, path, header)) == Some(true)
    }

    fn send_unprotected_notify(&mut self, path: Path, header: &Header, notify: Notify) {
        let address = path.remote.ip();
        if self.tunnels.peers.accepts_address(address)
            && self.services.rate_limits.try_acquire_reply(self.services.now, address)
        {
            self.services.transmits.push_back(frame_message(path, &header.emit_unprotected(&notify.into())));
        }
    }
}
