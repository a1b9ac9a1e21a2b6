//! Proposals for the IKE SA.

use std::fmt;
use std::str::FromStr;

use sprat_crypto::{Hash, Suite};

use super::keywords::{add_once, impl_proposal};
use super::{
    Algorithm, Algorithms, ProposalError, build_response_proposal, choose_additional_exchanges, choose_group,
    find_first_offered, is_supported, number_proposals,
};
use crate::negotiation::group::{Group, Kem};
use crate::negotiation::transform::{Offer, Proposal, Protocol};
use crate::types::IkeSpi;

/// A proposal for the IKE SA, written like `aes256gcm16-prfsha384-x25519`. If no PRF is named, it follows from the
/// integrity algorithm. `ke1_mlkem768` requires ML-KEM after the group, and together with `ke1_none` prefers it.
#[derive(Clone, Debug, PartialEq)]
pub struct IkeProposal(Algorithms);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IkeSuite {
    pub protection: Suite,
    pub prf: Hash,
    pub group: &'static Group,
    pub kem: Option<&'static Kem>,
}

pub struct IkeChoice {
    pub suite: IkeSuite,
    /// Present only in a rekey.
    pub peer_spi: Option<IkeSpi>,
    response: Proposal,
}

const DEFAULTS: [&str; 2] = [
    "aes128gcm16-aes256gcm16-chacha20poly1305-prfsha256-prfsha384-x25519-ecp256-ecp384-modp2048-modp3072-modp4096\
     -ke1_mlkem768-ke1_none",
    "aes128-aes256-sha256-sha384-x25519-ecp256-ecp384-modp2048-modp3072-modp4096-ke1_mlkem768-ke1_none",
];
const LEGACY: &str = "aes128-aes192-aes256-3des-sha256-sha384-sha512-sha1-md5-modp2048-modp1536-modp1024";

impl_proposal!(IkeProposal, DEFAULTS, LEGACY);

impl IkeProposal {
    pub(crate) fn iter_groups(local: &[Self]) -> impl Iterator<Item = &'static Group> {
        local.iter().flat_map(|proposal| proposal.0.groups.iter().copied())
    }

    pub(crate) fn has_kem(local: &[Self]) -> bool {
        local.iter().any(|proposal| proposal.0.kems.iter().any(Option::is_some))
    }

    /// Whether the offer without ML-KEM differs from the full one.
    pub(crate) fn has_optional_kem(local: &[Self]) -> bool {
        local.iter().any(|Self(local)| local.kems.len() > 1 && local.kems.contains(&None))
    }

    pub(crate) fn build_offer(local: &[Self], is_kem_offered: bool, spi: Option<IkeSpi>) -> Vec<Proposal> {
        let offers = local.iter().flat_map(|Self(local)| {
            Algorithms { prfs: list_prfs(local), ..local.clone() }.build_transform_lists(is_kem_offered)
        });
        number_proposals(Protocol::IKE, &encode_spi(spi), offers)
    }

    /// Chooses from `offer` by the local order of preference.
    pub(crate) fn choose(local: &[Self], offer: Offer) -> Option<IkeChoice> {
        let sent_group = offer.sent_group;
        // Only a rekey, whose proposals have SPIs, can add a key exchange without IKE_INTERMEDIATE.
        let may_add = |remote: &Proposal| !remote.spi.is_empty() || offer.supports_intermediate;
        let offered = || offer.proposals.iter().filter(|remote| is_supported(remote, Protocol::IKE, may_add(remote)));
        let mut preferences =
            local.iter().flat_map(|local| local.0.get_kem_choices().iter().map(move |kem| (local, *kem)));
        preferences.find_map(|(local, kem)| offered().find_map(|remote| local.choose_from(remote, kem, sent_group)))
    }

    /// ML-KEM weakens nothing, so a proposal that does not mention it allows it.
    pub(crate) fn allows(&self, suite: IkeSuite) -> bool {
        self.0.ciphers.contains(&suite.protection.cipher())
            && suite.protection.integrity().is_none_or(|mac| self.0.integrities.contains(&mac))
            && list_prfs(&self.0).contains(&suite.prf)
            && self.0.groups.contains(&suite.group)
            && (self.0.kems.is_empty() || self.0.kems.contains(&suite.kem))
    }

    fn choose_from(&self, remote: &Proposal, kem: Option<&'static Kem>, sent_group: Option<u16>) -> Option<IkeChoice> {
        let protection = self.0.choose_suite(remote)?;
        let prf = find_first_offered(&list_prfs(&self.0), remote)?;
        let group = choose_group(&self.0.groups, remote, sent_group)?;
        let additional = choose_additional_exchanges(kem, remote)?;
        Some(IkeChoice {
            suite: IkeSuite { protection, prf, group, kem },
            peer_spi: remote.spi[..].try_into().ok().map(u64::from_be_bytes).filter(|spi| *spi != 0).map(IkeSpi),
            response: build_response_proposal(
                remote,
                protection,
                [prf.transform(), group.transform()].into_iter().chain(additional),
            ),
        })
    }
}

impl IkeChoice {
    pub fn build_response(&self, spi: Option<IkeSpi>) -> Proposal {
        Proposal { spi: encode_spi(spi), ..self.response.clone() }
    }
}

impl FromStr for IkeProposal {
    type Err = ProposalError;

    fn from_str(text: &str) -> Result<Self, ProposalError> {
        let algorithms: Algorithms = text.parse()?;
        if let Some(sequence) = algorithms.sequences.first() {
            Err(ProposalError::EspOnly(sequence.keyword()))
        } else if algorithms.integrities.iter().any(|mac| mac.keyword == "sha256_96") {
            Err(ProposalError::TruncatedMac)
        } else if list_prfs(&algorithms).is_empty() {
            Err(ProposalError::MissingPrf(algorithms.ciphers[0].keyword))
        } else if algorithms.groups.is_empty() {
            Err(ProposalError::MissingGroup)
        } else {
            Ok(Self(algorithms))
        }
    }
}

impl fmt::Display for IkeSuite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.protection, self.prf.keyword(), self.group.keyword)?;
        self.kem.map_or(Ok(()), |kem| write!(f, "-{}", kem.keyword))
    }
}

/// Only the proposals of a rekey have an SPI.
fn encode_spi(spi: Option<IkeSpi>) -> Vec<u8> {
    spi.map_or_default(|spi| spi.to_be_bytes().into())
}

fn list_prfs(algorithms: &Algorithms) -> Vec<Hash> {
    let mut prfs = algorithms.prfs.clone();
    if prfs.is_empty() {
        for mac in &algorithms.integrities {
            add_once(&mut prfs, mac.hash);
        }
    }
    prfs
}
