//! Parses the contents of key, certificate and CRL files into credentials and trust. Tunnels that refer to the same
//! files share the result.

mod files;

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use files::FileWatcher;
use sprat_pki::{Certificate, Credential, Crl, FileError, Name, PrivateKey, PublicKey, Trust, Warning};

pub use crate::Contents;

/// File contents by path, and a cache of what was parsed from them.
#[derive(Default)]
pub struct Keyring {
    contents: HashMap<PathBuf, Contents>,
    credentials: HashMap<CredentialFiles, Result<Credential, KeyringError>>,
    trusts: HashMap<TrustSettings, Result<Trust, KeyringError>>,
}

/// A tunnel's key files, and the last values that were loaded from them successfully.
#[derive(Clone, Debug)]
pub struct TunnelKeys {
    /// The files of the local credential.
    pub credential_files: CredentialFiles,
    /// The sources of `trust`.
    pub trust_settings: TrustSettings,
    /// The local identity, which the certificate must contain.
    pub local_id: Option<Name>,
    /// The local key and certificates.
    pub credential: Credential,
    /// The keys or CAs against which the peer is verified.
    pub trust: Trust,
    /// Why the current contents of the files are not in use. Empty if they are.
    pub errors: Vec<KeyringError>,
}

/// The settings that define the local credential.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CredentialFiles {
    /// `private_key`.
    pub private_key: PathBuf,
    /// `certificate`.
    pub certificate: Option<PathBuf>,
    /// `rsa_pss`.
    pub rsa_pss: bool,
}

/// The settings that define which peers are trusted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TrustSettings {
    /// `remote_public_key`.
    Keys(Vec<String>),
    /// `remote_public_key_file`.
    KeyFiles(Vec<PathBuf>),
    /// CAs and their CRLs.
    Authorities {
        /// `ca`.
        cas: Vec<PathBuf>,
        /// `crl`.
        crls: Vec<PathBuf>,
        /// `allow_stale_crl`.
        allow_stale_crl: bool,
    },
}

/// Why a credential or trust cannot be loaded.
#[derive(Clone, Debug)]
pub struct KeyringError {
    /// The config key that the error refers to.
    pub key: &'static str,
    /// The cause and the corrective action.
    pub message: String,
}

impl Keyring {
    /// Whether the contents of `path` have been inserted.
    pub fn contains(&self, path: &Path) -> bool {
        self.contents.contains_key(path)
    }

    /// Stores the contents of `path`, and invalidates what was parsed from its earlier contents.
    pub fn insert(&mut self, path: PathBuf, contents: Contents) {
        if self.contains(&path) {
            self.credentials.retain(|credential_files, _| !credential_files.paths().any(|used| *used == path));
            self.trusts.retain(|trust_settings, _| !trust_settings.paths().any(|used| *used == path));
        }
        self.contents.insert(path, contents);
    }

    /// Loads a tunnel's keys. Every file that `credential_files` and `trust_settings` refer to must have been inserted.
    pub fn load(
        &mut self,
        credential_files: CredentialFiles,
        trust_settings: TrustSettings,
        local_id: Option<Name>,
    ) -> Result<TunnelKeys, KeyringError> {
        let (credential, trust) =
            (self.load_credential(&credential_files, local_id.as_ref())?, self.load_trust(&trust_settings)?);
        Ok(TunnelKeys { credential_files, trust_settings, local_id, credential, trust, errors: Vec::new() })
    }

    /// Reloads `keys` from the current contents. The credential and the trust are renewed independently, so that an
    /// invalid local certificate cannot delay a revocation.
    pub fn renew(&mut self, keys: &mut TunnelKeys) {
        keys.errors.clear();
        match self.load_credential(&keys.credential_files, keys.local_id.as_ref()) {
            Ok(credential) => keys.credential = credential,
            Err(error) => keys.errors.push(error),
        }
        match self.load_trust(&keys.trust_settings) {
            Ok(trust) => keys.trust = trust,
            Err(error) => keys.errors.push(error),
        }
    }

    fn load_credential(
        &mut self,
        credential_files: &CredentialFiles,
        local_id: Option<&Name>,
    ) -> Result<Credential, KeyringError> {
        if !self.credentials.contains_key(credential_files) {
            self.credentials.insert(credential_files.clone(), self.parse_credential(credential_files));
        }
        let credential = self.credentials[credential_files].clone()?;
        if let Some(name) = local_id {
            credential.check_name(name).map_err(attribute_error_to("local_id"))?;
        }
        Ok(credential)
    }

