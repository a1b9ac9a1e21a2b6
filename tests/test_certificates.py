"""Certificates and pinned keys, against strongSwan and between two sprats."""

import os
import re
from datetime import timedelta
from pathlib import Path

import pytest

from harness import sprat
from harness.certificates import (
    CertificateEntity,
    format_subject,
    make_key,
    make_sprat_credentials,
    make_strongswan_credentials,
)
from harness.errors import require_program
from harness.interop import (
    establish_tunnel,
    rekey_child_from_strongswan,
    start_sprat_and_strongswan,
)
from harness.marks import parametrize_initiator
from harness.middleboxes import drop_fragments
from harness.polling import wait_until
from harness.sprat import ROOT, Sprat
from harness.strongswan import merge_sections
from harness.traffic import can_ping, wait_until_reachable

DAY = timedelta(days=1)
SUN_SUBJECT, MOON_SUBJECT = format_subject("sun"), format_subject("moon")


def make_settings(
    site, ca, sun=None, moon=None, crl=None, strongswan_settings=None, **sprat_settings
):
    """Returns arguments for `establish_tunnel`, with sprat as sun and strongSwan as moon."""
    sprat_settings = {
        **make_sprat_credentials(site, sun or ca.issue_gateway("sun"), ca, crl),
        "remote_id": MOON_SUBJECT,
        **sprat_settings,
    }
    credentials = make_strongswan_credentials(
        moon or ca.issue_gateway("moon"),
        ca,
        sprat_settings["remote_id"],
        sprat_settings.get("local_id", SUN_SUBJECT),
    )
    return {
        "strongswan_settings": merge_sections(credentials, strongswan_settings),
        **sprat_settings,
    }


def wait_for_rejection(gateway, pattern):
    wait_until(pattern, lambda: re.search(pattern, gateway.get_tunnel_status()["last_error"] or ""))
    assert gateway.get_tunnel_status()["state"] != "up"
    wait_until("no child SA", lambda: not gateway.get_tunnel_status()["children"])


def wait_for_warning(gateway, pattern):
    wait_until(
        pattern, lambda: re.search(pattern, "\n".join(gateway.get_tunnel_status()["warnings"]))
    )


@parametrize_initiator
@pytest.mark.parametrize(
    ("key_type", "scheme"),
    [
        ("rsa", "RSA_EMSA_PKCS1_SHA2_256"),
        ("rsa", "RSA_EMSA_PSS_SHA2_256_SALT_32"),
        ("ecdsa256", "ECDSA_WITH_SHA256_DER"),
        ("ecdsa384", "ECDSA_WITH_SHA384_DER"),
        ("ecdsa521", "ECDSA_WITH_SHA512_DER"),
        ("ed25519", "ED25519"),
    ],
)
def test_each_key_type_authenticates_with_its_signature_scheme(lab, initiator, key_type, scheme):
    a, b = lab.add_two_sites()
    ca, is_pss = CertificateEntity.create_root(key_type=key_type), "PSS" in scheme
    sun, moon = (ca.issue_gateway(name, key_type=key_type) for name in ("sun", "moon"))
    strongswan_settings = {"charon": {"rsa_pss": "yes" if is_pss else "no"}}
    settings = make_settings(
        a, ca, sun, moon, ca.issue_crl(), strongswan_settings, rsa_pss=is_pss or None
    )
    gateway, strongswan = establish_tunnel(a, b, initiator, **settings)
    assert can_ping(a, b)
    assert gateway.get_tunnel_status()["peer_id"] == MOON_SUBJECT
    assert f"'{SUN_SUBJECT}' with {scheme} successful" in strongswan.process.read_log()
    assert f"(myself) with {scheme} successful" in strongswan.process.read_log()


@parametrize_initiator
@pytest.mark.parametrize(("key_type", "method"), [("rsa", "RSA"), ("ecdsa384", "ECDSA-384")])
def test_peer_without_rfc_7427_authenticates(lab, initiator, key_type, method):
    a, b = lab.add_two_sites()
    ca, strongswan_settings = (
        CertificateEntity.create_root(),
        {"charon": {"signature_authentication": "no"}},
    )
    settings = make_settings(
        a,
        ca,
        moon=ca.issue_gateway("moon", key_type=key_type),
        strongswan_settings=strongswan_settings,
    )
    _, strongswan = establish_tunnel(a, b, initiator, **settings)
    assert can_ping(a, b)
    assert f"'{SUN_SUBJECT}' with ECDSA-256 signature successful" in strongswan.process.read_log()
    assert f"(myself) with {method} signature successful" in strongswan.process.read_log()


@parametrize_initiator
def test_local_rsa_key_is_rejected_without_rfc_7427(lab, initiator):
    a, b = lab.add_two_sites()
    ca, strongswan_settings = (
        CertificateEntity.create_root(),
        {"charon": {"signature_authentication": "no"}},
    )
    settings = make_settings(
        a, ca, ca.issue_gateway("sun", key_type="rsa"), strongswan_settings=strongswan_settings
    )
    gateway, strongswan = start_sprat_and_strongswan(a, b, initiator, **settings)
    if initiator == "strongswan":
        strongswan.initiate_without_waiting()
    wait_for_rejection(gateway, "no signature that our RSA key can make; .* ECDSA")


