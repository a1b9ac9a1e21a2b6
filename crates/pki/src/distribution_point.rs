//! Parses the CRL distribution points of a certificate (RFC 5280 section 4.2.1.13).

use std::sync::Arc;

use x509_cert::der::Encode;
use x509_cert::ext::pkix::CrlDistributionPoints;
use x509_cert::ext::pkix::name::{DistributionPointName, GeneralName};

/// A certificate's `cRLDistributionPoints` extension.
#[derive(Default)]
pub struct DistributionPoints {
    /// The URLs of the points that have a complete CRL from the certificate's own issuer.
    pub urls: Vec<String>,
    /// The DER of every name of those points.
    pub names: Arc<[Vec<u8>]>,
}

impl DistributionPoints {
    pub fn new(CrlDistributionPoints(points): &CrlDistributionPoints) -> Self {
        let (mut urls, mut names) = (Vec::new(), Vec::new());
        for point in points.iter().filter(|point| point.reasons.is_none() && point.crl_issuer.is_none()) {
            let Some(DistributionPointName::FullName(full_names)) = &point.distribution_point else { continue };
            for name in full_names {
                names.extend(name.to_der());
                if let GeneralName::UniformResourceIdentifier(url) = name {
                    urls.push(url.to_string());
                }
            }
        }
        Self { urls, names: names.into() }
    }
}
