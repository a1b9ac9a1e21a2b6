//! IKE_INTERMEDIATE, which carries ML-KEM between IKE_SA_INIT and IKE_AUTH (RFC 9242, RFC 9370 section 2.2.2).

use sprat_crypto::Secret;

use crate::context::Context;
use crate::failure::Failure;
use crate::negotiation::group::{Kem, KemShare};
use crate::services::Services;
use crate::types::Path;
use crate::v2::handshake::{Handled, Initiator, InitiatorPhase, Progress, Responder};
use crate::v2::keys::IkeKeys;
use crate::v2::request::HANDSHAKE_TIMEOUT;
use crate::v2::sa::IkeSa;
use crate::v2::transcript::Transcript;
use crate::v2::transport::parse_response;
use crate::v2::wire::{Exchange, Header, Payload, PayloadChain, PayloadError, Payloads};

impl Initiator {
    pub(in crate::v2) fn start_intermediate(mut self, services: &mut Services, kem: &'static Kem) -> Progress<Self> {
        let (share, public_value) = kem.generate_share();
        let payloads = Payloads(vec![public_value.into()]);
        let request = payloads.emit();
        self.sa.send_request(services, Exchange::INTERMEDIATE, payloads, HANDSHAKE_TIMEOUT);
        self.enter_phase(services, InitiatorPhase::Intermediate { share, request })
    }

    pub(in crate::v2) fn handle_intermediate_response(
        mut self,
        context: &mut Context,
        share: &KemShare,
        request_header: &Header,
        request: &PayloadChain,
        response: &PayloadChain,
    ) -> Progress<Self> {
        let payloads = parse_response(response);
        let Some(shared) = share.agree(payloads.find_key_exchange()) else {
            return self.fail(context, Some(payloads.find_error().map_or(Failure::ProtocolViolation, Failure::from)));
        };
        self.transcript.add_intermediate(request_header, request, response);
        update_keys(shared, &mut self.sa, &mut self.transcript);
        self.start_auth(context)
    }
}

impl Responder {
    /// Some peers send an empty request whenever both have announced support for the exchange.
    pub(in crate::v2) fn handle_intermediate_request(
        mut self,
        services: &mut Services,
        path: Path,
        header: &Header,
        chain: &PayloadChain,
        request: &Payloads,
    ) -> Handled<Self> {
        let (public_value, shared) =
            match self.pending_kem.take().map(|kem| kem.encapsulate(request.find_key_exchange())) {
                Some(None) => return self.reject_malformed_request(services, path, header, PayloadError::Malformed),
                result => result.flatten().unzip(),
            };
        let response = Payloads(public_value.into_iter().map(Payload::from).collect());
        self.transcript.add_intermediate(header, chain, &response.emit());
        self.sa.send_response(services, path, header, response);
        if let Some(shared) = shared {
            self.sa.window.previous_keys = Some(self.sa.keys.initiator.clone());
            update_keys(shared, &mut self.sa, &mut self.transcript);
        }
        (Progress::Pending(self), Ok(()))
    }
}

fn update_keys(shared: Secret, sa: &mut IkeSa, transcript: &mut Transcript) {
    let keys = IkeKeys::derive(sa.suite, Some(&sa.derivation), &shared.into(), &transcript.nonces, sa.spis);
    (sa.derivation, sa.keys, transcript.identity_keys) = (keys.derivation, keys.protection, keys.identity);
}