@parametrize_initiator
@pytest.mark.parametrize("id_template", ["192.0.2.{}", "site{}.example.net", "site{}@example.net"])
def test_each_identity_type_authenticates(lab, initiator, id_template):
    a, b = lab.add_two_sites()
    ca, local_id, remote_id = (
        CertificateEntity.create_root(),
        id_template.format(1),
        id_template.format(2),
    )
    sun, moon = (
        ca.issue_gateway("sun", [local_id]),
        ca.issue_gateway("moon", ["other.example.net", remote_id]),
    )
    settings = make_settings(a, ca, sun, moon, local_id=local_id, remote_id=remote_id)
    gateway, strongswan = establish_tunnel(a, b, initiator, **settings)
    assert gateway.get_tunnel_status()["peer_id"] == remote_id
    assert [sa["remote-id"] for sa in strongswan.list_ike_sas()] == [local_id]


@parametrize_initiator
def test_long_chains_authenticate_when_ip_fragments_are_dropped(lab, initiator):
    a, b = lab.add_two_sites()
    root = CertificateEntity.create_root(key_type="rsa")
    sun, moon = (
        root.issue_intermediate(f"{name} upper", "rsa")
        .issue_intermediate(f"{name} lower", "rsa")
        .issue_gateway(name, key_type="rsa")
        for name in ("sun", "moon")
    )
    for site in (a, b):
        drop_fragments(site.host)
    gateway, strongswan = establish_tunnel(a, b, initiator, **make_settings(a, root, sun, moon))
    assert "splitting IKE message" in strongswan.process.read_log()
    assert "reassembled fragmented IKE message" in strongswan.process.read_log()
    gateway.run_control_command("rekey", "site", "--ike")
    rekey_child_from_strongswan(gateway, strongswan)
    assert can_ping(a, b)


@parametrize_initiator
@pytest.mark.parametrize("key_type", ["ed25519", "rsa"])
def test_pinned_keys_authenticate(lab, initiator, key_type):
    a, b = lab.add_two_sites()
    sun, moon = (CertificateEntity(make_key(key_type, name)) for name in ("sun", "moon"))
    strongswan_settings = {
        "connection": {
            "local": {"auth": "pubkey", "pubkeys": "moon.pem"},
            "remote": {"auth": "pubkey", "pubkeys": "sun.pem"},
        },
        "files": {
            "private/moon.pem": moon.private_pem,
            "pubkey/moon.pem": moon.public_pem,
            "pubkey/sun.pem": sun.public_pem,
        },
    }
    files = {"private_key": sun.private_pem, "remote_public_key_file": moon.public_pem}
    sprat_settings = {key: str(a.host.write_file(key, text)) for key, text in files.items()}
    establish_tunnel(a, b, initiator, strongswan_settings, psk=None, **sprat_settings)
    assert can_ping(a, b)


def make_revoked_case(site, ca):
    moon = ca.issue_gateway("moon")
    return make_settings(
        site, ca, moon=moon, crl=ca.issue_crl(moon)
    ), f"certificate of {MOON_SUBJECT} is revoked; "


def make_expired_case(site, ca):
    moon = ca.issue_gateway("moon", validity=-DAY)
    return make_settings(
        site, ca, moon=moon
    ), rf"certificate of {MOON_SUBJECT} expired at \d+-.*; renew it"


def make_stale_crl_case(site, ca):
    return make_settings(
        site, ca, crl=ca.issue_crl(validity=-DAY)
    ), "CRL from .* ran out .*allow_stale_crl"


def make_untrusted_ca_case(site, ca):
    moon = CertificateEntity.create_root("untrusted").issue_gateway("moon")
    strongswan_settings = {"connection": {"send_cert": "always"}}
    return make_settings(
        site, ca, moon=moon, strongswan_settings=strongswan_settings
    ), "CN=untrusted, which is not a trusted CA; "


def make_wrong_identity_case(site, ca):
    settings = make_settings(site, ca)
    del settings["remote_id"]
    return settings, f"says it is {MOON_SUBJECT} and we expect 192.0.2.2; "


def make_no_certificate_case(site, ca):
    strongswan_settings = {"connection": {"send_cert": "never"}}
    return make_settings(site, ca, strongswan_settings=strongswan_settings), "sent no certificate; "


@parametrize_initiator
@pytest.mark.parametrize(
    "make_case",
    [
        make_revoked_case,
        make_expired_case,
        make_stale_crl_case,
        make_untrusted_ca_case,
        make_wrong_identity_case,
        make_no_certificate_case,
    ],
)
def test_invalid_credentials_are_rejected_with_reason(lab, initiator, make_case):
    a, b = lab.add_two_sites()
    settings, pattern = make_case(a, CertificateEntity.create_root())
    gateway, strongswan = start_sprat_and_strongswan(a, b, initiator, **settings)
    if initiator == "strongswan":
        strongswan.initiate_without_waiting()
    wait_for_rejection(gateway, pattern)


