"""Repeatable keys and memberships."""

from datetime import datetime
from functools import cache
from hashlib import blake2b, sha256

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from edgenode.consensus.requests import Authorization
from edgenode.consensus.signer import SigningIdentity
from edgenode.membership import CLIENT, NODE, Member, Membership, sign_invitation
from edgenode.wire import membership_pb2

CLASSES = ("fire", "smoke", "fog", "clear")
CLIENTS = ("client-0", "client-1")


@cache
def private_key(name):
    return Ed25519PrivateKey.from_private_bytes(sha256(name.encode()).digest())


@cache
def tls_key(name):
    return ec.derive_private_key(int.from_bytes(sha256(name.encode()).digest()[:16], "big"), ec.SECP256R1())


@cache
def member(name):
    """A node, unless its name says that it is a client."""
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), datetime(2000, 1, 1)
    builder = x509.CertificateBuilder(subject, subject, tls_key(name).public_key(), 1, day, day)
    # An Ed25519 signature is the same every time, so the lists' digests are too.
    certificate = builder.sign(private_key(name), None).public_bytes(Encoding.PEM)
    if name.startswith("client"):
        return Member(name, CLIENT, certificate)
    return Member(name, NODE, certificate, private_key(name).public_key().public_bytes_raw())


def names(size):
    return [f"node-{index}" for index in range(size)]


@cache
def founding(size, classes=CLASSES, cluster_id=b"test"):
    members = [member(name) for name in [*names(size), *CLIENTS]]
    return Membership.found(private_key("admin"), cluster_id, "test", members, classes)


@cache
def amended(membership, add=None, remove=None, classes=None):
    members = [each for each in membership.members if each.name != remove] + ([member(add)] if add else [])
    return membership.amend(private_key("admin"), members=members, classes=classes)


@cache
def invited(membership, name):
    """The list on which that node is a joiner."""
    key = private_key(f"invitation of {name}")
    invitation = membership_pb2.Invitation(
        cluster_id=membership.cluster_id, name=name, role=NODE, key=key.public_key().public_bytes_raw()
    )
    return membership.admit(sign_invitation(private_key("admin"), invitation), key, member(name))


@cache
def promoted(membership, name):
    return membership.promote(name, private_key(name))


def resigned(membership, signer, change, padding=b""):
    """The list, altered by `change` and signed with another key."""
    envelope = membership_pb2.SignedConfiguration.FromString(membership.signed)
    body = membership_pb2.Configuration.FromString(envelope.body)
    change(body)
    envelope.body = body.SerializeToString() + padding
    envelope.signature = private_key(signer).sign(b"edgenode/v1/configuration\0" + envelope.body)
    return envelope.SerializeToString()


@cache
def identity(name, real=True):
    """Unless `real`, it signs with a keyed hash: far cheaper, and no simulated liar uses another's key."""
    key = member(name).signing_key
    return SigningIdentity(
        name, key, private_key(name).sign if real else lambda content: _keyed_hash(key, content)
    )


def authorization(membership, requester, origin, keys, asked_at=0, real=True):
    unsigned = Authorization(asked_at, b"".join(keys))
    content = unsigned.content(membership, origin)
    if real:
        return unsigned._replace(signature=tls_key(requester).sign(content, ec.ECDSA(hashes.SHA256())))
    return unsigned._replace(signature=_keyed_hash(member(requester).certificate, content))


def verify_keyed_hash(key, signature, content):
    return signature == _keyed_hash(key, content)


def _keyed_hash(key, content):
    return blake2b(key + content).digest()
