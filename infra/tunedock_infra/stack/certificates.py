"""TLS certificates: a stack's own authority, what it signs, and checks on the user's."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tunedock.errors import UserError

_AUTHORITY_DAYS = 20 * 365
# The longest life that Apple's systems accept.
_SERVER_DAYS = 825
_RENEWAL_DAYS = 365


class KeyPair(NamedTuple):
    """Both in PEM."""

    certificate: str
    key: str


def new_authority() -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        _builder(key, "tunedock authority", _AUTHORITY_DAYS)
        .issuer_name(_name("tunedock authority"))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
    )
    return _encode(builder.sign(key, hashes.SHA256()), key)


def new_server_certificate(authority: KeyPair, hosts: list[str]) -> KeyPair:
    key, signer = (
        ec.generate_private_key(ec.SECP256R1()),
        serialization.load_pem_private_key(authority.key.encode(), None),
    )
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    builder = (
        _builder(key, "tunedock model", _SERVER_DAYS)
        .issuer_name(x509.load_pem_x509_certificate(authority.certificate.encode()).subject)
        .add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    return _encode(builder.sign(signer, hashes.SHA256()), key)


def needs_renewal(certificate: str) -> bool:
    expiry = x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc
    return expiry - datetime.now(UTC) < timedelta(days=_RENEWAL_DAYS)


def check_pair(pair: KeyPair) -> KeyPair:
    try:
        certificate = x509.load_pem_x509_certificate(pair.certificate.encode())
        key = serialization.load_pem_private_key(pair.key.encode(), None)
    except ValueError, TypeError:
        raise UserError("tls_certificate and tls_key must be PEM text, and the key must have no password.") from None
    if certificate.public_key() != key.public_key():
        raise UserError("tls_key is not the key of tls_certificate. Put the server's certificate first in the chain.")
    if certificate.not_valid_after_utc < datetime.now(UTC):
        raise UserError(f"tls_certificate expired on {certificate.not_valid_after_utc:%Y-%m-%d}. Set a new one.")
    return pair


def _builder(key: ec.EllipticCurvePrivateKey, subject: str, days: int) -> x509.CertificateBuilder:
    # Backdated, to allow for clock skew.
    start = datetime.now(UTC) - timedelta(hours=1)
    return x509.CertificateBuilder(
        subject_name=_name(subject),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=start.replace(tzinfo=None),
        not_valid_after=start.replace(tzinfo=None) + timedelta(days=days - 1),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.OID_COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ip_address(host))
    return x509.DNSName(host)


def _encode(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> KeyPair:
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return KeyPair(certificate.public_bytes(pem).decode(), private.decode())
