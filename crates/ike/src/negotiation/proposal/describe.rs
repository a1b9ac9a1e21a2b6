//! Formats a peer's proposals as keywords, for error messages.

use std::fmt::Display;

use super::Algorithms;
use crate::negotiation::transform::{Proposal, Transform, TransformKind};

const MAX_SHOWN_PROPOSALS: usize = 4;
const MAX_SHOWN_TRANSFORMS: usize = 24;

pub fn describe_offer(proposals: &[Proposal]) -> String {
    let mut known = Vec::new();
    Algorithms::list_all().for_each(|keyword, transform| known.push((keyword, transform)));
    let name = |transform: &Transform| match known.iter().find(|(_, local)| local == transform) {
        Some((keyword, _)) => keyword.to_string(),
        None => format_unknown_transform(transform),
    };
    let describe = |proposal: &&Proposal| format_truncated(&proposal.transforms, MAX_SHOWN_TRANSFORMS, "-", name);
    // A proposal that only adds ML-KEM to the next one is omitted, so that those that differ fit in the limit.
    let adds_to = |proposal: &Proposal, next: &Proposal| {
        proposal.transforms.iter().filter(|transform| !transform.kind.is_additional()).eq(&next.transforms)
    };
    let distinct =
        proposals.array_windows().filter(|[proposal, next]| !adds_to(proposal, next)).map(|[proposal, _]| proposal);
    let distinct: Vec<_> = distinct.chain(proposals.last()).collect();
    if distinct.is_empty() {
        "nothing".into()
    } else {
        format_truncated(&distinct, MAX_SHOWN_PROPOSALS, ", ", describe)
    }
}

pub fn join_list(items: &[impl Display]) -> String {
    format_truncated(items, usize::MAX, ", ", ToString::to_string)
}

pub fn format_truncated<T>(items: &[T], limit: usize, separator: &str, show: impl Fn(&T) -> String) -> String {
    let ellipsis = (items.len() > limit).then(|| "...".into());
    items.iter().take(limit).map(show).chain(ellipsis).collect::<Vec<_>>().join(separator)
}

fn format_unknown_transform(transform: &Transform) -> String {
    let kind = match transform.kind {
        TransformKind::CIPHER => "cipher",
        TransformKind::PRF => "prf",
        TransformKind::INTEGRITY => "integrity",
        TransformKind::GROUP => "group",
        kind if kind.is_additional() => "ke",
        _ => "transform",
    };
    format!("{kind}#{}", transform.id)
}
