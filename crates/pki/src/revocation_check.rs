//! The sources of the CRLs for a verified certification path (RFC 5280 section 4.2.1.13).

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use x509_cert::der::Encode;
use x509_cert::ext::pkix::crl::dp::IssuingDistributionPoint;
use x509_cert::ext::pkix::name::{DistributionPointName, GeneralName};

use crate::{Certificate, DistinguishedName, PublicKey};

/// A certificate on a verified path that names at least one CRL distribution point.
#[derive(Clone, Debug)]
pub struct RevocationCheck {
    /// The certificate whose serial number is looked up.
    pub certificate: Certificate,
    /// Alternative sources of its CRL. Empty if no distribution point is supported.
    pub sources: Vec<CrlSource>,
}

/// An HTTP URL, and the issuer and scope that a CRL from it must have. Certificates with equal sources share one CRL.
/// `Display` gives the URL, escaped and truncated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CrlSource(pub(crate) Arc<SourceFields>);

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct SourceFields {
    url: String,
    pub issuer: DistinguishedName,
    /// `None` if the issuer's key is unsupported, or its key usage lacks `cRLSign`.
    pub issuer_key: Option<PublicKey>,
    is_for_authority: bool,
    /// The DER of every name of the certificate's distribution points.
    point_names: Arc<[Vec<u8>]>,
}

const MAX_SOURCES_PER_CERTIFICATE: usize = 4;
const MAX_DISPLAYED_URL_BYTES: usize = 200;

impl RevocationCheck {
    /// `None` if `certificate` names no distribution point. `issuer` must have signed `certificate`.
    pub(crate) fn new(certificate: &Certificate, issuer: &Certificate) -> Option<Self> {
        let points = certificate.0.distribution_points.as_ref()?;
        let is_http = |url: &&String| url.get(..7).is_some_and(|scheme| scheme.eq_ignore_ascii_case("http://"));
        let make_source = |url: &String| {
            CrlSource(Arc::new(SourceFields {
                url: url.clone(),
                issuer: issuer.subject().clone(),
                issuer_key: issuer.public_key().filter(|_| issuer.0.may_sign_crls).cloned(),
                is_for_authority: certificate.0.is_authority,
                point_names: points.names.clone(),
            }))
        };
        let sources = points.urls.iter().filter(is_http).take(MAX_SOURCES_PER_CERTIFICATE).map(make_source).collect();
        Some(Self { certificate: certificate.clone(), sources })
    }

    /// The CA whose CRL is needed.
    pub fn issuer(&self) -> &DistinguishedName {
        &self.certificate.0.issuer
    }

    /// Describes why `sources` is empty.
    pub fn describe_unsupported_points(&self) -> String {
        match self.certificate.0.distribution_points.as_ref().and_then(|points| points.urls.first()) {
            Some(url) => format!("the CRL distribution point {} is not an http URL", escape_url(url)),
            None => "no CRL distribution point is a URL of a complete, direct CRL".into(),
        }
    }
}

impl CrlSource {
    /// The URL exactly as the certificate has it: ASCII, possibly with control characters.
    pub fn url(&self) -> &str {
        &self.0.url
    }

    /// Whether a CRL with this `issuingDistributionPoint` covers the certificates (RFC 5280 section 6.3.3, b.2).
    pub(crate) fn is_in_scope(&self, scope: &IssuingDistributionPoint) -> bool {
        let is_other_kind =
            if self.0.is_for_authority { scope.only_contains_user_certs } else { scope.only_contains_ca_certs };
        let is_listed = |name: &GeneralName| name.to_der().is_ok_and(|der| self.0.point_names.contains(&der));
        !is_other_kind
            && match &scope.distribution_point {
                None => true,
                Some(DistributionPointName::FullName(names)) => names.iter().any(is_listed),
                Some(DistributionPointName::NameRelativeToCRLIssuer(_)) => false,
            }
    }
}

impl Hash for CrlSource {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.url.hash(state);
    }
}

impl fmt::Display for CrlSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&escape_url(&self.0.url))
    }
}

fn escape_url(url: &str) -> String {
    let displayed = &url.as_bytes()[..url.len().min(MAX_DISPLAYED_URL_BYTES)];
    format!("\"{}{}\"", displayed.escape_ascii(), if displayed.len() < url.len() { "..." } else { "" })
}
