"""What is derived from the cluster's key: encryption, a bearer token and a TLS certificate."""

import os
import ssl
import tempfile
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_NONCE_BYTES = 12


class ClusterKeys:
    """Each use has a key of its own, so that none reveals another."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()
        self._cipher = AESGCM(self._derive("payloads"))
        self.bearer = self._derive("bearer").hex()
        self.cluster_id = self._derive("id")[:6].hex()  # public: it is in task queues' names

    def _derive(self, purpose: str) -> bytes:
        return HKDF(hashes.SHA256(), 32, None, f"worktrain {purpose}".encode()).derive(self._secret)

    def encrypt(self, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, None)

    def decrypt(self, sealed: bytes) -> bytes:
        """Raises InvalidTag for anything that was not encrypted with this key."""
        return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)

    def server_tls(self) -> ssl.SSLContext:
        key, certificate = self._identity()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        with tempfile.NamedTemporaryFile() as file:  # `ssl` loads a key only from a file
            file.write(key + certificate)
            file.flush()
            context.load_cert_chain(file.name)
        return context

    def client_tls(self) -> ssl.SSLContext:
        """Trusts the daemon's certificate and no other, so the host's name does not matter."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.load_verify_locations(cadata=self._identity()[1].decode())
        return context

    def _identity(self) -> tuple[bytes, bytes]:
        """A key and its certificate, in PEM. They are the same on every machine of the cluster."""
        key = Ed25519PrivateKey.from_private_bytes(self._derive("tls"))
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "WorkTrain")])
        valid = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
        certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
        pem = serialization.Encoding.PEM
        return (
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
            certificate.sign(key, None).public_bytes(pem),
        )
