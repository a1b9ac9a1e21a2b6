//! Requests and responses under an IKE SA, with one outstanding request in each direction (RFC 7296 section 2.3).

use std::time::Duration;

use super::request::Request;
use super::sa::IkeSa;
use super::wire::{Exchange, Header, Message, PayloadChain, Payloads, frame_message};
use crate::event::Discard;
use crate::services::Services;
use crate::services::key_log::IkeSaKeys;
use crate::services::timers::Timer;
use crate::types::Path;

impl IkeSa {
    /// Decrypts `message` and adds it to the reassembly. Returns the payloads of the expected request or response
    /// once it is complete. A retransmitted request gets the cached response.
    pub fn receive(
        &mut self,
        services: &mut Services,
        path: Path,
        message: &Message,
    ) -> Result<Option<PayloadChain>, Discard> {
        let header = &message.header;
        let is_expected = match header.is_response {
            true => self.request.as_ref().is_some_and(|request| request.header.to_response() == *header),
            false => header.message_id == self.window.expected_request_id,
        };
        if !is_expected && !self.is_retransmitted_request(header) {
            return Err(Discard::Unexpected);
        }
        let fragment = self.open(header, message.first_payload, message.bytes)?;
        if header.is_response {
            return self.window.response_reassembly.add(fragment);
        }
        if is_expected {
            return self.window.request_reassembly.add(fragment);
        }
        // Only the first fragment triggers the response (RFC 7383 section 2.6.1).
        if fragment.number == 1 {
            // Anyone can replay a request from any address.
            if path != self.path && !services.rate_limits.try_acquire_reply(services.now, path.remote.ip()) {
                return Err(Discard::Busy);
            }
            services.transmits.extend(self.window.last_response.iter().map(|datagram| frame_message(path, datagram)));
        }
        Ok(None)
    }

    /// Sends the response on the `path` of the request (RFC 7296 section 2.11), and caches it.
    pub fn send_response(&mut self, services: &mut Services, path: Path, request: &Header, payloads: Payloads) {
        let response = self.seal(&request.to_response(), &payloads.emit(), &mut services.rng);
        services.transmits.extend(response.iter().map(|datagram| frame_message(path, datagram)));
        self.window.expected_request_id = request.message_id.saturating_add(1);
        self.window.last_response = response;
        self.window.previous_keys = None;
    }

    pub fn send_request(&mut self, services: &mut Services, exchange: Exchange, payloads: Payloads, timeout: Duration) {
        let header = self.next_request_header(exchange);
        let message = self.seal(&header, &payloads.emit(), &mut services.rng);
        self.request.insert(Request::new(services.now, timeout, header, message)).send_scheduled(services, self.path);
    }

    /// Sends an extra copy of the outstanding request, if there is one.
    pub fn repeat_request(&self, services: &mut Services) {
        if let Some(request) = &self.request {
            request.send_unscheduled(services, self.path);
        }
    }

    pub fn take_request(&mut self, services: &mut Services) -> Option<Request> {
        let request = self.request.take()?;
        request.cancel_timer(services);
        Some(request)
    }

    /// Returns the outstanding request, if an unprotected message with `path` and `header` claims to respond to it.
    pub fn match_unprotected_response(&mut self, path: Path, header: &Header) -> Option<&mut Request> {
        let request = self.request.as_mut()?;
        let expected_header = Header { exchange: header.exchange, ..request.header.to_response() };
        (*header == expected_header && self.path.remote.ip() == path.remote.ip()).then_some(request)
    }

    /// Cancels the SA's timers, frees its SPI, and adds its keys to the key log.
    pub fn release(mut self, services: &mut Services) {
        self.take_request(services);
        services.timers.cancel(Timer::RemoveIkeSa(self.get_local_spi()));
        services.spis.remove_ike_spi(self.get_local_spi());
        services.key_log.push(|| self.export_keys());
    }

    pub fn export_keys(&self) -> IkeSaKeys {
        IkeSaKeys {
            spis: [self.spis.initiator.0, self.spis.responder.0],
            suite: self.suite.protection,
            keys: [self.keys.initiator.clone(), self.keys.responder.clone()],
        }
    }
}

/// Parses the payloads of a response. An unparsable one yields none, so its exchange fails for lack of them.
pub fn parse_response((first_payload, bytes): &PayloadChain) -> Payloads {
    Payloads::parse(*first_payload, bytes).unwrap_or_default()
}
