//! CRLs from distribution points. The tests answer `Event::FetchCrl` themselves.

use rand::RngExt;
use sprat_pki::testing::{self, Authority, Request, Revocations};
use sprat_pki::{Credential, FetchedCrl, HASH_ALGORITHMS, Name};

use super::certificates::make_public_key_auth;
use super::*;
use crate::revocation::SUSPEND_TIMEOUT;
use crate::revocation::cache::{CrlCache, MAX_ENTRIES};

const URL: &str = "http://crl.invalid/ca.crl";
const NAMES: [&str; 3] = ["branch.example", "192.0.2.1", "192.0.2.2"];

/// The host `side` verifies a peer whose certificate has distribution points.
struct CrlFixture {
    network: Network,
    side: usize,
    ca: Authority,
    peer: Credential,
}

fn issue_credential(ca: &Authority, urls: &[&str]) -> Credential {
    ca.grant(&Request::new("CN=Peer", &NAMES).with_distribution_points(urls))
}

impl CrlFixture {
    fn new(side: usize, urls: &[&str]) -> Self {
        let ca = Authority::root("CN=CA");
        Self::with_peer(side, issue_credential(&ca, urls), ca)
    }

    fn with_peer(side: usize, peer: Credential, ca: Authority) -> Self {
        let mut configs = make_hub_configs();
        configs[side].authentication = make_public_key_auth(&ca.credential("CN=Verifier", &NAMES), &ca.trust());
        configs[1 - side].authentication = make_public_key_auth(&peer, &ca.trust());
        let mut network = Network::new(1, configs);
        network.run(millis(100));
        Self { network, side, ca, peer }
    }

    fn make_revocations(&self, is_revoked: bool) -> Revocations {
        Revocations::of(self.peer.certificate().filter(|_| is_revoked).as_slice())
    }

    /// Answers the oldest fetch with a CRL of `ca`, or with an error.
    fn answer_fetch(&mut self, revocations: Option<&Revocations>) {
        let body = revocations.map(|revocations| self.ca.crl_pem(revocations));
        self.answer_fetch_with_body(body.as_ref().map(|body| body.as_bytes()));
    }

    fn answer_fetch_with_body(&mut self, body: Option<&[u8]>) {
        let host = &mut self.network.hosts[self.side];
        let source = host.crl_fetches.remove(0);
        let result = body.map(|body| FetchedCrl::verify_body(&source, body).unwrap()).ok_or("HTTP status 503".into());
        host.endpoint.complete_crl_fetch(self.network.now, &source, result);
        self.network.run(millis(10));
    }

    fn count_fetches(&self) -> usize {
        self.network.hosts[self.side].crl_fetches.len()
    }

    /// Returns the seconds until the next fetch.
    fn wait_for_fetch(&mut self) -> u64 {
        let start = self.network.now;
        while self.count_fetches() == 0 {
            assert!(self.network.now - start < secs(4000));
            self.network.run(secs(1));
        }
        (self.network.now - start).as_secs()
    }

    fn has_child_sa(&self) -> bool {
        !self.network.hosts[self.side].installed.is_empty()
    }

    fn get_warnings(&self) -> String {
        self.network.get_status(self.side).crl_warnings.join("\n")
    }

    #[track_caller]
    fn assert_revoked(&self, subject: &str) {
        let error = self.network.get_error(self.side);
        assert!(!self.has_child_sa() && error.contains(&format!("{subject} is revoked")), "{error}");
    }
}

#[test]
fn child_sa_waits_for_the_crl_in_both_roles() {
    for (side, is_revoked) in [(LEFT, false), (LEFT, true), (RIGHT, false), (RIGHT, true)] {
        let mut fixture = CrlFixture::new(side, &[URL]);
        fixture.network.run(secs(8));
        assert!(!fixture.has_child_sa());
        assert_eq!(fixture.count_fetches(), 1);
        fixture.answer_fetch(Some(&fixture.make_revocations(is_revoked)));
        if is_revoked {
            fixture.network.run(secs(60));
            fixture.assert_revoked("CN=Peer");
        } else {
            assert!(fixture.has_child_sa() && fixture.get_warnings().is_empty());
            fixture.network.restart(1 - side);
            fixture.network.assert_converges();
        }
        assert_eq!(fixture.count_fetches(), 0, "later handshakes use the cache");
    }
}

#[test]
fn unauthenticated_peer_causes_no_fetch() {
    for side in [LEFT, RIGHT] {
        let (ca, other_ca) = (Authority::root("CN=CA"), Authority::root("CN=CA"));
        let wrong_name = ca.grant(&Request::new("CN=Peer", &["other.example"]).with_distribution_points(&[URL]));
        for (peer, cause) in [(issue_credential(&other_ca, &[URL]), "did not sign"), (wrong_name, "CN=Peer")] {
            let fixture = CrlFixture::with_peer(side, peer, ca.clone());
            assert!(fixture.network.get_error(side).contains(cause), "{}", fixture.network.get_error(side));
            assert_eq!(fixture.count_fetches(), 0);
        }
    }
}

