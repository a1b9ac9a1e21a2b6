//! Generates valid and invalid CAs, certificates and CRLs for tests.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

use aws_lc_rs::digest::{SHA256, digest};
use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::{DateTime, Encode, Tag, TagNumber};
use x509_cert::time::Time;
use zeroize::Zeroizing;

use crate::encoding::{self, encode_explicit, encode_sequence, encode_tagged};
use crate::{Certificate, Credential, Crl, DistinguishedName, HASH_ALGORITHMS, KeyKind, PrivateKey, Trust, signature};

/// A test CA.
#[derive(Clone, Debug)]
pub struct Authority {
    /// The CA's signing key.
    pub key: PrivateKey,
    /// The CA's certificate, followed by its issuers up to the root.
    pub chain: Vec<Certificate>,
}

/// A certificate to be issued.
#[derive(Clone, Debug)]
pub struct Request {
    /// The subject name.
    pub subject: DistinguishedName,
    /// The key to certify.
    pub key: PrivateKey,
    /// `notBefore`.
    pub from: SystemTime,
    /// `notAfter`.
    pub until: SystemTime,
    /// Extensions encoded by [`extension`]. If there are none, the certificate is version 1.
    pub extensions: Vec<Vec<u8>>,
}

/// A CRL to be issued.
#[derive(Clone, Debug)]
pub struct Revocations {
    /// The revoked certificates.
    pub certificates: Vec<Certificate>,
    /// `thisUpdate`.
    pub from: SystemTime,
    /// `nextUpdate`.
    pub until: SystemTime,
    /// Extensions encoded by [`extension`]. If there are none, the CRL is version 1.
    pub extensions: Vec<Vec<u8>>,
}

const TRUE: &[u8] = &[1, 1, 0xff];

/// Returns the start of `year`. By default, generated certificates and CRLs are valid from 2020 to 2100.
pub fn at(year: u16) -> SystemTime {
    DateTime::new(year, 1, 1, 0, 0, 0).expect("a year from 1970").to_system_time()
}

/// The fixed current time of the tests.
pub fn now() -> SystemTime {
    at(2030)
}

/// Generates a private key.
pub fn key(kind: KeyKind) -> PrivateKey {
    PrivateKey::parse(PrivateKey::generate_pem(kind).as_bytes()).expect("our own key")
}

/// Generates a raw key, and the trust that pins it.
pub fn pinned_pair() -> (Credential, Trust) {
    let credential = Credential::new(key(KeyKind::Ed25519), Vec::new()).expect("no certificate can mismatch");
    let trust = Trust::pinned(vec![credential.public_key().clone()]);
    (credential, trust)
}

/// Encodes an X.509 extension whose DER content is `value`.
pub fn extension(oid: &str, critical: bool, value: &[u8]) -> Vec<u8> {
    encode_sequence(&[&encode_oid(oid), if critical { TRUE } else { &[] }, &encode_tagged(Tag::OctetString, &[value])])
}

/// A `DistributionPoint` or `IssuingDistributionPoint` named `url`. `other_fields` is the DER that follows the name.
pub fn encode_distribution_point(url: &str, other_fields: &[u8]) -> Vec<u8> {
    encode_sequence(&[&encode_explicit(0, &encode_explicit(0, &encode_implicit(6, url.as_bytes()))), other_fields])
}

impl Authority {
    /// Generates a root CA.
    pub fn root(subject: &str) -> Self {
        Self::self_signed(&Request::authority(subject))
    }

    /// Creates a root CA from `request`.
    pub fn self_signed(request: &Request) -> Self {
        Self { key: request.key.clone(), chain: vec![request.sign_certificate(&request.subject, &request.key)] }
    }

    /// Generates an intermediate CA below this one.
    pub fn intermediate(&self, subject: &str) -> Self {
        self.delegate(&Request::authority(subject))
    }

    /// Creates a CA below this one from `request`.
    pub fn delegate(&self, request: &Request) -> Self {
        Self { key: request.key.clone(), chain: [vec![self.issue(request)], self.chain.clone()].concat() }
    }

