//! Finds the key, certificate and CRL files that strongSwan would use. The config refers to them by path; they are not
//! copied.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use sprat_config::{FileCopy, TunnelTomlWriter};
use sprat_ike::Identity;
use sprat_pki::{Certificate, Credential, FileError, MAX_FILE_BYTES, PrivateKey, PublicKey};

use super::diagnostics::{Diagnostic, Diagnostics};
use super::file_access::FileAccess;
use super::references::{Section, Setting};
use super::values;

/// The credential files under the swanctl directory.
pub struct CertificateStore<'a> {
    file_access: FileAccess,
    directory: &'a Path,
    root: &'a Section,
    private_keys: OnceCell<Vec<(PathBuf, PublicKey)>>,
}

/// A file's path, and the setting that refers to it.
type FileReference<'a> = (PathBuf, &'a Setting);

const KEY_DIRECTORIES: [&str; 4] = ["private", "rsa", "ecdsa", "pkcs8"];

impl<'a> CertificateStore<'a> {
    pub fn new(file_access: FileAccess, directory: &'a Path, root: &'a Section) -> Self {
        Self { file_access, directory, root, private_keys: OnceCell::new() }
    }

    /// Writes the private key and certificate of the `local` section. `id` defaults to the certificate's subject.
    pub fn write_local_credentials(
        &self,
        section: &Section,
        id: &mut Option<Identity>,
        pss: bool,
        writer: &mut TunnelTomlWriter,
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Diagnostic> {
        let (certificates, keys) = (
            self.list_configured_files(section, "cert", "x509")?,
            self.list_configured_files(section, "pubkey", "pubkey")?,
        );
        if let Some((_, setting)) = certificates.iter().chain(&keys).nth(1) {
            diagnostics.add(setting.diagnose("sprat has one key for each tunnel, and took the first"));
        }
        let is_raw_key = certificates.is_empty() && !keys.is_empty();
        let configured = certificates.into_iter().chain(keys).next().map(|(path, _)| path);
        let path = configured.or_else(|| self.find_certificate(id.as_ref()?));
        let path =
            path.ok_or_else(|| section.diagnose("no certificate is named, and none in x509/ has its id; add certs"))?;
        let public = self.read(&path, PublicKey::parse).map_err(|error| section.diagnose(error))?;
        let (private, _) = self.private_keys().iter().find(|(_, key)| *key == public).ok_or_else(|| {
            let (path, directory) = (path.display(), self.directory.join("private"));
            section.diagnose(format!(
                "the private key of {path} is not readable, with no passphrase, in {}",
                directory.display()
            ))
        })?;
        writer.write_string("private_key", private.display());
        if pss && public.kind() == "RSA" {
            writer.write_value("rsa_pss", true);
        }
        if is_raw_key {
            return id.as_ref().map(drop).ok_or_else(|| section.diagnose("a bare public key needs an id; add one"));
        }
        writer.write_string("certificate", path.display());
        let mut chain = self.read(&path, Certificate::parse_all).map_err(|error| section.diagnose(error))?;
        id.get_or_insert(Identity::Distinguished(chain[0].subject().clone()));
        let file_chain_len = chain.len();
        chain.extend(self.list_ca_files().iter().flat_map(|ca| self.read(ca, Certificate::parse_all)).flatten());
        let credential = self.read(private, PrivateKey::parse).ok().and_then(|key| Credential::new(key, chain).ok());
        if credential.is_some_and(|credential| credential.certificate_payloads().len() > file_chain_len) {
            let fix = format!("unless the peer has them, append them in PEM to {}", path.display());
            diagnostics
                .add(section.diagnose(format_args!("sprat will not send the intermediate CAs in x509ca/; {fix}")));
        }
        Ok(())
    }

    /// Writes the pinned keys, or the CAs and CRLs, of the `remote` section. `id` defaults to the subject of a pinned
    /// certificate.
    pub fn write_remote_credentials(
        &self,
        section: &Section,
        id: &mut Option<Identity>,
        writer: &mut TunnelTomlWriter,
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Diagnostic> {
        let (certificates, keys) = (
            self.list_configured_files(section, "cert", "x509")?,
            self.list_configured_files(section, "pubkey", "pubkey")?,
        );
        let cas = self.list_configured_files(section, "cacert", "x509ca")?;
        let revocation = section.get("revocation").filter(|it| !it.text().eq_ignore_ascii_case("relaxed"));
        if let Some((path, setting)) = certificates.first() {
            let certificate = self.read(path, Certificate::parse_all).map_err(|error| setting.diagnose(error))?;
            id.get_or_insert(Identity::Distinguished(certificate[0].subject().clone()));
            diagnostics
                .add(setting.diagnose("only the key is pinned: sprat will not check the dates, the CA or revocation"));
        }
        if !certificates.is_empty() || !keys.is_empty() {
            writer
                .write_list("remote_public_key_file", certificates.iter().chain(&keys).map(|(path, _)| path.display()));
            let conflicting = revocation.or(cas.first().map(|(_, setting)| *setting));
            return conflicting
                .map_or(Ok(()), |it| Err(it.diagnose("sprat has either pinned keys or CAs; remove one")));
        }
        let cas = if cas.is_empty() { self.list_ca_files() } else { cas.into_iter().map(|(path, _)| path).collect() };
        if cas.is_empty() {
            return Err(section.diagnose(format_args!("there is no CA in {}", self.directory.join("x509ca").display())));
        }
        writer.write_list("ca", cas.iter().map(|path| path.display()));
        let crls = self.list_directory("x509crl");
        writer.write_list("crl", crls.iter().map(|path| path.display()));
        match (revocation, crls.is_empty()) {
            (Some(setting), true) => {
                return Err(
                    setting.diagnose("sprat admits a peer whose CRL it cannot fetch; put each CA's CRL in x509crl/")
                );
            }
            (None, true) => diagnostics.add(
                section.diagnose("sprat fetches CRLs only over HTTP, and no OCSP response; for other sources, set crl"),
            ),
            (_, false) => diagnostics.add(
                section.diagnose("with crl set, sprat fetches no CRL; each CA on the peer's path needs one in crl"),
            ),
        }
        if revocation.is_none() && !crls.is_empty() {
            writer.write_value("allow_stale_crl", true);
        }
        Ok(())
    }

    /// Lists the files of `kind`. For `cert`, they come from the list `certs = a, b` and from sections such as `cert1 {
    /// file = a }`. Relative paths start from the subdirectory `directory`.
    fn list_configured_files<'s>(
        &self,
        side: &'s Section,
        kind: &str,
        directory: &str,
    ) -> Result<Vec<FileReference<'s>>, Diagnostic> {
        let mut settings = Vec::from_iter(side.get(&format!("{kind}s")));
        for section in side.sections.iter().filter(|section| section.starts_with(kind)) {
            settings.push(section.get("file").ok_or_else(|| section.diagnose("sprat reads files, and no tokens"))?);
        }
        let items = settings.into_iter().flat_map(|setting| setting.items().map(move |item| (item, setting)));
        let is_inline =
            |item: &str| ["0x", "0s"].iter().any(|prefix| values::strip_prefix_ignore_case(item, prefix).is_some());
        let configured = items.map(|(item, setting)| match is_inline(item) {
            true => Err(setting.diagnose("it is written inline; put it in a file")),
            false => Ok((self.directory.join(directory).join(item), setting)),
        });
        configured.collect()
    }

