//! Validates the path from a peer's certificate to a trusted CA (RFC 5280 section 6, RFC 4945 section 5).
//!
//! webpki does the validation. This module adds what webpki leaves to its caller: the roots' validity periods and
//! constraints, key usage, and the selection of the newest CRL.

use std::cmp::Reverse;
use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls_pki_types::{SignatureVerificationAlgorithm, TrustAnchor, UnixTime};
use webpki::{
    EndEntityCert, Error, ExpirationPolicy, ExtendedKeyUsageValidator, KeyPurposeIdIter, RevocationOptionsBuilder,
    UnknownStatusPolicy, VerifiedPath,
};

use crate::algorithm::ALGORITHMS;
use crate::date::to_date_time;
use crate::{AuthError, Certificate, Crl, FileError, Warning};

/// The configured CAs and CRLs.
#[derive(Debug)]
pub struct Authorities {
    roots: Vec<(Certificate, TrustAnchor<'static>)>,
    /// The configured CAs that another configured CA issued. They are not trust anchors, so that their issuer can
    /// revoke them.
    intermediates: Vec<Certificate>,
    /// Newest first.
    crls: Vec<Crl>,
    allow_stale_crls: bool,
    key_hashes: Vec<Vec<u8>>,
}

/// Why a path is validated. A recheck of a connected peer tolerates stale and missing CRLs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ValidationMode {
    Handshake,
    Recheck,
}

/// Accepts a certificate with no extended key usage, or with one of `PURPOSES`.
struct IkePurpose;

/// RFC 4945 section 5.1.3.12 specifies the first two. CAs for other IPsec gateways issue the rest.
const PURPOSES: &[&[usize]] = &[
    &[1, 3, 6, 1, 5, 5, 7, 3, 17], // ipsecIKE
    &[2, 5, 29, 37, 0],            // anyExtendedKeyUsage
    &[1, 3, 6, 1, 5, 5, 7, 3, 1],  // serverAuth
    &[1, 3, 6, 1, 5, 5, 7, 3, 2],  // clientAuth
    &[1, 3, 6, 1, 5, 5, 7, 3, 5],  // ipsecEndSystem
    &[1, 3, 6, 1, 5, 5, 7, 3, 6],  // ipsecTunnel
    &[1, 3, 6, 1, 5, 5, 7, 3, 7],  // ipsecUser
    &[1, 3, 6, 1, 5, 5, 8, 2, 2],  // ikeIntermediate
];

impl Authorities {
    pub fn new(cas: Vec<Certificate>, mut crls: Vec<Crl>, allow_stale_crls: bool) -> Result<Self, FileError> {
        let (mut roots, mut intermediates, mut key_hashes) = (Vec::new(), Vec::new(), Vec::new());
        for ca in &cas {
            if !ca.0.is_authority {
                return Err(FileError::NotAuthority(ca.subject().clone()));
            }
            let key = ca.public_key().ok_or_else(|| FileError::UnsupportedAuthority(ca.subject().clone()))?;
            key_hashes.push(digest(&SHA1_FOR_LEGACY_USE_ONLY, key.as_der()).as_ref().to_vec());
            if !ca.is_self_issued() && cas.iter().any(|other| *other.subject() == ca.0.issuer) {
                intermediates.push(ca.clone());
            } else {
                let anchor = webpki::anchor_from_trusted_cert(&ca.0.der).map_err(|_| FileError::Unreadable("CA"))?;
                roots.push((ca.clone(), anchor.to_owned()));
            }
        }
        // If a CRL's issuer is not configured, its signature is verified during the handshake, when the peer sends that
        // CA.
        for crl in &crls {
            let mut keys =
                cas.iter().filter(|ca| *ca.subject() == crl.0.issuer).flat_map(Certificate::public_key).peekable();
            if keys.peek().is_some() && !keys.any(|key| crl.is_signed_by(key)) {
                return Err(FileError::BadCrl(crl.0.issuer.clone()));
            }
        }
        crls.sort_by_cached_key(|crl| Reverse((crl.0.validity.not_before, crl.0.number.clone())));
        Ok(Self { roots, intermediates, crls, allow_stale_crls, key_hashes })
    }

    pub fn key_hashes(&self) -> impl Iterator<Item = &[u8]> {
        self.key_hashes.iter().map(Vec::as_slice)
    }

    /// Whether the `crl` setting supplied any CRL.
    pub fn has_crls(&self) -> bool {
        !self.crls.is_empty()
    }

