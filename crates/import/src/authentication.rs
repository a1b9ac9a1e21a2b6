//! A connection's `local` and `remote` sections.

use std::net::IpAddr;

use sprat_config::TunnelTomlWriter;
use sprat_ike::Identity;

use super::certificates::CertificateStore;
use super::diagnostics::{Diagnostic, Diagnostics};
use super::references::Section;
use super::secrets::Secrets;
use super::unsupported::{self, Rules};
use super::values;

/// The sources of keys and certificates that all connections share.
pub struct Credentials<'a> {
    pub secrets: Secrets<'a>,
    pub store: CertificateStore<'a>,
}

/// A parsed `local` or `remote` section.
struct AuthSection<'a> {
    section: &'a Section,
    id: Option<Identity>,
    method: Option<Method>,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    SharedKey,
    PublicKey { pss: bool },
}

/// Writes the tunnel's authentication settings and returns the peer's identity, if one is configured. `outer` holds the
/// local and remote outer addresses. The outer `None` means that the connection cannot be converted.
pub fn write_authentication(
    connection: &Section,
    outer: [Option<IpAddr>; 2],
    credentials: &Credentials<'_>,
    writer: &mut TunnelTomlWriter,
    diagnostics: &mut Diagnostics,
) -> Option<Option<Identity>> {
    let local = AuthSection::read(connection, "local", &unsupported::LOCAL, diagnostics);
    let remote = AuthSection::read(connection, "remote", &unsupported::REMOTE, diagnostics);
    let (mut local, mut remote) = (local?, remote?);
    diagnostics.try_or_report(|diagnostics| {
        match (local.method.unwrap_or(Method::PublicKey { pss: false }), remote.method) {
            (Method::SharedKey, None | Some(Method::SharedKey)) => {
                let ids = [(&local, outer[0]), (&remote, outer[1])];
                let ids = ids.map(|(side, address)| side.id.clone().or(address.map(Identity::Address)));
                credentials.secrets.write(connection, ids, writer, diagnostics)
            }
            (Method::PublicKey { pss }, None | Some(Method::PublicKey { .. })) => {
                credentials.store.write_local_credentials(local.section, &mut local.id, pss, writer, diagnostics)?;
                credentials.store.write_remote_credentials(remote.section, &mut remote.id, writer, diagnostics)
            }
            _ => {
                Err(connection
                    .diagnose("one end has a pre-shared key and the other a public key; sprat needs one kind"))
            }
        }
    })?;
    if let Some(id) = &local.id {
        writer.write_string("local_id", id);
    }
    match &remote.id {
        Some(id) => writer.write_string("remote_id", id),
        None => diagnostics.add(remote.section.diagnose(
            "it takes any identity, but sprat expects the peer's address; if the peer sends another, set remote_id",
        )),
    }
    Some(remote.id)
}

impl<'a> AuthSection<'a> {
    fn read(connection: &'a Section, name: &str, rules: &Rules, diagnostics: &mut Diagnostics) -> Option<Self> {
        let rounds: Vec<_> = connection.sections.iter().filter(|section| section.starts_with(name)).collect();
        let mut is_convertible = true;
        for round in &rounds {
            is_convertible &= unsupported::check_section(round, rules, diagnostics);
        }
        let side = diagnostics.try_or_report(|diagnostics| match rounds[..] {
            [] => Err(connection.diagnose(format_args!("it has no `{name}` section; add one with auth and id"))),
            [section] => {
                let method = parse_method(section, diagnostics)?;
                Ok(Self { section, id: section.parse("id", values::parse_identity)?.flatten(), method })
            }
            [_, second, ..] => Err(second.diagnose("sprat authenticates each end once")),
        });
        side.filter(|_| is_convertible)
    }
}

fn parse_method(side: &Section, diagnostics: &mut Diagnostics) -> Result<Option<Method>, Diagnostic> {
    let Some(setting) = side.get("auth") else { return Ok(None) };
    let text = setting.text().to_lowercase();
    if text == "psk" {
        return Ok(Some(Method::SharedKey));
    }
    if !["pubkey", "rsa", "ecdsa", "ed25519", "ike:"].iter().any(|prefix| text.starts_with(prefix)) {
        return Err(setting.diagnose("sprat has only psk and pubkey"));
    }
    if text != "pubkey" {
        diagnostics.add(setting.diagnose("taken as plain pubkey: sprat does not restrict key types or hashes"));
    }
    Ok(Some(Method::PublicKey { pss: text.contains("rsa/pss") }))
}
