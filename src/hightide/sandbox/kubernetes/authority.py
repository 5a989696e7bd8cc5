"""The sandbox's certificate authority."""

import base64
import ipaddress
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


class Authority:
    """One per sandbox. Its key never leaves memory."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "hightide sandbox")])
        signs_certificates = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.pem = self._sign(
            self._name, self._key, x509.BasicConstraints(ca=True, path_length=0), signs_certificates
        ).decode()

    @property
    def encoded(self) -> str:
        """The certificate as GKE's `masterAuth.clusterCaCertificate` holds it."""
        return base64.b64encode(self.pem.encode()).decode()

    def issue(self, path: Path, name: str, group: str = "hightide") -> Path:
        """Write a key and its certificate to one file, good for a loopback server or for a client."""
        key = ec.generate_private_key(ec.SECP256R1())
        subject = [x509.NameAttribute(NameOID.COMMON_NAME, name), x509.NameAttribute(NameOID.ORGANIZATION_NAME, group)]
        certificate = self._sign(
            x509.Name(subject),
            key,
            x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        secret = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        path.touch(mode=0o600)
        path.write_bytes(certificate + secret)
        return path

    def client_context(self, identity: Path | None = None) -> ssl.SSLContext:
        """TLS settings that trust this authority alone."""
        context = ssl.create_default_context(cadata=self.pem)
        if identity:
            context.load_cert_chain(identity)
        return context

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        now = datetime.now(UTC)
        builder = (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=365))
        )
        for extension in (*extensions, x509.SubjectKeyIdentifier.from_public_key(key.public_key())):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
