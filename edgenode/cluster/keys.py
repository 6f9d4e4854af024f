"""Making a member's keys. Certificates are self-signed and never expire: the membership list is the authority."""

import datetime
import secrets

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.x509.oid import NameOID

from edgenode.cluster.folder import Folder
from edgenode.cluster.transport import SERVER_NAME
from edgenode.files import write_atomically
from edgenode.membership import ADMIN, NODE, Member

# Valid whatever the clock says: a Raspberry Pi without a battery boots in 1970.
_FROM = datetime.datetime(1969, 12, 31)
_UNTIL = datetime.datetime(9999, 12, 31, 23, 59, 59)


def create_member(folder: Folder, name: str, role: str) -> Member:
    """Write new keys for `role` into `folder`, and give their public half."""
    folder.keys.mkdir(mode=0o700, parents=True, exist_ok=True)
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = _self_signed(key, role).public_bytes(serialization.Encoding.PEM)
    write_atomically(folder.key_file(role), _private_pem(key), private=True)
    write_atomically(folder.certificate_file(role), certificate)
    if role not in (NODE, ADMIN):
        return Member(name, role, certificate)
    signing_key = Ed25519PrivateKey.generate()
    write_atomically(folder.signing_key_file(role), signing_key.private_bytes_raw(), private=True)
    return Member(name, role, certificate, signing_key.public_key().public_bytes_raw())


def _self_signed(key: ec.EllipticCurvePrivateKey, role: str) -> x509.Certificate:
    # TLS looks a trusted certificate up by its subject, so no two may share one.
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"edgenode {role} {secrets.token_hex(8)}")])
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_FROM)
        .not_valid_after(_UNTIL)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )


def _private_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
