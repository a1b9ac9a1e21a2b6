//! Compares two configs for a reload. The structs are destructured exhaustively, so that a new field cannot be
//! overlooked.

use super::manual::ManualKeys;
use super::tunnel::IkeKeying;
use super::{Authentication, Config, Keying, ManualSa, Tunnel};

/// The effect of a config change on a tunnel, in increasing order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeImpact {
    /// Nothing changed.
    None,
    /// Only local settings changed, which can be applied to the existing SAs.
    Local,
    /// Negotiated settings changed, so the SAs must be replaced.
    Renegotiate,
}

/// The keys and values of the settings that need a restart to change.
#[derive(Clone)]
pub struct StartSettings(Vec<(&'static str, String)>);

impl Config {
    /// Extracts the settings that need a restart to change.
    pub fn start_settings(&self) -> StartSettings {
        #[rustfmt::skip]
        let Self {
            control_socket, state_dir, workers, offload, metrics,
            interface: _, trusted_interfaces: _, backend: _, fpga: _, allow_key_export: _,
            tunnels: _, keyring: _, key_files: _,
        } = self;
        StartSettings(vec![
            ("control_socket", format!("{control_socket:?}")),
            ("state_dir", format!("{state_dir:?}")),
            ("offload", offload.to_string()),
            ("workers", workers.to_string()),
            ("metrics", metrics.map_or("off".into(), |address| address.to_string())),
        ])
    }
}

impl StartSettings {
    /// Returns the first key whose value differs in `next`, with its value in `self`.
    pub fn first_changed_in(&self, next: &Self) -> Option<&(&'static str, String)> {
        self.0.iter().zip(&next.0).find(|(current, other)| current != other).map(|(current, _)| current)
    }
}

/// Computes the greatest impact of the changed fields, given the fields with each impact.
macro_rules! compare {
    ($type:ident, $a:expr, $b:expr, negotiated: [$($negotiated_field:ident),*], local: [$($local:ident),*], $rest:ident: $compare:expr) => {{
        let $type { $($negotiated_field,)* $($local,)* $rest } = $a;
        let negotiated = impact_if(ChangeImpact::Renegotiate, $(*$negotiated_field != $b.$negotiated_field)||*);
        negotiated.max(impact_if(ChangeImpact::Local, $(*$local != $b.$local)||*)).max($compare($rest, &$b.$rest))
    }};
}

impl Tunnel {
    /// Classifies the change from this tunnel's settings to `next`.
    pub fn get_change_impact(&self, next: &Self) -> ChangeImpact {
        compare!(Self, self, next,
            negotiated: [remote, local, local_subnets, remote_subnets, interface, encapsulation, legacy],
            local: [name, lists_subnets, tunnel_addresses, priority, guarding, valid_until, mtu],
            keying: compare_keying)
    }
}

fn compare_keying(current: &Keying, next: &Keying) -> ChangeImpact {
    match (current, next) {
        (Keying::Ike(current), Keying::Ike(next)) => compare!(IkeKeying, current, next,
            negotiated: [ike, esp, local_id, remote_id, grouping],
            local: [rekey_after, rekey_after_bytes, ike_rekey_after, dpd],
            authentication: compare_authentication),
        (Keying::Manual(ManualKeys { suite, outbound, inbound }), Keying::Manual(next)) => {
            let is_same =
                *suite == next.suite && is_same_sa(outbound, &next.outbound) && is_same_sa(inbound, &next.inbound);
            impact_if(ChangeImpact::Renegotiate, !is_same)
        }
        _ => ChangeImpact::Renegotiate,
    }
}

fn compare_authentication(current: &Authentication, next: &Authentication) -> ChangeImpact {
    match (current, next) {
        (Authentication::SharedKey(current), Authentication::SharedKey(next)) => {
            impact_if(ChangeImpact::Renegotiate, current[..] != next[..])
        }
        // As when a file's content changes, the peer remains connected while it is still trusted.
        (Authentication::PublicKey(current), Authentication::PublicKey(next)) => impact_if(
            ChangeImpact::Local,
            (&current.credential_files, &current.trust_settings) != (&next.credential_files, &next.trust_settings),
        ),
        _ => ChangeImpact::Renegotiate,
    }
}

fn is_same_sa(ManualSa { spi, keys }: &ManualSa, other: &ManualSa) -> bool {
    (*spi, &keys.encryption[..], &keys.integrity[..]) == (other.spi, &other.keys.encryption, &other.keys.integrity)
}

fn impact_if(impact: ChangeImpact, is_changed: bool) -> ChangeImpact {
    if is_changed { impact } else { ChangeImpact::None }
}