    /// Returns the verified path, from `leaf` to the root. `received` holds the other certificates that the peer sent.
    pub fn check(
        &self,
        leaf: &Certificate,
        received: &[Certificate],
        now: SystemTime,
        mode: ValidationMode,
    ) -> Result<Vec<Certificate>, AuthError> {
        let issuers: Vec<_> = self.intermediates.iter().chain(received).collect();
        let path = self
            .validate(leaf, &issuers, now, mode)
            .map_err(|error| self.convert_error(&error, leaf, &issuers, now))?;
        leaf.0.may_sign.then_some(path).ok_or(AuthError::WrongPurpose)
    }

    pub fn warnings(&self, now: SystemTime) -> Vec<Warning> {
        let mut warnings: Vec<_> = self.iter_cas().filter_map(|ca| ca.get_warning(now)).collect();
        for (index, crl) in self.crls.iter().enumerate() {
            let (issuer, until) = (&crl.0.issuer, crl.0.validity.not_after);
            if !crl.0.validity.is_expiring_soon(now) || self.crls[..index].iter().any(|newer| newer.0.issuer == *issuer)
            {
                continue;
            }
            let verb = if now < until { "runs" } else { "ran" };
            let effect =
                if self.allow_stale_crls { "later revocations go unseen" } else { "new connections are refused" };
            let when = to_date_time(until);
            warnings
                .push(Warning(format!("the CRL from {issuer} {verb} out at {when}, after which {effect}; renew it")));
        }
        if !self.crls.is_empty() && !self.iter_cas().any(|ca| self.has_crl_from(ca)) {
            warnings.push(Warning("no CRL is from a CA in ca, so every peer is refused; add that CA's to crl".into()));
        }
        warnings
    }

    fn validate(
        &self,
        leaf: &Certificate,
        issuers: &[&Certificate],
        now: SystemTime,
        mode: ValidationMode,
    ) -> Result<Vec<Certificate>, Error> {
        let algorithms: Vec<_> = ALGORITHMS.iter().map(|entry| entry as &dyn SignatureVerificationAlgorithm).collect();
        let current = self.roots.iter().filter(|(root, _)| root.check_dates(now).is_ok());
        let anchors: Vec<_> = current.clone().map(|(_, anchor)| anchor.clone()).collect();
        let ders: Vec<_> = issuers.iter().map(|issuer| issuer.0.der.clone()).collect();

        // webpki uses the first CRL with the issuer's name, but a CA that changed its key has one CRL for each key.
        let mut crls: Vec<_> = self.crls.iter().collect();
        crls.sort_by_key(|crl| self.is_for_another_key(crl, leaf, issuers));
        let crls: Vec<_> = crls.iter().map(|crl| &crl.0.list).collect();
        let (missing, stale) = match mode {
            ValidationMode::Recheck => (UnknownStatusPolicy::Allow, ExpirationPolicy::Ignore),
            ValidationMode::Handshake if self.allow_stale_crls => (UnknownStatusPolicy::Deny, ExpirationPolicy::Ignore),
            ValidationMode::Handshake => (UnknownStatusPolicy::Deny, ExpirationPolicy::Enforce),
        };
        let revocation = RevocationOptionsBuilder::new(&crls)
            .map(|options| options.with_status_policy(missing).with_expiration_policy(stale).build());

        let may_issue = |path: &VerifiedPath| {
            let is_authority = |used| issuers.iter().any(|issuer| issuer.0.der == used && issuer.0.is_authority);
            let are_all_authorities = path.intermediate_certificates().all(|used| is_authority(used.der()));
            let depth = path.intermediate_certificates().count();
            let allows_depth = |root: &Certificate| root.0.max_depth.is_none_or(|max| depth <= max.into());
            let is_root_allowed = current.clone().any(|(root, anchor)| anchor == path.anchor() && allows_depth(root));
            (are_all_authorities && is_root_allowed).ok_or(Error::EndEntityUsedAsCa)
        };
        let time = UnixTime::since_unix_epoch(now.duration_since(UNIX_EPOCH).unwrap_or_default());
        let (end_entity, revocation) = (EndEntityCert::try_from(&leaf.0.der)?, revocation.ok());
        let path = end_entity.verify_for_usage(
            &algorithms,
            &anchors,
            &ders,
            time,
            IkePurpose,
            revocation,
            Some(&may_issue),
        )?;
        let find_issuer = |used: &webpki::Cert| issuers.iter().copied().find(|issuer| issuer.0.der == used.der());
        let root = current.clone().find(|(_, anchor)| anchor == path.anchor()).map(|(root, _)| root);
        let certificates =
            [Some(leaf)].into_iter().chain(path.intermediate_certificates().map(find_issuer)).chain([root]);
        certificates.map(|certificate| certificate.cloned().ok_or(Error::UnknownIssuer)).collect()
    }

