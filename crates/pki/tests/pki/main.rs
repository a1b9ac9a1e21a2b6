mod distribution_points;
mod files;
mod fuzz;
mod names;
mod paths;
mod revocation;
mod signatures;

use std::time::SystemTime;

use sprat_pki::testing::now;
use sprat_pki::{AuthError, Credential, DistinguishedName, HASH_ALGORITHMS, Name, Peer, Trust};

const OCTETS: &[u8] = b"the handshake";

fn parse_dn(text: &str) -> DistinguishedName {
    text.parse().unwrap()
}

/// Authenticates as `name` with `credential`, and returns the verdict of `trust`.
fn authenticate_as(credential: &Credential, name: &Name, trust: &Trust, now: SystemTime) -> Result<Peer, AuthError> {
    let signature = credential.sign(OCTETS, Some(HASH_ALGORITHMS)).unwrap();
    let payloads = credential.certificate_payloads();
    let payloads: Vec<_> = payloads.iter().map(Vec::as_slice).collect();
    trust.verify(name, &payloads, OCTETS, signature.method, &signature.data, now)
}

fn make_peer_name() -> Name {
    Name::Distinguished(parse_dn("CN=moon"))
}

fn authenticate(credential: &Credential, trust: &Trust) -> Result<Peer, AuthError> {
    authenticate_as(credential, &make_peer_name(), trust, now())
}

fn expect_auth_error(credential: &Credential, trust: &Trust) -> AuthError {
    let error = authenticate(credential, trust).unwrap_err();
    let message = error.to_string();
    assert!(message.contains("; ") && !message.contains(char::is_control), "{message}");
    error
}

fn format_warnings(warnings: Vec<sprat_pki::Warning>) -> Vec<String> {
    warnings.iter().map(ToString::to_string).collect()
}