    /// The CA's own certificate.
    pub fn certificate(&self) -> &Certificate {
        &self.chain[0]
    }

    /// Issues the certificate for `request`.
    pub fn issue(&self, request: &Request) -> Certificate {
        request.sign_certificate(self.certificate().subject(), &self.key)
    }

    /// Generates a credential with a new key. `names` are IP addresses, email addresses or DNS names.
    pub fn credential(&self, subject: &str, names: &[&str]) -> Credential {
        self.grant(&Request::new(subject, names))
    }

    /// Issues the certificate for `request`, and returns it as a credential with its key and chain.
    pub fn grant(&self, request: &Request) -> Credential {
        let subject = self.delegate(request);
        Credential::new(subject.key, subject.chain).expect("the certificate is for the key")
    }

    /// Creates a trust in this CA, without CRLs.
    pub fn trust(&self) -> Trust {
        Trust::authorities(vec![self.certificate().clone()], Vec::new(), false).expect("a CA")
    }

    /// Creates a trust in this CA, with a CRL that lists `revoked`.
    pub fn trust_revoking(&self, revoked: &[&Credential]) -> Trust {
        let revoked: Vec<_> = revoked.iter().filter_map(|credential| credential.certificate()).collect();
        Trust::authorities(vec![self.certificate().clone()], vec![self.crl(&Revocations::of(&revoked))], false)
            .expect("a CA and its CRL")
    }

    /// Issues and parses a CRL.
    pub fn crl(&self, revocations: &Revocations) -> Crl {
        Crl::parse_all(self.crl_pem(revocations).as_bytes()).expect("a valid CRL").remove(0)
    }

    /// Issues a CRL as PEM.
    pub fn crl_pem(&self, revocations: &Revocations) -> Zeroizing<String> {
        let entry = |revoked: &Certificate| {
            encode_sequence(&[&encode_tagged(Tag::Integer, &[&revoked.0.serial]), &encode_time(revocations.from)])
        };
        let entries: Vec<u8> = revocations.certificates.iter().flat_map(entry).collect();
        let (version, extensions) = encode_version_and_extensions(&[2, 1, 1], 0, &revocations.extensions, &self.key);
        let der = sign(&self.key, |algorithm| {
            let dates = [encode_time(revocations.from), encode_time(revocations.until)].concat();
            let entries = if entries.is_empty() { Vec::new() } else { encode_sequence(&[&entries]) };
            encode_sequence(&[
                &version,
                algorithm,
                self.certificate().subject().as_der(),
                &dates,
                &entries,
                &extensions,
            ])
        });
        encoding::encode_pem("X509 CRL", &der)
    }
}

impl Request {
    /// Creates an end-entity request with a new Ed25519 key. `names` become its alternative names.
    pub fn new(subject: &str, names: &[&str]) -> Self {
        let name = |text: &&str| match text.parse() {
            Ok(IpAddr::V4(address)) => encode_implicit(7, &address.octets()),
            Ok(IpAddr::V6(address)) => encode_implicit(7, &address.octets()),
            Err(_) => encode_implicit(if text.contains('@') { 1 } else { 2 }, text.as_bytes()),
        };
        let names: Vec<u8> = names.iter().flat_map(name).collect();
        let mut extensions = vec![extension("2.5.29.19", true, &encode_sequence(&[]))];
        if !names.is_empty() {
            extensions.push(extension("2.5.29.17", false, &encode_sequence(&[&names])));
        }
        let subject = subject.parse().expect("a distinguished name");
        Self { subject, key: key(KeyKind::Ed25519), from: at(2020), until: at(2100), extensions }
    }

    /// Creates a CA request with a new Ed25519 key.
    pub fn authority(subject: &str) -> Self {
        Self { extensions: vec![extension("2.5.29.19", true, &encode_sequence(&[TRUE]))], ..Self::new(subject, &[]) }
    }

