//! Building and verifying the AUTH payload (RFC 7296 section 2.15, RFC 7427).

use std::time::SystemTime;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use sprat_crypto::Hash;
use sprat_crypto::Secret;
use sprat_pki::is_signature_method;

use super::transcript::Transcript;
use super::wire::{Payload, Payloads};
use crate::failure::Failure;
use crate::negotiation::authentication::{AuthenticatedPeer, Authentication};
use crate::negotiation::identity::Identity;
use crate::types::Role;

const SHARED_KEY_METHOD: u8 = 2;

/// Returns the local CERT payloads and the AUTH payload. `identity` is the body of the local identification payload.
pub fn build_auth_payloads(
    authentication: &Authentication,
    transcript: &Transcript,
    role: Role,
    identity: &[u8],
) -> Result<(Vec<Payload>, Payload), Failure> {
    let octets = transcript.build_signed_octets(role, identity);
    match authentication {
        Authentication::SharedKey(key) => {
            let data = compute_shared_key_auth(transcript.prf, key, &octets).to_vec();
            Ok((Vec::new(), Payload::Auth { method: SHARED_KEY_METHOD, data }))
        }
        Authentication::PublicKey { credential, .. } => {
            let signature = credential.sign(&octets, transcript.peer_hashes.as_deref()).map_err(Failure::CannotSign)?;
            let certificates = credential.certificate_payloads().into_iter().map(Payload::Certificate);
            Ok((certificates.collect(), Payload::Auth { method: signature.method, data: signature.data }))
        }
    }
}

pub fn verify_auth_payload(
    authentication: &Authentication,
    transcript: &Transcript,
    peer_role: Role,
    message: &Payloads,
    now: SystemTime,
) -> Result<AuthenticatedPeer, Failure> {
    let identity_body = message.find_identity(peer_role).ok_or(Failure::ProtocolViolation)?;
    let identity = Identity::parse(identity_body).ok_or(Failure::ProtocolViolation)?;
    let octets = transcript.build_signed_octets(peer_role, identity_body);
    match (authentication, message.find_auth(), identity.to_name()) {
        (Authentication::SharedKey(key), Some((SHARED_KEY_METHOD, data)), _) => {
            match verify_slices_are_equal(data, &compute_shared_key_auth(transcript.prf, key, &octets)) {
                Ok(()) => Ok(AuthenticatedPeer { identity, signer: None }),
                Err(_) => Err(Failure::WrongKey(identity)),
            }
        }
        (Authentication::PublicKey { trust, .. }, Some((method, data)), Some(name)) if is_signature_method(method) => {
            match trust.verify(&name, &message.list_certificates(), &octets, method, data, now) {
                Ok(signer) => Ok(AuthenticatedPeer { identity, signer: Some(signer) }),
                Err(error) => Err(Failure::Untrusted(identity, error)),
            }
        }
        (_, auth, _) => {
            let received = match auth {
                None => "EAP",
                Some((SHARED_KEY_METHOD, _)) => "a pre-shared key",
                Some((method, _)) if is_signature_method(method) => "a certificate or public key",
                Some(_) => "an unknown method",
            };
            Err(Failure::WrongMethod { peer: identity, received, expected: authentication.describe_method() })
        }
    }
}

fn compute_shared_key_auth(prf: Hash, key: &[u8], octets: &[u8]) -> Secret {
    prf.hmac(&prf.hmac(key, &[b"Key Pad for IKEv2"]), &[octets])
}