def start_sprat_pair(lab, ca, moon, crl=None, **sprat_settings):
    """Starts the responder sun, which verifies `moon`, and the initiator moon."""
    a, b = lab.add_two_sites()
    sprat_settings = {
        **make_sprat_credentials(a, ca.issue_gateway("sun"), ca, crl),
        "remote_id": MOON_SUBJECT,
        **sprat_settings,
    }
    sun = sprat.start_daemon(a, sprat.make_responder_tunnel(a, b, **sprat_settings))
    return sun, sprat.start_daemon(
        b, sprat.make_tunnel(b, a, **make_sprat_credentials(b, moon, ca), remote_id=SUN_SUBJECT)
    )


def test_renewed_files_take_effect_without_a_restart(lab):
    ca = CertificateEntity.create_root()
    old, new = ca.issue_gateway("moon", validity=DAY), ca.issue_gateway("moon", key_type="ed25519")
    sun, moon = start_sprat_pair(lab, ca, old, ca.issue_crl(validity=-DAY), allow_stale_crl=True)
    sun.wait_until_up()
    wait_for_warning(sun, "CRL from .* ran out")
    for gateway in (sun, moon):
        wait_for_warning(gateway, f"certificate of {MOON_SUBJECT} expires at")

    sun.host.write_file("crl", ca.issue_crl(old)[:100])
    wait_for_warning(sun, "cut short")
    assert sun.get_tunnel_status()["state"] == "up"
    sun.host.write_file("crl", ca.issue_crl(old))
    wait_for_rejection(sun, "is revoked")

    moon.host.write_file("private_key", new.private_pem)
    moon.host.write_file("certificate", new.certificates[0])
    wait_until("the new certificate to be read", lambda: not moon.get_tunnel_status()["warnings"])
    moon.run_control_command("up", "site")
    wait_until("no warnings", lambda: not sun.wait_until_up().get_tunnel_status()["warnings"])


def run_script(lab, script):
    """Runs `script` with sprat on PATH, and returns its working directory."""
    host = next((host for host in lab.hosts if host.directory.name == "ca"), None) or lab.add_host(
        "ca"
    )
    path = f"{Path(sprat.get_binary()).parent}:{os.environ['PATH']}"
    host.run("env", "-C", str(host.directory), f"PATH={path}", "sh", "-e", stdin=script)
    return host.directory


def find_documented_script(keyword):
    blocks = re.findall(
        r"```sh\n(.*?)```", (ROOT / "docs/guides/certificates.md").read_text(), re.DOTALL
    )
    (block,) = (code_block for code_block in blocks if keyword in code_block)
    return block


def start_examples(lab, name, directory):
    a, b = lab.add_two_sites()
    texts = ((ROOT / f"configs/public-keys/{name}-{end}.toml").read_text() for end in "ab")
    gateway, _ = (
        Sprat(site.host, text.replace("/etc/sprat", str(directory))).start()
        for site, text in zip((a, b), texts, strict=True)
    )
    wait_until_reachable(a, b)
    return gateway, a, b


@pytest.mark.parametrize(("name", "keyword"), [("pinned", ".pub"), ("certificate", "--issue")])
def test_documented_example_establishes_tunnel(lab, name, keyword):
    require_program("pki")
    gateway, a, b = start_examples(lab, name, run_script(lab, find_documented_script(keyword)))
    gateway.run_control_command("rekey", "site-b")
    assert can_ping(a, b)
    assert not gateway.get_tunnel_status()["warnings"]
    if name == "certificate":
        run_script(lab, find_documented_script("--lastcrl"))
        wait_for_rejection(gateway, "O=Example, CN=site-b is revoked")


OPENSSL_CA_SCRIPT = r"""
printf '[ca]\ndefault_ca=own\n[own]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\n' > ca.cnf
touch index && echo 01 > number
openssl req -x509 -newkey rsa:2048 -noenc -keyout ca.key -subj "/O=Example, Inc./CN=CA" -out ca.pem
openssl genrsa -traditional -out site-a.key 2048
openssl ecparam -genkey -name secp384r1 -out site-b.key
printf 'keyUsage=critical,digitalSignature\nextendedKeyUsage=ipsecIKE\n' > extensions
for site in site-a site-b; do
    openssl req -new -key $site.key -subj /O=Example/CN=$site |
        openssl x509 -req -CA ca.pem -CAkey ca.key -extfile extensions -text \
        -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest -out $site.pem
done
openssl ca -config ca.cnf -cert ca.pem -keyfile ca.key -gencrl -crldays 30 |
    openssl crl -outform der -out ca.crl
"""


def test_files_from_openssl_establish_tunnel(lab):
    require_program("openssl")
    start_examples(lab, "certificate", run_script(lab, OPENSSL_CA_SCRIPT))
