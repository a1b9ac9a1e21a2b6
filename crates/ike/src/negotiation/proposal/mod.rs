//! Parsing, offering and choosing proposals (RFC 7296 sections 2.7 and 3.3).

mod describe;
mod esp;
mod ike;
mod keywords;

pub use describe::{describe_offer, format_truncated, join_list};
pub use esp::{EspChoice, EspProposal, Pfs};
pub use ike::{IkeChoice, IkeProposal, IkeSuite};
pub use keywords::ProposalError;
use sprat_crypto::{Cipher, Hash, Integrity, Suite};

use crate::negotiation::group::{Group, KEMS, Kem};
use crate::negotiation::transform::{Proposal, Protocol, Transform, TransformKind};

/// The algorithms of one proposal. Each list is in order of preference.
#[derive(Clone, Debug, Default, PartialEq)]
struct Algorithms {
    ciphers: Vec<&'static Cipher>,
    integrities: Vec<&'static Integrity>,
    prfs: Vec<Hash>,
    groups: Vec<&'static Group>,
    /// `None` lets the additional key exchange be left out.
    kems: Vec<Option<&'static Kem>>,
    sequences: Vec<Sequence>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sequence {
    Short = 0,
    Extended = 1,
}

/// Anything that a proposal can list.
trait Algorithm: Copy {
    fn keyword(self) -> &'static str;
    fn transform(self) -> Transform;
}

const PRFS: [Hash; 5] = [Hash::Sha256, Hash::Sha384, Hash::Sha512, Hash::Sha1, Hash::Md5];
const SEQUENCES: [Sequence; 2] = [Sequence::Extended, Sequence::Short];
/// The transform number that declines an optional integrity algorithm or key exchange.
const NONE: u16 = 0;
static ALL_KEM_CHOICES: [Option<&Kem>; 3] = [Some(&KEMS[0]), Some(&KEMS[1]), None];

impl Algorithms {
    fn find_legacy_keyword(&self) -> Option<&'static str> {
        let ciphers = self.ciphers.iter().filter(|cipher| cipher.is_legacy()).map(|cipher| cipher.keyword);
        let macs = self.integrities.iter().filter(|mac| mac.is_legacy()).map(|mac| mac.keyword);
        let prfs = self.prfs.iter().filter(|prf| **prf == Hash::Md5).map(|prf| prf.keyword());
        let groups = self.groups.iter().filter(|group| group.is_legacy()).map(|group| group.keyword);
        ciphers.chain(macs).chain(prfs).chain(groups).next()
    }

    fn list_transforms(&self) -> Vec<Transform> {
        let mut transforms = Vec::new();
        self.for_each(|_, transform| {
            if !transforms.contains(&transform) {
                transforms.push(transform);
            }
        });
        transforms
    }