    fn load_trust(&mut self, trust_settings: &TrustSettings) -> Result<Trust, KeyringError> {
        if !self.trusts.contains_key(trust_settings) {
            self.trusts.insert(trust_settings.clone(), self.parse_trust(trust_settings));
        }
        self.trusts[trust_settings].clone()
    }

    fn parse_credential(&self, credential_files: &CredentialFiles) -> Result<Credential, KeyringError> {
        let key = self.parse("private_key", &credential_files.private_key, PrivateKey::parse)?;
        if let Ok(copy) = &self.contents[&credential_files.private_key] {
            copy.check_private(&credential_files.private_key)
                .map_err(|message| KeyringError { key: "private_key", message })?;
        }
        if credential_files.rsa_pss && key.public_key().kind() != "RSA" {
            let message = format!("private_key is {}, not RSA; remove this line", key.public_key().kind());
            return Err(KeyringError { key: "rsa_pss", message });
        }
        let chain =
            self.parse_each("certificate", credential_files.certificate.as_slice(), Certificate::parse_all)?.concat();
        Ok(Credential::new(key, chain)
            .map_err(attribute_error_to("certificate"))?
            .with_rsa_pss(credential_files.rsa_pss))
    }

    fn parse_trust(&self, trust_settings: &TrustSettings) -> Result<Trust, KeyringError> {
        match trust_settings {
            TrustSettings::Keys(lines) => {
                let keys = lines.iter().map(|line| line.parse()).collect::<Result<_, FileError>>();
                keys.map(Trust::pinned).map_err(|error| {
                    let message = format!("{error}, or paste the line that `sprat pubkey` prints");
                    KeyringError { key: "remote_public_key", message }
                })
            }
            TrustSettings::KeyFiles(paths) => {
                self.parse_each("remote_public_key_file", paths, PublicKey::parse).map(Trust::pinned)
            }
            TrustSettings::Authorities { cas, crls, allow_stale_crl } => {
                let cas = self.parse_each("ca", cas, Certificate::parse_all)?.concat();
                let crls = self.parse_each("crl", crls, Crl::parse_all)?.concat();
                Trust::authorities(cas, crls, *allow_stale_crl).map_err(|error| {
                    let is_ca_error = matches!(error, FileError::NotAuthority(_) | FileError::UnsupportedAuthority(_));
                    attribute_error_to(if is_ca_error { "ca" } else { "crl" })(error)
                })
            }
        }
    }

    fn parse_each<T>(&self, key: &'static str, paths: &[PathBuf], parse: Parser<T>) -> Result<Vec<T>, KeyringError> {
        paths.iter().map(|path| self.parse(key, path, parse)).collect()
    }

    fn parse<T>(&self, key: &'static str, path: &Path, parse: Parser<T>) -> Result<T, KeyringError> {
        let copy = self.contents[path].as_ref().map_err(|message| KeyringError { key, message: message.clone() })?;
        parse(&copy.bytes).map_err(|error| KeyringError { key, message: format!("{}: {error}", path.display()) })
    }
}

type Parser<T> = fn(&[u8]) -> Result<T, FileError>;

fn attribute_error_to(key: &'static str) -> impl Fn(FileError) -> KeyringError {
    move |error| KeyringError { key, message: error.to_string() }
}

impl TunnelKeys {
    /// The paths of all files that the keys are loaded from.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.credential_files.paths().chain(self.trust_settings.paths())
    }

    /// The keys in the form that the IKE endpoint takes.
    pub fn authentication(&self) -> sprat_ike::Authentication {
        sprat_ike::Authentication::PublicKey { credential: self.credential.clone(), trust: self.trust.clone() }
    }

    /// Lists the load errors, then the problems of the certificates and CRLs in use.
    pub fn warnings(&self, now: SystemTime) -> Vec<String> {
        let unusable = self
            .errors
            .iter()
            .map(|KeyringError { key, message }| format!("the last usable {key} remains active: {message}"));
        let validity_warnings = [self.credential.warnings(now), self.trust.warnings(now)].concat();
        unusable.chain(validity_warnings.iter().map(Warning::to_string)).collect()
    }
}

impl CredentialFiles {
    /// The paths of the certificate and the private key.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.certificate.iter().chain([&self.private_key])
    }
}

impl TrustSettings {
    /// The paths of the key, CA and CRL files.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        let lists: [&[PathBuf]; 2] = match self {
            Self::Keys(_) => [&[], &[]],
            Self::KeyFiles(paths) => [paths, &[]],
            Self::Authorities { cas, crls, .. } => [cas, crls],
        };
        lists.into_iter().flatten()
    }
}

/// Prints only the paths, because the contents include private keys.
impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.contents.keys()).finish()
    }
}
