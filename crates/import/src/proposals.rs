//! Converts proposals. The keywords are the same, but strongSwan has more algorithms and ignores those that do not
//! apply.

use std::fmt::Display;
use std::str::FromStr;

use sprat_crypto::{Cipher, Integrity};
use sprat_ike::{EspProposal, IkeProposal, ProposalError};

use super::diagnostics::{Diagnostic, Diagnostics};
use super::references::Setting;

/// An IKE or ESP proposal.
pub trait Proposal: FromStr<Err = ProposalError> + Display + PartialEq {
    const IS_IKE: bool;

    fn defaults() -> Vec<Self>;
}

impl Proposal for IkeProposal {
    const IS_IKE: bool = true;

    fn defaults() -> Vec<Self> {
        Self::defaults()
    }
}

impl Proposal for EspProposal {
    const IS_IKE: bool = false;

    fn defaults() -> Vec<Self> {
        Self::defaults()
    }
}

const NO_GROUP: [&str; 2] = ["none", "modpnone"];
const GROUP_PREFIXES: [&str; 9] = ["modp", "ecp", "x25519", "x448", "curve", "mlkem", "ntru", "newhope", "none"];
const MAX_WORDS: usize = 1024;

/// Converts the proposals in `setting`, or returns the defaults if it is absent.
pub fn convert<P: Proposal>(setting: Option<&Setting>, diagnostics: &mut Diagnostics) -> Result<Vec<P>, Diagnostic> {
    let Some(setting) = setting else { return Ok(P::defaults()) };
    if setting.text().split([',', '-']).count() > MAX_WORDS {
        return Err(setting.diagnose(format_args!("it names over {MAX_WORDS} algorithms")));
    }
    let mut proposals = Vec::new();
    for text in setting.items().map(str::to_lowercase) {
        let words: Vec<_> = text.split('-').map(str::trim).filter(|word| !word.is_empty()).collect();
        if words == ["default"] {
            extend_unique(&mut proposals, P::defaults());
            continue;
        }
        let unsupported = words.iter().copied().filter(|word| !is_supported(word)).collect::<Vec<_>>().join(", ");
        match (convert_proposal(&words), unsupported.is_empty()) {
            (Ok(converted), true) => extend_unique(&mut proposals, converted),
            (Ok(converted), false) => {
                extend_unique(&mut proposals, converted);
                diagnostics
                    .add(setting.diagnose(format_args!("left {unsupported} out of {text}: sprat does not have it")));
            }
            (Err(error), true) => diagnostics.add(setting.diagnose(format_args!("left out {text}: {error}"))),
            (Err(_), false) => {
                diagnostics.add(setting.diagnose(format_args!("left out {text}: sprat has no {unsupported}")))
            }
        }
    }
    if proposals.is_empty() { Err(setting.diagnose("no proposal is left")) } else { Ok(proposals) }
}

/// Appends the `items` that `list` does not contain yet.
pub fn extend_unique<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

fn convert_proposal<P: Proposal>(words: &[&str]) -> Result<Vec<P>, ProposalError> {
    let supported = || words.iter().copied().filter(|word| is_supported(word));
    // If no algorithm of a transform type is supported, such as the PFS groups, the remainder would be a weaker
    // proposal.
    if let Some(word) = words.iter().find(|word| {
        get_transform_type(word).is_some() && !supported().any(|it| get_transform_type(it) == get_transform_type(word))
    }) {
        return Err(ProposalError::Unknown((*word).into()));
    }
    let is_aead = supported().filter_map(Cipher::from_keyword).any(Cipher::is_aead);
    let needs_prf = P::IS_IKE && !words.iter().any(|word| get_transform_type(word) == Some("prf"));
    let has_kem = supported().any(|word| word.starts_with("ke1_mlkem"));
    let kept = supported().filter_map(|word| match Integrity::from_keyword(word) {
        Some(mac) if is_aead => needs_prf.then(|| format!("prf{}", mac.keyword)),
        _ if NO_GROUP.contains(&word) || (get_transform_type(word) == Some("prf") && !P::IS_IKE) => None,
        _ if word.ends_with("_none") && !(has_kem && word == "ke1_none") => None,
        _ => Some(word.into()),
    });
    let mut kept: Vec<String> = kept.collect();
    let mut proposals = vec![kept.join("-").parse()?];
    if !P::IS_IKE && words.iter().any(|word| NO_GROUP.contains(word)) {
        kept.retain(|word| get_transform_type(word).is_none());
        proposals.push(kept.join("-").parse()?);
    }
    Ok(proposals)
}

/// Returns the transform type of `word`, or `None` for ciphers, MACs and sequence number options.
fn get_transform_type(word: &str) -> Option<&str> {
    if GROUP_PREFIXES.iter().any(|prefix| word.starts_with(prefix)) {
        return Some("group");
    }
    word.get(..3).filter(|start| *start == "prf" || start.starts_with("ke"))
}

fn is_supported(word: &str) -> bool {
    let means_none = NO_GROUP.contains(&word) || (word.starts_with("ke") && word.ends_with("_none"));
    // For this keyword strongSwan sends a private-use transform ID, which sprat does not send.
    let is_private = Integrity::from_keyword(word).is_some_and(|mac| mac.keyword == "sha256_96");
    means_none || !(is_private || matches!(word.parse::<EspProposal>(), Err(ProposalError::Unknown(_))))
}
