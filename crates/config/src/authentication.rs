//! A tunnel's authentication settings: a pre-shared key, certificates or pinned keys.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use sprat_crypto::Secret;
use sprat_ike::Identity;
use sprat_text::toml_reader::{ConfigError, Section};

use super::{Contents, FileCopy, values};
use crate::keyring::{CredentialFiles, FileWatcher, Keyring, KeyringError, TrustSettings, TunnelKeys};

/// How the peers of a tunnel authenticate each other.
#[derive(Debug)]
pub enum Authentication {
    /// A pre-shared key.
    SharedKey(Secret),
    /// Signatures, with certificates or pinned keys.
    PublicKey(Box<TunnelKeys>),
}

/// The state for reading the files that a config refers to.
pub struct FileContext<'a> {
    /// The config's directory, from which relative paths start.
    pub directory: &'a Path,
    /// The contents of the files read so far, by path.
    pub referenced: &'a mut HashMap<OsString, Contents>,
    /// An error message if the config's permissions are too open for it to contain a secret.
    pub config_is_private: Result<(), String>,
    pub keyring: Keyring,
    pub watch: FileWatcher,
}

const MAX_PSK_FILE_BYTES: u64 = 4096;
const MAX_ENTRIES: usize = 32;
const PUBLIC_KEY_SETTINGS: &[&str] =
    &["certificate", "ca", "crl", "allow_stale_crl", "remote_public_key", "remote_public_key_file", "rsa_pss"];

impl Authentication {
    pub(super) fn read(
        section: &Section<'_>,
        files: &mut FileContext<'_>,
        local_id: Option<&Identity>,
    ) -> Result<Self, ConfigError> {
        let directory = files.directory;
        let Some(private_key) = section.parse_optional("private_key", |text| parse_key_path(directory, text))? else {
            section.forbid(
                PUBLIC_KEY_SETTINGS,
                "this is for public keys; add private_key instead of psk, or remove this line",
            )?;
            let key = read_psk(section, files)?;
            check_strength(section, &key)?;
            return Ok(Self::SharedKey(key));
        };
        section.forbid(&["allow_weak_psk"], "this tunnel has no pre-shared key; remove this line")?;
        section.forbid(
            &["psk", "psk_file", "psk_hex"],
            "private_key is set too, and both ends use one kind of key; remove one",
        )?;
        let certificate = section.parse_optional("certificate", |text| parse_key_path(directory, text))?;
        let credential_files = CredentialFiles { private_key, certificate, rsa_pss: section.get_bool("rsa_pss")? };
        let trust_settings = read_trust_settings(section, directory)?;
        for path in credential_files.paths().chain(trust_settings.paths()) {
            if !files.keyring.contains(path) {
                let contents = files.referenced.entry(path.into()).or_insert_with(|| files.watch.read(path));
                files.keyring.insert(path.clone(), contents.clone());
            }
        }
        let keys = files.keyring.load(credential_files, trust_settings, local_id.and_then(Identity::to_name)).map_err(
            |KeyringError { key, message }| {
                section.get(key).map_or_else(|| section.make_error(&message), |field| field.make_error(&message))
            },
        )?;
        Ok(Self::PublicKey(keys.into()))
    }

    /// The credential and trust, or `None` for a pre-shared key.
    pub fn keys(&self) -> Option<&TunnelKeys> {
        if let Self::PublicKey(keys) = self { Some(keys) } else { None }
    }
}

