"""Encrypting a camera's settings, so that every node can keep them and only its own can read them.

The admin and a device each work out one key from their own secret and the other's public key. The invitation of a
device that replaces another carries that one's key.
"""

import hmac
from collections.abc import Sequence
from contextlib import suppress

from nacl.exceptions import CryptoError
from nacl.public import Box
from nacl.secret import SecretBox
from nacl.signing import SigningKey, VerifyKey

from edgenode import limits
from edgenode.cluster.folder import Folder
from edgenode.errors import ClusterError
from edgenode.membership import ADMIN, NODE, Member, Membership


def key_for_node(admin: Folder, node: Member) -> bytes:
    return _shared_key(admin, ADMIN, node.signing_key)


def former_keys(admin: Folder, name: str, epochs: Sequence[Membership]) -> list[bytes]:
    """Of the nodes that have had this name. A key that is no point of the curve never had a camera."""
    devices = dict.fromkeys(node for each in epochs for node in each.nodes if node.name == name)
    keys = []
    for device in list(devices)[-limits.FORMER_DEVICES_MAX :]:
        with suppress(ClusterError):
            keys.append(key_for_node(admin, device))
    return keys


def own_key(device: Folder, membership: Membership) -> bytes:
    return _shared_key(device, NODE, membership.admin_key)


def seal(content: bytes, key: bytes) -> bytes:
    """The same content gives the same bytes, so that a device can tell whether its record is up to date."""
    return bytes(SecretBox(key).encrypt(content, hmac.digest(key, content, "sha256")[: SecretBox.NONCE_SIZE]))


def unseal(sealed: bytes, device: Folder, membership: Membership) -> bytes:
    former, size = device.former_keys_file, SecretBox.KEY_SIZE
    keys = own_key(device, membership) + (former.read_bytes() if former.exists() else b"")
    for at in range(0, len(keys), size):
        with suppress(CryptoError):
            return SecretBox(keys[at : at + size]).decrypt(sealed)
    raise ClusterError("Its settings are encrypted for another device: add it again, with --replace.")


def _shared_key(folder: Folder, role: str, other: bytes) -> bytes:
    secret = SigningKey(folder.signing_key(role).private_bytes_raw()).to_curve25519_private_key()
    try:
        return Box(secret, VerifyKey(other).to_curve25519_public_key()).shared_key()
    except CryptoError:
        raise ClusterError("That member's public key is malformed.") from None
