//! Proposals for Child SAs.

use std::str::FromStr;

use sprat_crypto::Suite;

use super::keywords::impl_proposal;
use super::{
    ALL_KEM_CHOICES, Algorithm, Algorithms, NONE, ProposalError, SEQUENCES, Sequence, build_response_proposal,
    choose_additional_exchanges, choose_group, find_first_offered, is_supported, number_proposals,
};
use crate::negotiation::group::{GROUPS, Group, Kem};
use crate::negotiation::transform::{Offer, Proposal, Protocol, TransformKind};
use crate::types::ChildSpi;

/// A proposal for a Child SA, written like `aes128gcm16` or `aes256-sha256-modp2048-noesn`. Naming a group makes PFS
/// required; without one PFS is offered, with ML-KEM if the IKE SA uses that. With neither `esn` nor `noesn`, both are
/// offered.
#[derive(Clone, Debug, PartialEq)]
pub struct EspProposal(Algorithms);

/// Whether one exchange uses a key exchange for perfect forward secrecy.
#[derive(Clone, Copy, PartialEq)]
pub enum Pfs {
    /// IKE_AUTH has no key exchange of its own (RFC 7296 section 1.2).
    Impossible,
    /// Only in the proposals that name a group.
    WhereRequired,
    Preferred {
        legacy: bool,
    },
}

pub struct EspChoice {
    pub suite: Suite,
    pub extended_sequence: bool,
    pub group: Option<&'static Group>,
    pub kem: Option<&'static Kem>,
    pub peer_spi: ChildSpi,
    response: Proposal,
}

const DEFAULTS: [&str; 2] = ["aes128gcm16-aes256gcm16-chacha20poly1305", "aes128-aes256-sha256-sha384"];
const LEGACY: &str = "aes128-aes192-aes256-3des-sha256-sha384-sha512-sha1-md5";

impl_proposal!(EspProposal, DEFAULTS, LEGACY);

impl EspProposal {
    /// Returns every suite that could be negotiated, in order of preference.
    pub fn suites(&self) -> Vec<Suite> {
        let macs = || self.0.integrities.iter().copied().map(Some).chain([None]);
        self.0.ciphers.iter().flat_map(|cipher| macs().filter_map(|mac| Suite::new(cipher, mac).ok())).collect()
    }

    /// Whether it names one suite and nothing else, as manual keys need.
    pub fn is_bare_suite(&self) -> bool {
        self.suites().len() == 1 && self.0.groups.is_empty() && self.0.sequences.is_empty()
    }

    /// Returns proposals for everything that `legacy = true` lets an operator accept.
    pub(crate) fn list_all_legacy() -> Vec<Self> {
        let Algorithms { mut ciphers, integrities, .. } = Algorithms::list_all();
        ciphers.retain(|cipher| cipher.is_legacy());
        [Self::legacy_defaults(), vec![Self(Algorithms { ciphers, integrities, ..Algorithms::default() })]].concat()
    }

