use std::fs;
use std::time::{Duration, SystemTime};

use sprat_pki::testing::{Authority, Request, Revocations};
use sprat_pki::{KeyKind, PrivateKey};
use tempfile::TempDir;

use super::*;

const WITH_CA: &str = "private_key = 'key'\ncertificate = 'cert'\nca = 'ca'\n";

struct PkiFixture {
    directory: TempDir,
    authority: Authority,
    request: Request,
}

impl PkiFixture {
    fn new() -> Self {
        let pem = PrivateKey::generate_pem(KeyKind::Ed25519);
        let request =
            Request { key: PrivateKey::parse(pem.as_bytes()).unwrap(), ..Request::new("CN=moon", &["moon.example"]) };
        let fixture = Self { directory: tempfile::tempdir().unwrap(), authority: Authority::root("CN=CA"), request };
        fixture.write("key", &pem);
        fixture.write("other", &PrivateKey::generate_pem(KeyKind::Ed25519));
        fixture.write("cert", &fixture.authority.issue(&fixture.request).to_pem());
        fixture.write("ca", &fixture.authority.certificate().to_pem());
        fixture.write("crl", &fixture.authority.crl_pem(&Revocations::of(&[])));
        fixture
    }

    fn write(&self, name: &str, text: &str) {
        // Replaces the file, because a rewrite within one clock tick can leave its metadata unchanged.
        let temporary_path = self.directory.path().join("temporary");
        write_private(&temporary_path, text.as_bytes());
        fs::rename(temporary_path, self.directory.path().join(name)).unwrap();
    }

    /// `lines` start at line 6 of the config.
    fn parse(&self, lines: &str) -> Result<Config, String> {
        let text =
            MINIMAL.replace("psk = \"hunter2x7kq9vz4mw8rb3jd6tn5\"\n", lines).replace("192.0.2.2", "Sun.example.");
        Config::parse(&text, &self.directory.path().join("sprat.toml")).map_err(|error| error.to_string())
    }
}

#[test]
fn remote_id_defaults_to_dns_name_and_private_key_is_not_displayed() {
    let fixture = PkiFixture::new();
    let config = fixture.parse(&format!("{WITH_CA}crl = ['crl']\nlocal_id = 'moon.example'")).unwrap();
    let displayed = format!("{config} {config:?}");
    assert!(
        displayed.contains("remote_id = \"sun.example\"") && displayed.contains("allow_stale_crl = false"),
        "{displayed}"
    );
    let pem = fs::read_to_string(fixture.directory.path().join("key")).unwrap();
    assert!(!displayed.contains(pem.lines().nth(1).unwrap()) && !displayed.contains("45, 45, 45, 45, 45"));
}

#[test]
fn ineffective_setting_is_rejected_with_line_number() {
    let fixture = PkiFixture::new();
    let pinned = format!("private_key = 'key'\nremote_public_key = '{}'\n", fixture.request.key.public_key());
    assert!(
        fixture.parse(&pinned).is_ok() && fixture.parse("private_key = 'key'\nremote_public_key_file = 'cert'").is_ok()
    );
    let pem = fs::read_to_string(fixture.directory.path().join("key")).unwrap();
    for (lines, line, expected_error) in [
        ("private_key = 'key'".into(), 6, "add ca or remote_public_key"),
        ("private_key = 'key'\nca = 'ca'".into(), 7, "add certificate"),
        (format!("{WITH_CA}psk = 'a'"), 9, "remove one"),
        (format!("{WITH_CA}remote_public_key_file = 'cert'"), 9, "ca is set too"),
        (format!("{WITH_CA}allow_stale_crl = true"), 9, "there is no crl"),
        (format!("{WITH_CA}rsa_pss = true"), 9, "not RSA"),
        (format!("{WITH_CA}local_id = 'CN=mars'"), 9, "moon.example"),
        (format!("{WITH_CA}crl = 'ca'"), 9, "CRL"),
        (format!("{WITH_CA}crl = 'absent'"), 9, "cannot read"),
        (format!("{WITH_CA}crl = '.'"), 9, "not a plain file"),
        (format!("{pinned}crl = 'crl'"), 8, "not checked against CRLs"),
        (pinned.replace("'MC", "'?"), 7, "sprat pubkey"),
        (WITH_CA.replace("'key'", "'other'"), 7, "not for this private key"),
        (WITH_CA.replace("'ca'", "'cert'"), 8, "not a CA's"),
        (WITH_CA.replace("'key'", &format!("{pem:?}")), 6, "put it in a file"),
        (WITH_CA.replace("key'", &format!("{}'", pem.lines().nth(1).unwrap())), 6, "put it in a file"),
    ] {
        let error = fixture.parse(&lines).expect_err(expected_error);
        assert!(error.contains(&format!("sprat.toml:{line}: ")) && error.contains(expected_error), "{error}");
        assert!(!error.contains(pem.lines().nth(1).unwrap()));
    }
}

#[test]
fn renewed_crl_is_loaded_while_local_certificate_is_unusable() {
    let fixture = PkiFixture::new();
    let Config { mut keyring, mut key_files, tunnels, .. } = fixture.parse(&format!("{WITH_CA}crl = 'crl'")).unwrap();
    let mut keys = tunnels[0].ike().unwrap().authentication.keys().unwrap().clone();
    assert!(key_files.read_changed().is_empty());

    let now = SystemTime::now();
    fixture.write("cert", "corrupt");
    fixture.write(
        "crl",
        &fixture.authority.crl_pem(&Revocations { until: now + Duration::from_secs(60), ..Revocations::of(&[]) }),
    );
    for (path, contents) in key_files.read_changed() {
        keyring.insert(path, contents);
    }
    keyring.renew(&mut keys);
    let warnings = keys.warnings(now);
    assert!(
        matches!(&warnings[..], [local, crl] if local.contains("last usable certificate") && crl.contains("CRL")),
        "{warnings:?}"
    );
    assert!(keys.credential.certificate().is_some());
}

#[test]
fn check_warns_of_expiring_certificate() {
    let fixture = PkiFixture::new();
    let until = SystemTime::now() + Duration::from_hours(24);
    fixture.write("cert", &fixture.authority.issue(&Request { until, ..fixture.request.clone() }).to_pem());
    assert!(fixture.parse(WITH_CA).unwrap().to_string().contains("# warning: the certificate of CN=moon expires"));
}
