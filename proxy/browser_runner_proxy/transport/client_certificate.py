"""A certificate and key that the gate presents to one site, as `--client-cert SITE=FILE` gives them."""

import os
import ssl
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from browser_runner_proxy.policy.sites import Site

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
    from cryptography.x509 import Certificate

PASSWORD_VARIABLE = "RUNNER_CLIENT_CERT_PASSWORD"
_MAX_FILE = 1024 * 1024
_BOTH = "Join the certificate and its key in one file: cat client.crt client.key > client.pem"


@dataclass(frozen=True, slots=True)
class ClientCertificate:
    """`pem` holds the chain and the key, which is encrypted with the random `passphrase`."""

    site: Site
    pem: bytes = field(repr=False)
    passphrase: bytes = field(repr=False)

    @classmethod
    def read(cls, option: str, password: str | None) -> "ClientCertificate":
        """Read `SITE=FILE`, where the file is PEM or PKCS#12. Raises ValueError, which says what to do."""
        from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat

        name, _, file_name = option.partition("=")
        if not file_name:
            raise ValueError("give a site and a file, such as app.example.com=client.pem")
        site, path = Site.parse(name.strip()), Path(file_name).expanduser()
        if "*" in name or name.strip().lower().startswith("http://"):
            raise ValueError(f"{name}: a certificate is for one HTTPS site. Name it in full, such as app.example.com")
        try:
            key, chain = _parse(_read_file(path), password.encode() if password else None)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        passphrase = os.urandom(32).hex().encode()
        sealed = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(passphrase))
        found = cls(site, b"".join(each.public_bytes(Encoding.PEM) for each in chain) + sealed, passphrase)
        try:
            found.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        except ssl.SSLError as error:
            raise ValueError(f"{path}: TLS cannot use it ({error.reason}). Ask its issuer for a new one") from None
        return found

    def load_into(self, context: ssl.SSLContext) -> None:
        # The ssl module reads a key only from a file.
        with tempfile.NamedTemporaryFile() as file:
            file.write(self.pem)
            file.flush()
            context.load_cert_chain(file.name, password=self.passphrase)


def _read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE + 1)
    except OSError as error:
        raise ValueError(error.strerror) from None
    if len(data) > _MAX_FILE:
        raise ValueError(f"it is over {_MAX_FILE >> 20} MiB. Give only the certificate, its chain and its key")
    return data


def _parse(data: bytes, password: bytes | None) -> tuple["PrivateKeyTypes", list["Certificate"]]:
    """The key, and the certificates with the key's own first."""
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key, pkcs12

    is_pem = b"-----BEGIN " in data
    if is_pem and not (b"PRIVATE KEY-----" in data and b"CERTIFICATE-----" in data):
        raise ValueError(f"it lacks the certificate or the private key. {_BOTH}")
    key: PrivateKeyTypes | None
    try:
        if is_pem:
            key = load_pem_private_key(data, password if b"ENCRYPTED" in data else None)
            chain = x509.load_pem_x509_certificates(data)
        else:
            key, own, others = pkcs12.load_key_and_certificates(data, password)
            chain = [own, *others] if own else others
    except (ValueError, TypeError, UnsupportedAlgorithm):
        cause = f"the password in ${PASSWORD_VARIABLE} is wrong" if password else f"it needs ${PASSWORD_VARIABLE}"
        raise ValueError(f"it is not a PEM or PKCS#12 (.p12, .pfx) file, or {cause}") from None
    own = next((each for each in chain if key and each.public_key() == key.public_key()), None)
    if key is None or own is None:
        raise ValueError(f"it has no certificate with a matching private key. {_BOTH}")
    if own.not_valid_after_utc < datetime.now(UTC):
        raise ValueError(f"it expired on {own.not_valid_after_utc:%Y-%m-%d}. Ask its issuer for a new one")
    return key, [own, *(each for each in chain if each != own)]