    /// Converts a webpki error. webpki does not identify the failing certificate, so it is found by following the
    /// issuer names.
    fn convert_error(&self, error: &Error, leaf: &Certificate, issuers: &[&Certificate], now: SystemTime) -> AuthError {
        // The path ends at a configured root, even if the peer sent another certificate with that name.
        let roots = self.roots.iter().map(|(root, _)| root);
        let below_roots = issuers
            .iter()
            .copied()
            .filter(|certificate| roots.clone().all(|root| root.subject() != certificate.subject()));
        let chain = leaf.build_chain(below_roots.chain(roots.clone()));
        let find_certificate = |filter: &dyn Fn(&Certificate) -> bool| {
            chain.iter().copied().find(|certificate| filter(certificate)).unwrap_or(leaf)
        };
        let newest_crl = |subject: &Certificate| self.crls.iter().find(|crl| crl.0.issuer == subject.0.issuer);
        let date_error = chain.iter().find_map(|certificate| certificate.check_dates(now).err());
        match error {
            Error::CaUsedAsEndEntity => AuthError::SelfSigned,
            Error::UnknownIssuer | Error::UnsupportedCertVersion if leaf.is_self_issued() => AuthError::SelfSigned,
            Error::CertExpired { .. } | Error::CertNotValidYet { .. } | Error::UnknownIssuer
                if date_error.is_some() =>
            {
                date_error.expect("the match guard checked it")
            }
            Error::UnknownIssuer => AuthError::UnknownAuthority(chain.last().unwrap_or(&leaf).0.issuer.clone()),
            Error::InvalidSignatureForPublicKey | Error::UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
                AuthError::WrongAuthorityKey(chain.last().unwrap_or(&leaf).subject().clone())
            }
            Error::UnsupportedSignatureAlgorithmContext(_) => AuthError::WeakCertificate,
            Error::UnsupportedCertVersion => AuthError::OldCertificate(
                find_certificate(&|certificate| !certificate.0.is_version_3).subject().clone(),
            ),
            Error::RequiredEkuNotFoundContext(_) | Error::EmptyEkuExtension => AuthError::WrongPurpose,
            Error::EndEntityUsedAsCa | Error::PathLenConstraintViolated | Error::NameConstraintViolation => {
                AuthError::IssuerConstraintViolated
            }
            Error::CertRevoked => AuthError::Revoked(
                find_certificate(&|certificate| self.crls.iter().any(|crl| crl.is_revoked(certificate)))
                    .subject()
                    .clone(),
            ),
            Error::UnknownRevocationStatus => {
                AuthError::NoCrl(find_certificate(&|certificate| newest_crl(certificate).is_none()).0.issuer.clone())
            }
            Error::CrlExpired { next_update, .. } => {
                let at = UNIX_EPOCH + std::time::Duration::from_secs(next_update.as_secs());
                let subject = find_certificate(&|certificate| {
                    newest_crl(certificate).is_some_and(|crl| crl.0.validity.not_after == at)
                });
                AuthError::StaleCrl { issuer: subject.0.issuer.clone(), at }
            }
            Error::InvalidCrlSignatureForPublicKey
            | Error::IssuerNotCrlSigner
            | Error::UnsupportedCrlSignatureAlgorithmContext(_)
            | Error::UnsupportedCrlSignatureAlgorithmForPublicKeyContext(_) => AuthError::BadCrl(leaf.0.issuer.clone()),
            _ => AuthError::Unusable(error.to_string()),
        }
    }

    fn is_for_another_key(&self, crl: &Crl, leaf: &Certificate, issuers: &[&Certificate]) -> bool {
        let matches_key_id = |subject: &Certificate| subject.0.issuer_key_id == crl.0.issuer_key_id;
        crl.0.issuer_key_id.is_some() && !matches_key_id(leaf) && !issuers.iter().any(|issuer| matches_key_id(issuer))
    }

    fn has_crl_from(&self, ca: &Certificate) -> bool {
        self.crls.iter().any(|crl| crl.0.issuer == *ca.subject())
    }

    fn iter_cas(&self) -> impl Iterator<Item = &Certificate> {
        self.roots.iter().map(|(root, _)| root).chain(&self.intermediates)
    }
}

impl ExtendedKeyUsageValidator for IkePurpose {
    fn validate(&self, purposes: KeyPurposeIdIter) -> Result<(), Error> {
        let purposes = purposes.map(|purpose| Ok(purpose?.to_decoded_oid())).collect::<Result<Vec<_>, Error>>()?;
        let is_allowed = purposes.is_empty() || purposes.iter().any(|purpose| PURPOSES.contains(&&purpose[..]));
        is_allowed.ok_or(Error::EmptyEkuExtension)
    }
}
