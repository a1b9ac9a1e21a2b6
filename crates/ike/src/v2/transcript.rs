//! The handshake data that the AUTH payload covers (RFC 7296 section 2.15, RFC 9242 section 3.3.2).

use sprat_crypto::{Hash, Secret};

use super::keys::Nonces;
use super::wire::{ENCRYPTED, Header, PayloadChain, emit_structure};
use crate::types::{Pair, Role};

pub struct Transcript {
    pub prf: Hash,
    pub init_messages: Pair<Vec<u8>>,
    pub nonces: Nonces,
    /// SK_pi and SK_pr.
    pub identity_keys: Pair<Secret>,
    /// The hashes that the peer verifies signatures with, if it listed any (RFC 7427 section 4).
    pub peer_hashes: Option<Vec<u8>>,
    pub intermediates: Intermediates,
}

/// The IKE_INTERMEDIATE exchanges so far.
#[derive(Default)]
pub struct Intermediates {
    pub count: u32,
    digests: Pair<Secret>,
}

impl Transcript {
    /// Adds one IKE_INTERMEDIATE exchange. It must be called before the keys from that exchange replace
    /// `identity_keys`.
    pub fn add_intermediate(&mut self, header: &Header, request: &PayloadChain, response: &PayloadChain) {
        let digest = |sender, header: Header, (first_payload, chain): &PayloadChain| {
            // The message is hashed as if it were unfragmented and had no IV, padding or tag.
            let mut payload = Vec::new();
            emit_structure(&mut payload, [*first_payload, 0], |out| out.extend(chain));
            let parts: [&[u8]; 2] = [self.intermediates.digests.get(sender), &header.emit(ENCRYPTED, &payload)];
            self.prf.hmac(self.identity_keys.get(sender), &parts)
        };
        let digests = Pair {
            initiator: digest(Role::Initiator, *header, request),
            responder: digest(Role::Responder, header.to_response(), response),
        };
        self.intermediates = Intermediates { count: self.intermediates.count + 1, digests };
    }

    /// `identity` is the body of the signer's identification payload.
    pub fn build_signed_octets(&self, signer: Role, identity: &[u8]) -> Vec<u8> {
        let identity = self.prf.hmac(self.identity_keys.get(signer), &[identity]);
        let mut octets =
            [&self.init_messages.get(signer)[..], self.nonces.get(signer.to_opposite()), &identity].concat();
        if let Intermediates { count: count @ 1.., digests } = &self.intermediates {
            let auth_message_id = count + 1;
            octets.extend([&digests.initiator[..], &digests.responder, &auth_message_id.to_be_bytes()].concat());
        }
        octets
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::IkeSpi;
    use crate::v2::wire::Exchange;

    /// The expected octets follow figure 1 of RFC 9242, which has no test vectors.
    #[test]
    fn signed_octets_with_intermediate_exchanges_match_rfc_9242() {
        let pair =
            |initiator: &[u8], responder: &[u8]| Pair { initiator: initiator.into(), responder: responder.into() };
        let keys =
            |initiator: &[u8], responder: &[u8]| Pair { initiator: initiator.into(), responder: responder.into() };
        let mut transcript = Transcript {
            prf: Hash::Sha256,
            init_messages: pair(b"message 1", b"message 2"),
            nonces: pair(b"Ni", b"Nr"),
            identity_keys: keys(b"pi1", b"pr1"),
            peer_hashes: None,
            intermediates: Intermediates::default(),
        };
        let prf = |key: &[u8], data: &[u8]| Hash::Sha256.hmac(key, &[data]).to_vec();
        assert_eq!(
            transcript.build_signed_octets(Role::Initiator, b"id"),
            [&b"message 1Nr"[..], &prf(b"pi1", b"id")].concat()
        );

        for (message_id, next_keys) in [(1, keys(b"pi2", b"pr2")), (2, keys(b"pi3", b"pr3"))] {
            let (exchange, from_initiator, is_response) = (Exchange::INTERMEDIATE, true, false);
            let header = Header {
                initiator_spi: IkeSpi(5),
                responder_spi: IkeSpi(6),
                exchange,
                from_initiator,
                is_response,
                message_id,
            };
            transcript.add_intermediate(&header, &(34, vec![0xaa; 3]), &(0, Vec::new()));
            transcript.identity_keys = next_keys;
        }
        let message = |rest: String| hex::decode(format!("{:016x}{:016x}{}", 5, 6, rest.replace(' ', ""))).unwrap();
        let request = |id| message(format!("2e202b08 0000000{id} 00000023 22000007 aaaaaa"));
        let response = |id| message(format!("2e202b20 0000000{id} 00000020 00000004"));
        let expected = [
            b"message 2Ni".to_vec(),
            prf(b"pr3", b"id"),
            prf(b"pi2", &[prf(b"pi1", &request(1)), request(2)].concat()),
            prf(b"pr2", &[prf(b"pr1", &response(1)), response(2)].concat()),
            vec![0, 0, 0, 3],
        ];
        assert_eq!(transcript.build_signed_octets(Role::Responder, b"id"), expected.concat());
    }
}