    fn list_ca_files(&self) -> Vec<PathBuf> {
        let settings = self.root.subsections_of("authorities").filter_map(|it| it.get("cacert").or(it.get("file")));
        let mut paths = self.list_directory("x509ca");
        paths.extend(settings.map(|setting| self.directory.join("x509ca").join(setting.text())));
        paths.sort();
        paths.dedup();
        paths
    }

    fn find_certificate(&self, id: &Identity) -> Option<PathBuf> {
        let name = id.to_name()?;
        let has_name = |path: &PathBuf| self.read(path, Certificate::parse_all).is_ok_and(|all| all[0].has_name(&name));
        self.list_directory("x509").into_iter().find(has_name)
    }

    fn private_keys(&self) -> &[(PathBuf, PublicKey)] {
        self.private_keys.get_or_init(|| {
            let paths = KEY_DIRECTORIES.iter().flat_map(|directory| self.list_directory(directory));
            let public = |path: &Path| Some(self.read(path, PrivateKey::parse).ok()?.public_key().clone());
            paths.filter_map(|path| public(&path).map(|key| (path, key))).collect()
        })
    }

    fn list_directory(&self, directory: &str) -> Vec<PathBuf> {
        self.file_access.find(&self.directory.join(directory), "*").unwrap_or_default()
    }

    fn read<T>(&self, path: &Path, parse: fn(&[u8]) -> Result<T, FileError>) -> Result<T, String> {
        if self.file_access == FileAccess::Disabled || !path.is_file() {
            return Err(format!("there is no file {}; name swanctl's directory with --swanctl-dir", path.display()));
        }
        let file = FileCopy::read(path, MAX_FILE_BYTES as u64).map_err(|error| format!("{error:#}"))?;
        parse(&file.bytes).map_err(|error| format!("{}: {error}", path.display()))
    }
}
