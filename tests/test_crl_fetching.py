"""CRLs from the distribution points of a peer's certificates, when `crl` is not set."""

import re
from datetime import timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from harness import sprat
from harness.certificates import (
    CertificateEntity,
    format_subject,
    make_sprat_credentials,
    make_strongswan_credentials,
)
from harness.crl_server import CrlServer, make_chunked_response, make_redirect
from harness.interop import start_sprat_and_strongswan
from harness.marks import parametrize_initiator
from harness.polling import wait_until
from harness.traffic import can_ping, ping

SUN_SUBJECT, MOON_SUBJECT = format_subject("sun"), format_subject("moon")


def encode_der(pem):
    return x509.load_pem_x509_crl(pem.encode()).public_bytes(Encoding.DER)


def start_gateways(a, b, ca, moon, role="initiator", crl=None):
    """Returns the gateway at `a`, which has `role` and verifies the certificate `moon` of `b`."""
    local_settings = {
        **make_sprat_credentials(a, ca.issue_gateway("sun"), ca, crl),
        "remote_id": MOON_SUBJECT,
    }
    peer_settings = {**make_sprat_credentials(b, moon, ca), "remote_id": SUN_SUBJECT}
    if role == "initiator":
        sprat.start_daemon(b, sprat.make_responder_tunnel(b, a, **peer_settings))
        return sprat.start_daemon(a, sprat.make_tunnel(a, b, **local_settings))
    gateway = sprat.start_daemon(a, sprat.make_responder_tunnel(a, b, **local_settings))
    sprat.start_daemon(b, sprat.make_tunnel(b, a, **peer_settings))
    return gateway


def wait_for_revocation(gateway, name="moon"):
    expected = f"{format_subject(name)} is revoked"
    wait_until(expected, lambda: expected in (gateway.get_tunnel_status()["last_error"] or ""))
    assert not gateway.get_tunnel_status()["children"]


def wait_for_warning(gateway, pattern):
    wait_until(
        pattern, lambda: re.search(pattern, "\n".join(gateway.get_tunnel_status()["warnings"]))
    )


@pytest.mark.parametrize("role", ["initiator", "responder"])
def test_revoked_peer_gets_no_traffic_while_the_fetch_is_in_progress(lab, role):
    a, b = lab.add_two_sites()
    ca, server = CertificateEntity.create_root(), CrlServer(b.host, b.outer, 80)
    moon = ca.issue_gateway("moon", crl_urls=[f"http://{b.outer}/ca.crl"])
    server.responses["/ca.crl"] = encode_der(ca.issue_crl(moon))
    server.is_responding.clear()
    gateway = start_gateways(a, b, ca, moon, role)
    assert not ping(b, a, "-c3", "-i0.2", "-W0.3")
    wait_until("the request", lambda: server.requested_paths)
    assert not gateway.get_tunnel_status()["children"]
    server.is_responding.set()
    wait_for_revocation(gateway)
    assert gateway.get_tunnel_status()["traffic"]["packets_in"] == 0
    assert server.requested_paths == ["/ca.crl"]


@parametrize_initiator
def test_strongswan_connects_after_a_slow_fetch(lab, initiator):
    a, b = lab.add_two_sites()
    ca, server = CertificateEntity.create_root(), CrlServer(b.host, b.outer)
    moon = ca.issue_gateway("moon", crl_urls=[f"{server.url}/ca.crl"])
    server.responses["/ca.crl"] = encode_der(ca.issue_crl())
    server.is_responding.clear()
    local_settings = {
        **make_sprat_credentials(a, ca.issue_gateway("sun"), ca),
        "remote_id": MOON_SUBJECT,
    }
    gateway, strongswan = start_sprat_and_strongswan(
        a,
        b,
        initiator,
        make_strongswan_credentials(moon, ca, MOON_SUBJECT, SUN_SUBJECT),
        **local_settings,
    )
    if initiator == "strongswan":
        strongswan.initiate_without_waiting()
    wait_until("the request", lambda: server.requested_paths)
    assert not ping(a, b, "-c1", "-W1")
    server.is_responding.set()
    assert not gateway.wait_until_up().get_tunnel_status()["warnings"]
    assert can_ping(a, b)


def test_host_name_redirect_chunked_pem_and_second_distribution_point(lab):
    a, b = lab.add_two_sites()
    ca, server = CertificateEntity.create_root(), CrlServer(a.host, "127.0.0.1")
    urls = ["ldap://localhost/ca", f"{server.url}/missing", "http://localhost:8080/old"]
    moon = ca.issue_gateway("moon", crl_urls=urls)
    server.responses["/old"] = make_redirect("/new")
    server.responses["/new"] = make_chunked_response(ca.issue_crl(moon).encode())
    wait_for_revocation(start_gateways(a, b, ca, moon))


