//! The responder's part of a key exchange.

use rand::rngs::StdRng;
use sprat_crypto::Secret;

use crate::negotiation::group::Group;
use crate::v2::wire::{Notify, NotifyKind, Payload, Payloads};

/// Fails with INVALID_KE_PAYLOAD unless `request` has a KE payload of `group`.
pub fn check_key_exchange_group(group: &Group, request: &Payloads) -> Result<(), Notify> {
    match request.find_key_exchange() {
        Some((group_id, _)) if group_id == group.id => Ok(()),
        _ => Err(NotifyKind::INVALID_KE_PAYLOAD.with_data(&group.id.to_be_bytes())),
    }
}

/// Returns the responder's KE payload and the shared secret for a CREATE_CHILD_SA `request`.
pub fn respond_to_key_exchange(
    group: &'static Group,
    request: &Payloads,
    rng: &mut StdRng,
) -> Result<(Payload, Secret), Notify> {
    check_key_exchange_group(group, request)?;
    let share = group.generate_share(rng);
    let shared = share.agree(request.find_key_exchange()).ok_or(NotifyKind::NO_PROPOSAL_CHOSEN)?;
    Ok((share.to_public_value().into(), shared))
}