#[test]
fn failed_fetch_warns_and_backs_off_until_a_crl_revokes() {
    for side in [LEFT, RIGHT] {
        let mut fixture = CrlFixture::new(side, &[URL]);
        let mut delays = Vec::new();
        for _ in 0..12 {
            fixture.answer_fetch(None);
            delays.push(fixture.wait_for_fetch());
        }
        assert_eq!(delays, [1, 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
        fixture.network.assert_up();
        let expected = format!("not checked: cannot fetch a current CRL from \"{URL}\": HTTP status 503");
        assert!(fixture.get_warnings().contains(&expected));
        fixture.answer_fetch(Some(&fixture.make_revocations(true)));
        fixture.assert_revoked("CN=Peer");
    }
}

#[test]
fn new_handshake_waits_again_after_a_failed_fetch() {
    let mut fixture = CrlFixture::new(RIGHT, &[URL]);
    fixture.answer_fetch(None);
    fixture.network.hosts[LEFT].endpoint.disable_tunnel(fixture.network.now, TunnelId(0), String::new());
    fixture.network.run(secs(10));
    assert_eq!(fixture.count_fetches(), 0, "an unused CRL is not fetched");
    fixture.network.restart(LEFT);
    fixture.network.run(secs(1));
    assert!(fixture.count_fetches() == 1 && !fixture.has_child_sa());
}

#[test]
fn suspension_times_out_and_answers_liveness_checks() {
    for side in [LEFT, RIGHT] {
        let mut fixture = CrlFixture::new(side, &[URL]);
        fixture.network.reconfigure(RIGHT, |config| config.dpd = DpdConfig { delay: secs(1), timeout: secs(1) });
        fixture.network.reports_unanswered_traffic = true;
        fixture.network.run_with_traffic(SUSPEND_TIMEOUT - secs(1));
        assert!(!fixture.has_child_sa());
        fixture.network.run(secs(1));
        fixture.network.assert_up();
        assert!(fixture.get_warnings().contains("has not finished"));
        assert_eq!(fixture.network.hosts[LEFT].initiation_count, 1);
    }
}

#[test]
fn refresh_precedes_next_update_and_an_older_crl_is_ignored() {
    let mut fixture = CrlFixture::new(RIGHT, &[URL]);
    let older = Revocations { from: testing::at(2019), ..fixture.make_revocations(false) };
    fixture.answer_fetch(Some(&Revocations { until: testing::now() + secs(600), ..fixture.make_revocations(false) }));
    assert_eq!(fixture.wait_for_fetch(), 300);
    fixture.answer_fetch(Some(&older));
    assert!(fixture.get_warnings().contains("only against a cached CRL") && fixture.get_warnings().contains("older"));
    fixture.wait_for_fetch();
    fixture.answer_fetch(Some(&fixture.make_revocations(false)));
    assert_eq!((fixture.get_warnings(), fixture.wait_for_fetch()), (String::new(), 3600));
    fixture.answer_fetch(Some(&fixture.make_revocations(true)));
    fixture.assert_revoked("CN=Peer");

    fixture.wait_for_fetch();
    fixture.answer_fetch(Some(&older));
    fixture.network.run(secs(60));
    fixture.assert_revoked("CN=Peer");
    // A newer CRL releases a certificate hold.
    fixture.answer_fetch(Some(&fixture.make_revocations(false)));
    fixture.network.assert_converges();
}

#[test]
fn expired_crl_warns_and_still_revokes() {
    let mut fixture = CrlFixture::new(LEFT, &[URL]);
    fixture.answer_fetch(Some(&Revocations { until: testing::at(2029), ..fixture.make_revocations(false) }));
    assert!(fixture.has_child_sa() && fixture.get_warnings().contains("expired at 2029"));
    fixture.wait_for_fetch();
    fixture.answer_fetch(Some(&Revocations { until: testing::at(2029), ..fixture.make_revocations(true) }));
    fixture.assert_revoked("CN=Peer");
}

#[test]
fn newest_crl_of_several_distribution_points_decides() {
    for is_revoked in [false, true] {
        let urls = ["ldap://a.invalid/", "http://b.invalid/", "http://c.invalid/", URL];
        let mut fixture = CrlFixture::new(RIGHT, &urls);
        fixture.answer_fetch(None);
        fixture.answer_fetch(Some(&fixture.make_revocations(!is_revoked)));
        assert!(!fixture.has_child_sa());
        fixture.answer_fetch(Some(&fixture.make_revocations(is_revoked)));
        assert_eq!((fixture.has_child_sa(), fixture.get_warnings()), (!is_revoked, String::new()));
    }
    let fixture = CrlFixture::new(RIGHT, &["ldap://a.invalid/"]);
    assert!(fixture.has_child_sa() && fixture.get_warnings().contains("\"ldap://a.invalid/\" is not an http URL"));
}

#[test]
fn revoked_intermediate_closes_the_session() {
    let root = Authority::root("CN=CA");
    let sub = root.delegate(&Request::authority("CN=Sub").with_distribution_points(&["http://root.invalid/"]));
    let mut fixture = CrlFixture::with_peer(LEFT, issue_credential(&sub, &[URL]), root);
    fixture.answer_fetch_with_body(Some(sub.crl_pem(&Revocations::of(&[])).as_bytes()));
    fixture.answer_fetch(None);
    assert!(fixture.has_child_sa() && fixture.get_warnings().starts_with("revocation by CN=CA is not checked"));
    fixture.wait_for_fetch();
    fixture.answer_fetch(Some(&Revocations::of(&[sub.certificate()])));
    fixture.assert_revoked("CN=Sub");
}

#[test]
fn reauthentication_loses_no_packet_while_the_server_is_unreachable() {
    let mut fixture = CrlFixture::new(LEFT, &[URL]);
    fixture.answer_fetch(None);
    let old_session = fixture.network.get_session_id(LEFT);
    fixture.network.hosts[LEFT].start_reauthentication(old_session);
    fixture.network.run_with_traffic(secs(5));
    fixture.network.assert_lossless();
    assert_ne!(fixture.network.get_session_id(LEFT), old_session);
}

#[test]
fn tunnel_removed_during_the_fetch_leaves_no_state() {
    for side in [LEFT, RIGHT] {
        let mut fixture = CrlFixture::new(side, &[URL]);
        fixture.network.hosts[side].endpoint.remove_tunnel(fixture.network.now, TunnelId(0));
        fixture.answer_fetch(Some(&fixture.make_revocations(false)));
        assert!(!fixture.has_child_sa());
        fixture.network.hosts[1 - side].is_running = false;
        fixture.network.run(secs(100));
        let host = &fixture.network.hosts[side];
        assert!(host.endpoint.iter_ike_sas().next().is_none() && !host.endpoint.crls.has_suspended_handshakes());
        assert_eq!(host.count_reserved_child_spis(), 0);
    }
}

#[test]
fn simultaneous_initiation_converges_with_random_fetch_delays() {
    let ca = Authority::root("CN=CA");
    let (peer, body) = (issue_credential(&ca, &[URL]), ca.crl_pem(&Revocations::of(&[])));
    for seed in 0..40 {
        let mut network = Network::new(
            seed,
            change_both(make_initiator_configs(), |config| {
                config.authentication = make_public_key_auth(&peer, &ca.trust())
            }),
        );
        network.link = Link::LOSSY;
        for _ in 0..20 {
            let (delay, side) = (network.rng.random_range(0..3000), network.rng.random_range(0..2));
            network.run(millis(delay));
            let Some(source) = network.hosts[side].crl_fetches.pop() else { continue };
            let crl = FetchedCrl::verify_body(&source, body.as_bytes()).ok().filter(|_| network.rng.random());
            network.hosts[side].endpoint.complete_crl_fetch(network.now, &source, crl.ok_or("timeout".into()));
        }
        network.assert_converges();
    }
}

#[test]
fn full_cache_evicts_only_unused_entries() {
    let (ca, now, mut cache) = (Authority::root("CN=CA"), std::time::Instant::now(), CrlCache::default());
    let (trust, name, mut sources) = (ca.trust(), Name::Dns(NAMES[0].into()), Vec::new());
    while sources.len() <= MAX_ENTRIES {
        let urls = [0, 1, 2, 3].map(|index| format!("{URL}{}", sources.len() + index));
        let credential = issue_credential(&ca, &urls.each_ref().map(String::as_str));
        let (auth, payloads) =
            (credential.sign(b"", Some(HASH_ALGORITHMS)).unwrap(), credential.certificate_payloads());
        let peer = trust.verify(&name, &[&payloads[0]], b"", auth.method, &auth.data, testing::now()).unwrap();
        sources.extend(trust.select_revocation_checks(&peer)[0].sources.clone());
    }
    for source in &sources {
        cache.insert_source(now, source);
    }
    assert_eq!(sources.iter().filter_map(|source| cache.get_fetch_time(source)).count(), MAX_ENTRIES);
    cache.release_entries();
    for source in &sources[1..] {
        cache.retain_source(source);
    }
    cache.insert_source(now, &sources[MAX_ENTRIES]);
    assert!(cache.get_fetch_time(&sources[0]).is_none() && cache.get_fetch_time(&sources[MAX_ENTRIES]).is_some());
}
