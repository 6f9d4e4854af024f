"""Repeatable keys and memberships."""

from functools import cache
from hashlib import blake2b, sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgenode.consensus.signer import SigningIdentity
from edgenode.membership import NODE, Member, Membership

CLASSES = ("fire", "smoke", "fog", "clear")


@cache
def private_key(name):
    return Ed25519PrivateKey.from_private_bytes(sha256(name.encode()).digest())


def member(name):
    return Member(name, NODE, name.encode(), private_key(name).public_key().public_bytes_raw())


def names(size):
    return [f"node-{index}" for index in range(size)]


@cache
def founding(size, classes=CLASSES, cluster_id=b"test"):
    members = [member(name) for name in names(size)]
    return Membership.found(private_key("admin"), cluster_id, "test", members, classes)


@cache
def amended(membership, add=None, remove=None, classes=None):
    members = [each for each in membership.members if each.name != remove] + ([member(add)] if add else [])
    return membership.amend(private_key("admin"), members=members, classes=classes)


@cache
def identity(name, real=True):
    """Unless `real`, it signs with a keyed hash: far cheaper, and no simulated liar uses another's key."""
    key = member(name).signing_key
    return SigningIdentity(
        name, key, private_key(name).sign if real else lambda content: _keyed_hash(key, content)
    )


def verify_keyed_hash(key, signature, content):
    return signature == _keyed_hash(key, content)


def _keyed_hash(key, content):
    return blake2b(content, key=key).digest()