    pub(crate) fn iter_groups(local: &[Self], pfs: Pfs) -> impl Iterator<Item = &'static Group> {
        local.iter().flat_map(move |proposal| proposal.list_groups(pfs))
    }

    /// Optional PFS is offered as two proposals, which more peers understand than the group NONE.
    pub(crate) fn build_offer(local: &[Self], pfs: Pfs, ike_kem: Option<&'static Kem>, spi: ChildSpi) -> Vec<Proposal> {
        let offers = local.iter().flat_map(|proposal| {
            let (groups, is_pfs_optional) = (proposal.list_groups(pfs), proposal.0.groups.is_empty());
            let fallback = (is_pfs_optional && !groups.is_empty()).then(Vec::new);
            [groups].into_iter().chain(fallback).flat_map(move |groups| {
                let kems = match (groups.is_empty(), is_pfs_optional) {
                    (true, _) => Vec::new(),
                    (false, true) => vec![ike_kem, None],
                    (false, false) => proposal.0.kems.clone(),
                };
                Algorithms { groups, kems, sequences: proposal.get_sequences().into(), ..proposal.0.clone() }
                    .build_transform_lists(true)
            })
        });
        number_proposals(Protocol::ESP, &spi.to_be_bytes(), offers)
    }

    /// Chooses from `offer` by the local order of preference.
    pub(crate) fn choose(local: &[Self], pfs: Pfs, offer: Offer) -> Option<EspChoice> {
        let sent_group = offer.sent_group;
        let offered = || offer.proposals.iter().filter(|remote| is_supported(remote, Protocol::ESP, true));
        let mut preferences =
            local.iter().flat_map(|local| local.get_kem_choices(pfs).iter().map(move |kem| (local, *kem)));
        preferences
            .find_map(|(local, kem)| offered().find_map(|remote| local.choose_from(remote, pfs, kem, sent_group)))
    }

    fn choose_from(
        &self,
        remote: &Proposal,
        pfs: Pfs,
        kem: Option<&'static Kem>,
        sent_group: Option<u16>,
    ) -> Option<EspChoice> {
        let peer_spi = remote.spi[..].try_into().ok().map(u32::from_be_bytes).filter(|spi| *spi != 0).map(ChildSpi)?;
        let suite = self.0.choose_suite(remote)?;
        let omits = |kind| remote.transforms.iter().all(|transform| transform.kind != kind);

        let sequence = find_first_offered(self.get_sequences(), remote);
        if sequence.is_none() && !(omits(TransformKind::SEQUENCE) && self.get_sequences().contains(&Sequence::Short)) {
            return None;
        }

        let peer_can_decline =
            omits(TransformKind::GROUP) || remote.transforms.contains(&TransformKind::GROUP.with_id(NONE));
        let is_optional = pfs == Pfs::Impossible || (self.0.groups.is_empty() && peer_can_decline);
        let group = match choose_group(&self.list_groups(pfs), remote, sent_group) {
            None if !is_optional => return None,
            _ if is_optional && sent_group.is_none() => None,
            group => group,
        };

        let additional = match pfs {
            Pfs::Impossible => Vec::new(),
            _ => choose_additional_exchanges(kem, remote).filter(|_| kem.is_none() || group.is_some())?,
        };

        let others = [group.map(Algorithm::transform), sequence.map(Algorithm::transform)];
        let response = build_response_proposal(remote, suite, others.into_iter().flatten().chain(additional));
        Some(EspChoice {
            suite,
            extended_sequence: sequence == Some(Sequence::Extended),
            group,
            kem,
            peer_spi,
            response,
        })
    }

    fn list_groups(&self, pfs: Pfs) -> Vec<&'static Group> {
        match pfs {
            Pfs::Impossible => Vec::new(),
            Pfs::Preferred { legacy } if self.0.groups.is_empty() => {
                GROUPS.iter().filter(|group| legacy || !group.is_legacy()).collect()
            }
            _ => self.0.groups.clone(),
        }
    }

    fn get_kem_choices(&self, pfs: Pfs) -> &[Option<&'static Kem>] {
        match pfs {
            Pfs::Impossible => &[None],
            _ if self.0.groups.is_empty() => &ALL_KEM_CHOICES,
            _ => self.0.get_kem_choices(),
        }
    }

    fn get_sequences(&self) -> &[Sequence] {
        if self.0.sequences.is_empty() { &SEQUENCES } else { &self.0.sequences }
    }
}

impl EspChoice {
    pub fn build_response(&self, spi: ChildSpi) -> Proposal {
        Proposal { spi: spi.to_be_bytes().into(), ..self.response.clone() }
    }
}

impl FromStr for EspProposal {
    type Err = ProposalError;

    fn from_str(text: &str) -> Result<Self, ProposalError> {
        let algorithms: Algorithms = text.parse()?;
        match algorithms.prfs.first() {
            Some(prf) => Err(ProposalError::IkeOnly(prf.keyword())),
            None => Ok(Self(algorithms)),
        }
    }
}