    fn for_each(&self, mut visit: impl FnMut(&'static str, Transform)) {
        fn visit_list(list: &[impl Algorithm], visit: &mut impl FnMut(&'static str, Transform)) {
            for algorithm in list {
                visit(algorithm.keyword(), algorithm.transform());
            }
        }
        visit_list(&self.ciphers, &mut visit);
        visit_list(&self.integrities, &mut visit);
        visit_list(&self.prfs, &mut visit);
        visit_list(&self.groups, &mut visit);
        visit_list(&self.kems, &mut visit);
        visit_list(&self.sequences, &mut visit);
    }

    fn get_kem_choices(&self) -> &[Option<&'static Kem>] {
        if self.kems.is_empty() { &[None] } else { &self.kems }
    }

    /// An optional ML-KEM is offered as two proposals, because a peer without RFC 9370 skips any that contains it.
    fn build_transform_lists(&self, is_kem_offered: bool) -> impl Iterator<Item = Vec<Transform>> + use<> {
        let is_optional = self.get_kem_choices().contains(&None);
        let kems: Vec<_> = self.kems.iter().copied().filter(Option::is_some).collect();
        let with = |kems| Self { kems, ..self.clone() }.list_transforms();
        let hybrid = (!kems.is_empty() && (is_kem_offered || !is_optional)).then(|| with(kems));
        hybrid.into_iter().chain(is_optional.then(|| with(Vec::new())))
    }

    fn choose_suite(&self, remote: &Proposal) -> Option<Suite> {
        Suite::new(find_first_offered(&self.ciphers, remote)?, find_first_offered(&self.integrities, remote)).ok()
    }
}

fn find_first_offered<A: Algorithm>(local: &[A], remote: &Proposal) -> Option<A> {
    local.iter().copied().find(|algorithm| remote.transforms.contains(&algorithm.transform()))
}

/// Prefers `sent`, the group of the peer's KE payload, which saves a round trip. A legacy group is not preferred.
fn choose_group(local: &[&'static Group], remote: &Proposal, sent: Option<u16>) -> Option<&'static Group> {
    let sent_group = local.iter().copied().find(|group| Some(group.id) == sent && !group.is_legacy());
    find_first_offered(sent_group.as_slice(), remote).or_else(|| find_first_offered(local, remote))
}

/// Returns the response to each offered additional key exchange, if the peer accepts `kem` as the only one.
fn choose_additional_exchanges(kem: Option<&Kem>, remote: &Proposal) -> Option<Vec<Transform>> {
    let mut slots = Vec::new();
    let kinds = remote.transforms.iter().map(|transform| transform.kind);
    for kind in kinds.filter(|kind| kind.is_additional()) {
        keywords::add_once(&mut slots, kind);
    }
    let fill_slots = |chosen: Option<Transform>| {
        let fill = |slot: &TransformKind| chosen.filter(|chosen| chosen.kind == *slot).unwrap_or(slot.with_id(NONE));
        slots.iter().map(fill).map(|local| remote.transforms.contains(&local).then_some(local)).collect()
    };
    match kem {
        None => fill_slots(None),
        Some(kem) => slots.iter().find_map(|slot| fill_slots(Some(slot.with_id(kem.id)))),
    }
}

/// Section 3.3.6: a proposal with an unknown transform type is unacceptable.
fn is_supported(remote: &Proposal, protocol: Protocol, allows_additional: bool) -> bool {
    let known = TransformKind::CIPHER.0..=TransformKind::SEQUENCE.0;
    let is_known = |kind: TransformKind| known.contains(&kind.0) || (allows_additional && kind.is_additional());
    remote.protocol == protocol && remote.transforms.iter().all(|transform| is_known(transform.kind))
}

fn number_proposals(protocol: Protocol, spi: &[u8], offers: impl Iterator<Item = Vec<Transform>>) -> Vec<Proposal> {
    let proposal = |(number, transforms)| Proposal { number, protocol, spi: spi.to_vec(), transforms };
    (1..=u8::MAX).zip(offers).map(proposal).collect()
}

/// Returns the responder's proposal without its SPI: one transform of each type that the peer offered.
fn build_response_proposal(remote: &Proposal, suite: Suite, others: impl IntoIterator<Item = Transform>) -> Proposal {
    let mut transforms = vec![suite.cipher().transform()];
    transforms.extend(suite.integrity().map(Algorithm::transform).into_iter().chain(others));
    for kind in [TransformKind::INTEGRITY, TransformKind::GROUP] {
        if remote.transforms.contains(&kind.with_id(NONE)) && transforms.iter().all(|chosen| chosen.kind != kind) {
            transforms.push(kind.with_id(NONE));
        }
    }
    Proposal { number: remote.number, protocol: remote.protocol, spi: Vec::new(), transforms }
}

/// Whether `proposals` is one proposal with one transform of each type, as a response must be.
pub fn is_single_choice(proposals: &[Proposal]) -> bool {
    let [Proposal { transforms, .. }] = proposals else { return false };
    transforms.iter().all(|one| transforms.iter().filter(|other| other.kind == one.kind).count() == 1)
}

impl Algorithm for &'static Cipher {
    fn keyword(self) -> &'static str {
        self.keyword
    }

    fn transform(self) -> Transform {
        Transform { key_bits: self.key_bits_attribute, ..TransformKind::CIPHER.with_id(self.transform_id) }
    }
}

impl Algorithm for &'static Integrity {
    fn keyword(self) -> &'static str {
        self.keyword
    }

    fn transform(self) -> Transform {
        TransformKind::INTEGRITY.with_id(self.transform_id)
    }
}

impl Algorithm for &'static Group {
    fn keyword(self) -> &'static str {
        self.keyword
    }

    fn transform(self) -> Transform {
        TransformKind::GROUP.with_id(self.id)
    }
}

impl Algorithm for Option<&'static Kem> {
    fn keyword(self) -> &'static str {
        self.map_or("ke1_none", |kem| kem.keyword)
    }

    fn transform(self) -> Transform {
        TransformKind::ADDITIONAL.with_id(self.map_or(NONE, |kem| kem.id))
    }
}

impl Algorithm for Hash {
    fn keyword(self) -> &'static str {
        match self {
            Self::Md5 => "prfmd5",
            Self::Sha1 => "prfsha1",
            Self::Sha256 => "prfsha256",
            Self::Sha384 => "prfsha384",
            Self::Sha512 => "prfsha512",
        }
    }

    fn transform(self) -> Transform {
        TransformKind::PRF.with_id(match self {
            Self::Md5 => 1,
            Self::Sha1 => 2,
            Self::Sha256 => 5,
            Self::Sha384 => 6,
            Self::Sha512 => 7,
        })
    }
}

impl Algorithm for Sequence {
    fn keyword(self) -> &'static str {
        match self {
            Self::Short => "noesn",
            Self::Extended => "esn",
        }
    }

    fn transform(self) -> Transform {
        TransformKind::SEQUENCE.with_id(self as u16)
    }
}
