//! Parses and formats proposals in strongSwan's keyword syntax.

use std::fmt;
use std::str::FromStr;

use sprat_crypto::{CIPHERS, Cipher, INTEGRITIES, Integrity, Suite, SuiteError};

use super::{ALL_KEM_CHOICES, Algorithm, Algorithms, PRFS, SEQUENCES, join_list};
use crate::negotiation::group::{GROUPS, Group};

/// Why a string is not a valid proposal.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProposalError {
    /// A keyword is not known.
    #[error("{}", explain_unknown_keyword(.0))]
    Unknown(String),
    /// No cipher is named.
    #[error("no cipher is named; add one, such as \"aes128gcm16\"")]
    MissingCipher,
    /// An AEAD cipher and a non-AEAD cipher are both named.
    #[error("{0} and {1} cannot share a proposal, because only one of them needs a MAC; write two proposals")]
    MixedCiphers(&'static str, &'static str),
    /// The cipher and the integrity algorithm are not a valid combination.
    #[error(transparent)]
    Suite(#[from] SuiteError),
    /// An IKE proposal with an AEAD cipher names no PRF.
    #[error("{0} needs a PRF in an IKE proposal; add one, as in \"{0}-prfsha256-x25519\"")]
    MissingPrf(&'static str),
    /// An IKE proposal names no key exchange group.
    #[error("an IKE proposal needs a key exchange group; add one, such as \"x25519\" or \"modp2048\"")]
    MissingGroup,
    /// ML-KEM is named without a key exchange group.
    #[error("{0} adds to a key exchange group; name one too, as in \"x25519-{0}\"")]
    KemWithoutGroup(&'static str),
    /// An IKE proposal has a keyword that applies only to ESP.
    #[error("{0} is for ESP proposals only; remove it")]
    EspOnly(&'static str),
    /// An IKE proposal names `sha256_96`.
    #[error("sha256_96 is for ESP proposals only; use sha256")]
    TruncatedMac,
    /// An ESP proposal has a keyword that applies only to IKE.
    #[error("{0} is for IKE proposals only; remove it")]
    IkeOnly(&'static str),
}

/// Implements what `IkeProposal` and `EspProposal` share, given their default and legacy keywords.
macro_rules! impl_proposal {
    ($proposal:ty, $defaults:expr, $legacy:expr) => {
        impl $proposal {
            /// Returns the proposals of a tunnel that configures none.
            pub fn defaults() -> Vec<Self> {
                $defaults.map(Self::parse_built_in).into()
            }

            /// Returns the defaults, followed by a proposal for legacy peers.
            pub fn legacy_defaults() -> Vec<Self> {
                [Self::defaults(), vec![Self::parse_built_in($legacy)]].concat()
            }

            /// Returns the first keyword for a cipher with 64-bit blocks, MD5 or a group under 2048 bits.
            pub fn legacy_keyword(&self) -> Option<&'static str> {
                self.0.find_legacy_keyword()
            }

            fn parse_built_in(text: &str) -> Self {
                text.parse().expect("built-in proposals are valid")
            }
        }

        impl std::fmt::Display for $proposal {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}
pub(super) use impl_proposal;

impl Algorithms {
    pub(super) fn list_all() -> Self {
        Self {
            ciphers: CIPHERS.iter().collect(),
            integrities: INTEGRITIES.iter().collect(),
            prfs: PRFS.into(),
            groups: GROUPS.iter().collect(),
            kems: ALL_KEM_CHOICES.into(),
            sequences: SEQUENCES.into(),
        }
    }

    /// Returns false if `keyword` is not known.
    fn add_keyword(&mut self, keyword: &str) -> bool {
        if let Some(cipher) = Cipher::from_keyword(keyword) {
            add_once(&mut self.ciphers, cipher);
        } else if let Some(mac) = Integrity::from_keyword(keyword) {
            add_once(&mut self.integrities, mac);
        } else if let Some(group) = Group::from_keyword(keyword) {
            add_once(&mut self.groups, group);
        } else if let Some(kem) = find_by_keyword(ALL_KEM_CHOICES, keyword) {
            add_once(&mut self.kems, kem);
        } else if let Some(prf) = find_by_keyword(PRFS, keyword) {
            add_once(&mut self.prfs, prf);
        } else if let Some(sequence) = find_by_keyword(SEQUENCES, keyword) {
            add_once(&mut self.sequences, sequence);
        } else {
            return false;
        }
        true
    }

    fn list_keywords(&self) -> Vec<&'static str> {
        let mut keywords = Vec::new();
        self.for_each(|keyword, _| keywords.push(keyword));
        keywords
    }
}

impl FromStr for Algorithms {
    type Err = ProposalError;

    fn from_str(text: &str) -> Result<Self, ProposalError> {
        let mut algorithms = Self::default();
        for word in text.split('-').map(str::trim).filter(|word| !word.is_empty()) {
            if !algorithms.add_keyword(&word.to_ascii_lowercase()) {
                return Err(ProposalError::Unknown(word.into()));
            }
        }
        let first = *algorithms.ciphers.first().ok_or(ProposalError::MissingCipher)?;
        if let Some(other) = algorithms.ciphers.iter().find(|other| other.is_aead() != first.is_aead()) {
            return Err(ProposalError::MixedCiphers(first.keyword, other.keyword));
        }
        Suite::new(first, algorithms.integrities.first().copied())?;
        match algorithms.kems.first() {
            Some(kem) if algorithms.groups.is_empty() => Err(ProposalError::KemWithoutGroup(kem.keyword())),
            _ => Ok(algorithms),
        }
    }
}

impl fmt::Display for Algorithms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.list_keywords().join("-"))
    }
}

pub(super) fn add_once<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

fn find_by_keyword<A: Algorithm>(all: impl IntoIterator<Item = A>, word: &str) -> Option<A> {
    all.into_iter().find(|algorithm| algorithm.keyword() == word)
}

fn explain_unknown_keyword(word: &str) -> String {
    match SuiteError::no_transform(word) {
        Some(reason) => reason.to_string(),
        None => {
            format!(
                "unknown algorithm {word:?}; join these with '-': {}",
                join_list(&Algorithms::list_all().list_keywords())
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{EspProposal, IkeProposal};

    #[test]
    fn keywords_are_shown_in_canonical_form() {
        let ike = |text: &str| text.parse::<IkeProposal>().unwrap();
        assert_eq!(ike(" Curve25519 - AES256GCM-prfsha384").to_string(), "aes256gcm16-prfsha384-x25519");
        assert_eq!(ike("aes-sha2_256-modp2048").to_string(), "aes128-sha256-modp2048");
        assert_eq!(ike("aes128-sha256-prfmd5-modp2048").legacy_keyword(), Some("prfmd5"));
        assert_eq!(ike("aes128-sha1-modp2048-modp1536").legacy_keyword(), Some("modp1536"));
    }

    #[test]
    fn parse_error_names_the_keyword() {
        for (text, expected) in [
            ("aes128-sha257-x25519", "\"sha257\""),
            ("rc6-sha256-x25519", "rc6 cannot carry a tunnel"),
            ("sha256-x25519", "no cipher"),
            ("aes128-x25519", "aes128-sha256"),
            ("aes128gcm16-x25519", "needs a PRF"),
            ("aes128-sha256", "key exchange group"),
            ("aes128-aes128gcm16-sha256-x25519", "two proposals"),
            ("aes128-sha256-ke1_mlkem768", "x25519-ke1_mlkem768"),
            ("aes128-sha256_96-x25519", "use sha256"),
            ("aes128-sha256-x25519-esn", "esn is for ESP"),
        ] {
            let error = text.parse::<IkeProposal>().unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
        assert!(
            "aes128gcm16-prfsha256".parse::<EspProposal>().unwrap_err().to_string().contains("prfsha256 is for IKE")
        );
    }

    #[test]
    fn defaults_are_modern() {
        assert!(IkeProposal::defaults().iter().all(|proposal| proposal.legacy_keyword().is_none()));
        assert!(EspProposal::defaults().iter().all(|proposal| proposal.legacy_keyword().is_none()));
        assert!(IkeProposal::legacy_defaults().starts_with(&IkeProposal::defaults()));
        assert!(EspProposal::legacy_defaults().starts_with(&EspProposal::defaults()));
    }

    #[test]
    fn bare_suite_has_no_negotiable_algorithm() {
        let is_bare = |text: &str| text.parse::<EspProposal>().unwrap().is_bare_suite();
        assert!(is_bare("3des-md5") && is_bare("aes128gcm16"));
        assert!(!is_bare("3des-md5-sha1") && !is_bare("3des-md5-noesn") && !is_bare("aes128gcm16-x25519"));
    }
}
