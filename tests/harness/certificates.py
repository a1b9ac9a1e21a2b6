"""Generates keys, certificates and CRLs, and the gateway settings that refer to them."""

import functools
import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from .lab import Site

Key = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey

CURVES = {"ecdsa256": ec.SECP256R1(), "ecdsa384": ec.SECP384R1(), "ecdsa521": ec.SECP521R1()}
YEAR = timedelta(days=365)


@dataclass(frozen=True)
class CertificateEntity:
    """A CA or an end entity. `chain` is ordered from its own certificate to the root."""

    key: Key
    chain: Sequence[x509.Certificate] = ()

    @classmethod
    def create_root(cls, name: str = "root", key_type: str = "ecdsa256") -> CertificateEntity:
        key = make_key(key_type, name)
        return cls(key)._issue_certificate(name, key, [], YEAR, is_ca=True)

    def issue_intermediate(
        self, name: str, key_type: str = "ecdsa256", crl_urls: Sequence[str] = ()
    ) -> CertificateEntity:
        return self._issue_certificate(
            name, make_key(key_type, name), [], YEAR, is_ca=True, crl_urls=crl_urls
        )

    def issue_gateway(
        self,
        name: str,
        alt_names: Sequence[str] = (),
        key_type: str = "ecdsa256",
        validity: timedelta = YEAR,
        crl_urls: Sequence[str] = (),
    ) -> CertificateEntity:
        """`alt_names` are IP addresses, email addresses or DNS names. `validity` starts now."""
        return self._issue_certificate(
            name, make_key(key_type, name), alt_names, validity, is_ca=False, crl_urls=crl_urls
        )

    def issue_crl(self, *revoked: CertificateEntity, validity: timedelta = YEAR) -> str:
        now = datetime.now(UTC)
        builder = x509.CertificateRevocationListBuilder(
            self.chain[0].subject, last_update=now - YEAR, next_update=now + validity
        ).add_extension(x509.CRLNumber(1), critical=False)
        for entity in revoked:
            entry = x509.RevokedCertificateBuilder(entity.chain[0].serial_number, now)
            builder = builder.add_revoked_certificate(entry.build())
        return (
            builder.sign(self.key, self._get_hash_algorithm()).public_bytes(Encoding.PEM).decode()
        )

    @property
    def certificates(self) -> list[str]:
        return [certificate.public_bytes(Encoding.PEM).decode() for certificate in self.chain]

    @property
    def private_pem(self) -> str:
        no_encryption = serialization.NoEncryption()
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, no_encryption).decode()

    @property
    def public_pem(self) -> str:
        public = self.key.public_key()
        return public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()

    def _issue_certificate(
        self,
        name: str,
        key: Key,
        alt_names: Sequence[str],
        validity: timedelta,
        is_ca: bool,
        crl_urls: Sequence[str] = (),
    ) -> CertificateEntity:
        # RFC 4514 lists the RDNs in reverse order.
        subject = x509.Name.from_rfc4514_string(
            ",".join(reversed(format_subject(name).split(", ")))
        )
        issuer, now = self.chain[0].subject if self.chain else subject, datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - YEAR,
            now + validity,
        ).add_extension(x509.BasicConstraints(is_ca, None), critical=True)
        if alt_names:
            alt_name_extension = x509.SubjectAlternativeName(map(_parse_general_name, alt_names))
            builder = builder.add_extension(alt_name_extension, critical=False)
        if crl_urls:
            points = x509.CRLDistributionPoints(
                x509.DistributionPoint([x509.UniformResourceIdentifier(url)], None, None, None)
                for url in crl_urls
            )
            builder = builder.add_extension(points, critical=False)
        return CertificateEntity(
            key, [builder.sign(self.key, self._get_hash_algorithm()), *self.chain]
        )

    def _get_hash_algorithm(self) -> hashes.SHA256 | None:
        return None if isinstance(self.key, ed25519.Ed25519PrivateKey) else hashes.SHA256()


def format_subject(name: str) -> str:
    return f"C=CH, O=Example, CN={name}"


@functools.cache
def make_key(key_type: str, _owner: str) -> Key:
    """Caches one key per `key_type` and `_owner`, because RSA key generation is slow."""
    if key_type == "rsa":
        return rsa.generate_private_key(65537, 2048)
    if key_type == "ed25519":
        return ed25519.Ed25519PrivateKey.generate()
    return ec.generate_private_key(CURVES[key_type])


def make_sprat_credentials(
    site: Site, entity: CertificateEntity, ca: CertificateEntity, crl: str | None = None
) -> dict[str, Any]:
    """Writes each credential to a file named after its setting, and returns the settings."""
    files = {
        "private_key": entity.private_pem,
        "certificate": "".join(entity.certificates),
        "ca": ca.certificates[0],
        "crl": crl,
    }
    paths = {key: str(site.host.write_file(key, text)) for key, text in files.items() if text}
    return {"psk": None, **paths}


def make_strongswan_credentials(
    entity: CertificateEntity, ca: CertificateEntity, local_id: str, remote_id: str
) -> dict[str, Any]:
    """Returns keyword arguments for `StrongSwan`."""
    certificate, *issuers = entity.certificates
    cas = dict.fromkeys([*issuers, ca.certificates[0]])
    return {
        "connection": {
            "local": {"auth": "pubkey", "certs": "own.pem", "id": f'"{local_id}"'},
            "remote": {"auth": "pubkey", "id": f'"{remote_id}"'},
        },
        "swanctl": {"secrets": None},
        "files": {
            "private/own.pem": entity.private_pem,
            "x509/own.pem": certificate,
            **{f"x509ca/{index}.pem": pem for index, pem in enumerate(cas)},
        },
    }


def _parse_general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.RFC822Name(name) if "@" in name else x509.DNSName(name)