@pytest.mark.parametrize("trigger", ["next_update", "reload"])
def test_later_crl_that_revokes_the_intermediate_ends_the_connection(lab, trigger):
    a, b = lab.add_two_sites()
    root, server = CertificateEntity.create_root(), CrlServer(b.host, b.outer)
    intermediate = root.issue_intermediate("sub", crl_urls=[f"{server.url}/root.crl"])
    moon = intermediate.issue_gateway("moon", crl_urls=[f"{server.url}/sub.crl"])
    validity = timedelta(seconds=6) if trigger == "next_update" else timedelta(days=1)
    server.responses["/root.crl"] = encode_der(root.issue_crl(validity=validity))
    server.responses["/sub.crl"] = encode_der(intermediate.issue_crl())
    gateway = start_gateways(a, b, root, moon).wait_until_up()
    assert can_ping(a, b)
    server.responses["/root.crl"] = encode_der(root.issue_crl(intermediate))
    if trigger == "reload":
        gateway.run_control_command("reload")
    wait_for_revocation(gateway, "sub")


def test_server_behind_the_tunnel_is_reached_once_the_tunnel_is_up(lab):
    a, b = lab.add_two_sites()
    ca, server = CertificateEntity.create_root(), CrlServer(b.host, b.inner)
    moon = ca.issue_gateway("moon", crl_urls=[f"{server.url}/ca.crl"])
    server.responses["/ca.crl"] = encode_der(ca.issue_crl(moon))
    gateway = start_gateways(a, b, ca, moon)
    wait_for_revocation(gateway)
    assert "revocation by" in gateway.process.read_log()
    assert gateway.get_tunnel_status()["traffic"]["packets_in"] > 0


def write_oversized_body(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
    for _ in range(32):
        handler.wfile.write(bytes(1 << 20))


FAILURES = {
    "not-found": (None, "HTTP status 404"),
    "not-a-crl": (b"<html></html>", "not a CRL"),
    "forged": (
        CertificateEntity.create_root(key_type="ed25519").issue_crl().encode(),
        "not signed by",
    ),
    "oversized": (write_oversized_body, "larger than 16777216 bytes"),
    "redirect-loop": (make_redirect("/ca.crl"), "more than 3 redirects"),
    "redirect-to-loopback": (make_redirect("http://127.0.0.1:8080/"), "leads to a loopback"),
    "silent": (lambda handler: handler.rfile.read(1), "timed out after 5 s"),
}


@pytest.mark.parametrize(("response", "expected_error"), FAILURES.values(), ids=FAILURES)
def test_failed_fetch_admits_the_peer_and_warns_until_it_succeeds(lab, response, expected_error):
    a, b = lab.add_two_sites()
    ca, server = CertificateEntity.create_root(), CrlServer(b.host, b.outer)
    loopback_server = CrlServer(a.host, "127.0.0.1")
    server.responses["/ca.crl"] = response
    moon = ca.issue_gateway("moon", crl_urls=[f"{server.url}/ca.crl"])
    gateway = start_gateways(a, b, ca, moon, "responder").wait_until_up()
    pattern = f'revocation by .* is not checked: .*"{server.url}/ca.crl": .*{expected_error}'
    wait_for_warning(gateway, pattern)
    assert re.search(pattern, gateway.get_status_text())
    doctor = a.host.run_unchecked(
        sprat.get_binary(), "doctor", "--config", str(gateway.config_path)
    )
    assert re.search(f"note +tunnels +site: {pattern}", doctor.stdout)
    server.responses["/ca.crl"] = encode_der(ca.issue_crl())
    assert can_ping(a, b)
    wait_until("the warning to clear", lambda: not gateway.get_tunnel_status()["warnings"])
    assert len(re.findall(pattern, gateway.process.read_log())) == 1
    assert not loopback_server.requested_paths


@pytest.mark.parametrize(
    ("scheme", "expected_error"), [("ldap", "not an http URL"), ("http", "the URL is malformed")]
)
def test_unusable_url_warns_in_escaped_text(lab, scheme, expected_error):
    a, b = lab.add_two_sites()
    ca = CertificateEntity.create_root()
    moon = ca.issue_gateway("moon", crl_urls=[f"{scheme}://{b.outer}/\x1b[2J\r\nforged line"])
    gateway = start_gateways(a, b, ca, moon).wait_until_up()
    wait_for_warning(gateway, expected_error)
    assert r"/\x1b[2J\r\nforged line" in gateway.process.read_log()
    assert "\x1b" not in gateway.process.read_log() + gateway.get_status_text()


@pytest.mark.parametrize("case", ["untrusted", "crl-is-set"])
def test_crl_is_not_fetched_for_untrusted_peer_or_when_configured(lab, case):
    a, b = lab.add_two_sites()
    ca, server = CertificateEntity.create_root(), CrlServer(b.host, b.outer)
    issuer = CertificateEntity.create_root("other") if case == "untrusted" else ca
    moon = issuer.issue_gateway("moon", crl_urls=[f"{server.url}/ca.crl"])
    if case == "untrusted":
        assert "not a trusted CA" in start_gateways(a, b, ca, moon, "responder").wait_for_error()
    else:
        assert (
            not start_gateways(a, b, ca, moon, crl=ca.issue_crl())
            .wait_until_up()
            .get_tunnel_status()["warnings"]
        )
    assert not server.requested_paths