fn read_trust_settings(section: &Section<'_>, directory: &Path) -> Result<TrustSettings, ConfigError> {
    const TRUST_KEYS: [&str; 3] = ["ca", "remote_public_key", "remote_public_key_file"];
    let Some(index) = TRUST_KEYS.iter().position(|key| section.get(key).is_some()) else {
        return Err(section
            .get_required("private_key")?
            .make_error("nothing says how to know the peer; add ca or remote_public_key"));
    };
    section.forbid(&TRUST_KEYS[index + 1..], &format!("{} is set too; remove one", TRUST_KEYS[index]))?;
    let paths = |key| section.parse_list(key, MAX_ENTRIES, |text| parse_key_path(directory, text));
    if TRUST_KEYS[index] != "ca" {
        section.forbid(&["crl"], "a pinned key is not checked against CRLs; remove this line, or use ca")?;
    } else if section.get("certificate").is_none() {
        section.forbid(&["ca"], "the peer will want a certificate of ours too; add certificate")?;
    }
    if section.get("crl").is_none() {
        section.forbid(&["allow_stale_crl"], "there is no crl; add one, or remove this line")?;
    }
    Ok(match TRUST_KEYS[index] {
        "ca" => TrustSettings::Authorities {
            cas: paths("ca")?,
            crls: paths("crl")?,
            allow_stale_crl: section.get_bool("allow_stale_crl")?,
        },
        key @ "remote_public_key" => {
            TrustSettings::Keys(section.parse_list(key, MAX_ENTRIES, |line| Ok::<_, String>(line.into()))?)
        }
        key => TrustSettings::KeyFiles(paths(key)?),
    })
}

/// Parses the path of a key file. The error does not quote `text`, which may be a key pasted by mistake.
fn parse_key_path(directory: &Path, text: &str) -> Result<std::path::PathBuf, String> {
    let is_encoded_key = text.len() >= 64 && text.starts_with('M') && !text.contains('.');
    match text.contains("-----") || text.contains('\n') || is_encoded_key {
        true => Err("this is a file's content; put it in a file, and write the file's path here".into()),
        false => values::parse_path(directory, text),
    }
}

fn check_strength(section: &Section<'_>, key: &[u8]) -> Result<(), ConfigError> {
    const FIX: &str = "make one with `sprat genkey`, or if the peer dictates this one, add allow_weak_psk = true";
    match (section.get_bool("allow_weak_psk")?, super::find_psk_weakness(key)) {
        (false, Some(weakness)) => section.forbid(&["psk", "psk_file", "psk_hex"], &format!("{weakness}; {FIX}")),
        _ => Ok(()),
    }
}

fn read_psk(section: &Section<'_>, files: &mut FileContext<'_>) -> Result<Secret, ConfigError> {
    let validate = |key: &str| match key {
        "" => Err("the key is empty; make one with `sprat genkey`"),
        _ if key.contains(['\n', '\r']) => Err("the key spans several lines; put it on one"),
        // Implementations differ in whether such whitespace is part of the key.
        _ if key.trim() != key => Err("the key begins or ends with white space; remove it"),
        _ => Ok(Secret::from(key.as_bytes())),
    };
    if let Some(digits) = section.get("psk_hex") {
        section.forbid(&["psk", "psk_file"], "psk_hex is set too; remove one")?;
        let key = |text: &str| hex::decode(text).ok().filter(|key| !key.is_empty()).map(Secret::from);
        return digits
            .parse(|text| key(text).ok_or("write two hex digits for each byte, with no 0x and nothing between"));
    }
    match (section.get("psk"), section.get("psk_file")) {
        (Some(psk), None) => validate(psk.get_untrimmed_text()?).map_err(|error| psk.make_error(error)),
        (None, Some(file)) => {
            let path = file.parse(|text| values::parse_path(files.directory, text))?;
            let read = || FileCopy::read(&path, MAX_PSK_FILE_BYTES).map_err(|error| format!("{error:#}"));
            let copy = files.referenced.entry(path.clone().into()).or_insert_with(read);
            let copy = copy.as_ref().map_err(|error| file.make_error(error))?;
            copy.check_private(&path).map_err(|error| file.make_error(error))?;
            let text = copy.text(&path).map_err(|error| file.make_error(format!("{error:#}")))?;
            validate(text.trim_start_matches('\u{feff}').trim()).map_err(|error| file.make_error(error))
        }
        (Some(_), Some(file)) => Err(file.make_error("psk is set too; remove one")),
        (None, None) => Err(section
            .make_error("[[tunnel]] has no key; add psk or psk_file (`sprat genkey` makes a key), or private_key")),
    }
}
