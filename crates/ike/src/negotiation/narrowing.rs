//! Narrowing a peer's traffic selectors to what is configured (RFC 7296 section 2.9).

use sprat_ipsec::{Selector, Selectors};

use crate::MAX_SELECTORS;

/// Returns the intersection of `configured` and `offered`, or `None` if it is empty.
pub fn narrow(configured: &Selectors, offered: &Selectors) -> Option<Selectors> {
    let local = narrow_side(&configured.local, &offered.local);
    let remote = narrow_side(&configured.remote, &offered.remote);
    (!local.is_empty() && !remote.is_empty()).then_some(Selectors { local, remote })
}

/// Whether `wide` selects everything that `narrow` does.
pub fn covers(wide: &Selectors, narrow: &Selectors) -> bool {
    let side = |wide: &[Selector], narrow: &[Selector]| narrow.iter().all(|one| wide.iter().any(|any| any.covers(one)));
    side(&wide.local, &narrow.local) && side(&wide.remote, &narrow.remote)
}

/// Returns the pairs of a local and a remote selector of one address family that match no Child SA according to
/// `is_match`. Each comes with its index among all pairs.
pub fn iter_missing_pairs<'a>(
    configured: &'a Selectors,
    children: impl Iterator<Item = &'a Selectors>,
    is_match: fn(&Selector, &Selector) -> bool,
) -> impl Iterator<Item = (usize, &'a Selector, &'a Selector)> {
    let find_matches = |configured: &[Selector], carried: &[Selector]| -> Vec<bool> {
        configured.iter().map(|one| carried.iter().any(|any| is_match(any, one))).collect()
    };
    let Selectors { local, remote } = configured;
    let children: Vec<_> =
        children.map(|child| (find_matches(local, &child.local), find_matches(remote, &child.remote))).collect();
    let is_ipv4 = |selector: &Selector| selector.addresses().start().is_ipv4();
    (0..local.len() * remote.len()).filter_map(move |index| {
        let (local_index, remote_index) = (index / remote.len(), index % remote.len());
        let is_missing = is_ipv4(&local[local_index]) == is_ipv4(&remote[remote_index])
            && !children.iter().any(|(locals, remotes)| locals[local_index] && remotes[remote_index]);
        is_missing.then(|| (index, &local[local_index], &remote[remote_index]))
    })
}

pub fn iter_selector_pairs(selectors: &Selectors) -> impl Iterator<Item = Selectors> {
    iter_missing_pairs(selectors, std::iter::empty(), Selector::covers)
        .map(|(_, local, remote)| make_selector_pair(local, remote))
}

pub fn make_selector_pair(local: &Selector, remote: &Selector) -> Selectors {
    Selectors { local: vec![local.clone()], remote: vec![remote.clone()] }
}

fn narrow_side(configured: &[Selector], offered: &[Selector]) -> Vec<Selector> {
    let mut kept: Vec<Selector> = Vec::new();
    for common in offered
        .iter()
        .flat_map(|offered_selector| configured.iter().filter_map(|selector| selector.intersect(offered_selector)))
    {
        if kept.len() < MAX_SELECTORS && !kept.iter().any(|selector| selector.covers(&common)) {
            kept.retain(|selector| !common.covers(selector));
            kept.push(common);
        }
    }
    kept
}
