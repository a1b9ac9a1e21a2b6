//! Parses the pre-shared keys, and selects the one that strongSwan would use for a pair of identities.

use std::collections::HashMap;

use ipnet::IpNet;
use sprat_config::{TunnelTomlWriter, find_psk_weakness};
use sprat_crypto::Secret;
use sprat_ike::Identity;

use super::diagnostics::{Diagnostic, Diagnostics};
use super::references::Section;
use super::values;

/// The IKE keys of the `secrets` section.
#[derive(Default)]
pub struct Secrets<'a> {
    keys: Vec<SharedKey<'a>>,
    /// Indexes into `keys`, by identity. `None` maps to the keys for any identity and those with wildcards.
    by_owner: HashMap<Option<Identity>, Vec<usize>>,
}

struct SharedKey<'a> {
    section: &'a Section,
    secret: Secret,
    owners: Vec<Owner>,
}

enum Owner {
    Any,
    /// The text after `*`, in lowercase.
    Suffix(String),
    Subnets(Vec<IpNet>),
    Exact(Identity),
}

/// Bounds the work for each connection.
const MAX_KEYS_PER_OWNER: usize = 256;

impl<'a> Secrets<'a> {
    pub fn read(root: &'a Section, diagnostics: &mut Diagnostics) -> Self {
        let mut secrets = Self::default();
        for section in root.subsections_of("secrets") {
            if !section.starts_with("ike") {
                diagnostics
                    .add(section.diagnose("left out: sprat has only IKE secrets, and private keys with no passphrase"));
            } else if let Some(key) = diagnostics.try_or_report(|diagnostics| SharedKey::read(section, diagnostics)) {
                for owner in &key.owners {
                    let exact = if let Owner::Exact(identity) = owner { Some(identity.clone()) } else { None };
                    secrets.by_owner.entry(exact).or_default().push(secrets.keys.len());
                }
                secrets.keys.push(key);
            }
        }
        secrets
    }

    /// Writes the best matching key. The remote identity takes precedence over the local one, and among equal matches
    /// the last key in the file is used.
    pub fn write(
        &self,
        connection: &Section,
        [local_id, remote_id]: [Option<Identity>; 2],
        writer: &mut TunnelTomlWriter,
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Diagnostic> {
        let rank =
            |index: usize| [&remote_id, &local_id].map(|identity| self.keys[index].score_match(identity.as_ref()));
        let lists = [&remote_id, &local_id, &None].into_iter().filter_map(|owner| self.by_owner.get(owner));
        let candidates = lists.flat_map(|list| list.iter().rev().take(MAX_KEYS_PER_OWNER));
        let ranked: Vec<_> = candidates.map(|&index| (rank(index), index)).filter(|(rank, _)| *rank > [0, 0]).collect();
        let &(best, index) = ranked.iter().max().ok_or_else(|| {
            connection.diagnose("no secret is for its identities; give `remote` and the secret the same id")
        })?;
        let SharedKey { section, secret, .. } = &self.keys[index];
        if ranked.iter().any(|&(rank, other)| rank == best && *self.keys[other].secret != **secret) {
            diagnostics
                .add(connection.diagnose(format_args!("several secrets fit equally; took the last, {}", section.name)));
        }
        match str::from_utf8(secret) {
            Ok(text) if text.trim() == text && !text.contains(char::is_control) => writer.write_string("psk", text),
            _ => writer.write_string("psk_hex", hex::encode(&**secret)),
        }
        if find_psk_weakness(secret).is_some() {
            writer.write_value("allow_weak_psk", true);
            let fix = "replace it at both ends with one from `sprat genkey`";
            diagnostics.add(
                section.diagnose(format_args!("it is weak, so {} has allow_weak_psk = true; {fix}", connection.name)),
            );
        }
        Ok(())
    }
}

impl<'a> SharedKey<'a> {
    fn read(section: &'a Section, diagnostics: &mut Diagnostics) -> Result<Self, Diagnostic> {
        let (mut owners, mut has_ids) = (Vec::new(), false);
        for setting in section.settings.iter().filter(|setting| setting.key != "secret") {
            if setting.key.starts_with("id") {
                has_ids = true;
                owners.extend(diagnostics.try_or_report(|_| setting.parse(Owner::parse)));
            } else {
                // The line may be the continuation of a wrapped secret, so the message does not quote its key.
                diagnostics.add(
                    setting.location.diagnose(format_args!("in {}, this line is neither id nor secret", section.name)),
                );
            }
        }
        for inner in &section.sections {
            diagnostics.add(inner.diagnose("left out: unknown section"));
        }
        if !has_ids {
            owners.push(Owner::Any);
        }
        let setting = section.get("secret").ok_or_else(|| section.diagnose("left out: it has no secret"))?;
        Ok(Self {
            section,
            secret: values::parse_secret(&setting.value).map_err(|error| setting.diagnose(error))?,
            owners,
        })
    }

    /// Scores how specifically the key's owners match `identity`. Higher is better, and 0 is no match.
    fn score_match(&self, identity: Option<&Identity>) -> u8 {
        let score = |owner: &Owner| match (owner, identity) {
            (Owner::Exact(owner), Some(identity)) if owner == identity => 3,
            (Owner::Suffix(suffix), Some(Identity::Name(name))) if !suffix.contains('@') && ends_with(name, suffix) => {
                2
            }
            (Owner::Suffix(suffix), Some(Identity::Email(name))) if suffix.contains('@') && ends_with(name, suffix) => {
                2
            }
            (Owner::Subnets(all), Some(Identity::Address(address))) if all.iter().any(|net| net.contains(address)) => 2,
            (Owner::Any, _) => 1,
            _ => 0,
        };
        self.owners.iter().map(score).max().unwrap_or(0)
    }
}

impl Owner {
    fn parse(text: &str) -> Result<Self, String> {
        values::parse_identity(text).map(|identity| identity.map_or(Self::Any, Self::Exact)).or_else(|error| {
            let suffix =
                text.trim_start_matches('@').strip_prefix('*').map(|suffix| Self::Suffix(suffix.to_lowercase()));
            suffix.or_else(|| values::parse_subnets(text).map(Self::Subnets)).ok_or(error)
        })
    }
}

fn ends_with(name: &str, suffix: &str) -> bool {
    name.to_lowercase().ends_with(suffix)
}
