//! The authentication method of a tunnel, and the result of authenticating a peer.

use std::time::SystemTime;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use sprat_crypto::Secret;
use sprat_pki::Peer;
use sprat_pki::{Credential, Trust};

use super::identity::Identity;

/// How both peers of a tunnel authenticate.
#[derive(Clone, Debug)]
pub enum Authentication {
    /// With a pre-shared key.
    SharedKey(Secret),
    /// With certificates or pinned public keys.
    PublicKey {
        /// This host's private key and certificates.
        credential: Credential,
        /// The CAs or pinned keys by which the peer is verified.
        trust: Trust,
    },
}

pub struct AuthenticatedPeer {
    pub identity: Identity,
    /// `None` for a pre-shared key.
    pub signer: Option<Peer>,
}

impl Authentication {
    /// Whether `peer`, which `other` authenticated, would have been accepted here and have seen the same credential.
    pub(crate) fn is_equivalent_for(&self, other: &Self, peer: &AuthenticatedPeer, now: SystemTime) -> bool {
        match (self, other, &peer.signer) {
            (Self::SharedKey(key), Self::SharedKey(other_key), None) => verify_slices_are_equal(key, other_key).is_ok(),
            (Self::PublicKey { credential, trust }, Self::PublicKey { credential: presented, .. }, Some(signer)) => {
                credential.public_key() == presented.public_key() && trust.recheck(signer, now).is_ok()
            }
            _ => false,
        }
    }

    pub(crate) fn trust(&self) -> Option<&Trust> {
        if let Self::PublicKey { trust, .. } = self { Some(trust) } else { None }
    }

    pub(crate) fn describe_method(&self) -> &'static str {
        match self {
            Self::SharedKey(_) => "a pre-shared key",
            Self::PublicKey { .. } => "a certificate or public key",
        }
    }
}