    /// Adds an encoded extension.
    #[must_use]
    pub fn with(mut self, extension: Vec<u8>) -> Self {
        self.extensions.push(extension);
        self
    }

    /// Adds an extended key usage extension with `oids`.
    #[must_use]
    pub fn with_purposes(self, oids: &[&str]) -> Self {
        let purposes: Vec<u8> = oids.iter().flat_map(|oid| encode_oid(oid)).collect();
        self.with(extension("2.5.29.37", false, &encode_sequence(&[&purposes])))
    }

    /// Adds one CRL distribution point for each of `urls`.
    #[must_use]
    pub fn with_distribution_points(self, urls: &[&str]) -> Self {
        let points: Vec<u8> = urls.iter().flat_map(|url| encode_distribution_point(url, &[])).collect();
        self.with(extension("2.5.29.31", false, &encode_sequence(&[&points])))
    }

    fn sign_certificate(&self, issuer: &DistinguishedName, key: &PrivateKey) -> Certificate {
        let (version, extensions) =
            encode_version_and_extensions(&encode_explicit(0, &[2, 1, 2]), 3, &self.extensions, key);
        let der = sign(key, |algorithm| {
            let dates = encode_sequence(&[&encode_time(self.from), &encode_time(self.until)]);
            let (subject, key) = (self.subject.as_der(), self.key.public_key().as_der());
            encode_sequence(&[&version, &next_number(), algorithm, issuer.as_der(), &dates, subject, key, &extensions])
        });
        Certificate::from_der(&der).expect("our own certificate")
    }
}

impl Revocations {
    /// Describes a CRL that lists `certificates`, with the next CRL number.
    pub fn of(certificates: &[&Certificate]) -> Self {
        let certificates = certificates.iter().copied().cloned().collect();
        let extensions = vec![extension("2.5.29.20", false, &next_number())];
        Self { certificates, from: at(2020), until: at(2100), extensions }
    }
}

/// Encodes the version field, and the extensions field with the issuer's key identifier added. Version 1 has neither.
fn encode_version_and_extensions(
    version: &[u8],
    field: u32,
    extensions: &[Vec<u8>],
    issuer: &PrivateKey,
) -> (Vec<u8>, Vec<u8>) {
    if extensions.is_empty() {
        return Default::default();
    }
    let key_id = encode_implicit(0, digest(&SHA256, issuer.public_key().as_der()).as_ref());
    let authority = extension("2.5.29.35", false, &encode_sequence(&[&key_id]));
    (version.to_vec(), encode_explicit(field, &encode_sequence(&[&extensions.concat(), &authority])))
}

/// Signs an X.509 structure. An AUTH payload contains the same algorithm identifier and signature that X.509 requires.
fn sign(key: &PrivateKey, body: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let sign = |octets: &[u8]| {
        let data = signature::sign(key, false, octets, HASH_ALGORITHMS).expect("we accept every key").data;
        let (algorithm, signature) = data[1..].split_at(data[0].into());
        (algorithm.to_vec(), signature.to_vec())
    };
    let body = body(&sign(b"").0);
    let (algorithm, signature) = sign(&body);
    encode_sequence(&[&body, &algorithm, &encode_tagged(Tag::BitString, &[&[0], &signature])])
}

/// Returns increasing serial numbers. The top bit is set, so that the DER starts with a zero byte.
fn next_number() -> Vec<u8> {
    static NEXT: AtomicU32 = AtomicU32::new(1 << 31);
    NEXT.fetch_add(1, Ordering::Relaxed).to_der().expect("an integer")
}

fn encode_time(time: SystemTime) -> Vec<u8> {
    Time::try_from(time).and_then(|time| time.to_der()).expect("a time from 1970")
}

fn encode_implicit(number: u32, value: &[u8]) -> Vec<u8> {
    encode_tagged(Tag::ContextSpecific { constructed: false, number: TagNumber(number) }, &[value])
}

fn encode_oid(oid: &str) -> Vec<u8> {
    ObjectIdentifier::new_unwrap(oid).to_der().expect("an OID")
}
