"""The admin-signed list of a cluster's members and classes: the only source of trust. Pure."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from google.protobuf.message import DecodeError

from edgenode import limits
from edgenode.errors import ClusterError
from edgenode.wire import membership_pb2 as wire

NODE, CLIENT, COORDINATOR, ADMIN = ROLES = ("node", "client", "coordinator", "admin")

_DOMAIN = b"edgenode/v1/configuration\0"
# Names become folder names, so they hold nothing that a path could misread.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


@dataclass(frozen=True)
class Member:
    name: str
    role: str
    certificate: bytes
    signing_key: bytes = b""


@dataclass(frozen=True)
class Membership:
    """One epoch. Get one from `found`, `first` or `successor`, which check it."""

    cluster_id: bytes
    cluster_name: str
    epoch: int
    admin_key: bytes
    members: tuple[Member, ...]
    classes: tuple[str, ...]
    digest: bytes
    signed: bytes = field(repr=False)

    @cached_property
    def nodes(self) -> tuple[Member, ...]:
        """The members that serve a model and vote, in the order that breaks ties."""
        return tuple(member for member in self.members if member.role == NODE)

    @cached_property
    def by_name(self) -> dict[str, Member]:
        return {member.name: member for member in self.members}

    @classmethod
    def found(
        cls,
        admin: Ed25519PrivateKey,
        cluster_id: bytes,
        cluster_name: str,
        members: Sequence[Member],
        classes: Sequence[str],
    ) -> Membership:
        body = wire.Configuration(cluster_id=cluster_id, cluster_name=cluster_name)
        return cls.first(_sign(admin, body, members, classes))

    @classmethod
    def first(cls, signed: bytes) -> Membership:
        """Epoch 0, which signs itself: trust it only as far as the place that it came from."""
        return _open(signed, None)

    def successor(self, signed: bytes) -> Membership:
        """The epoch that `signed` describes, if the admin signed it to replace exactly this one."""
        return _open(signed, self)

    def amend(
        self,
        admin: Ed25519PrivateKey,
        *,
        members: Sequence[Member] | None = None,
        classes: Sequence[str] | None = None,
    ) -> Membership:
        """The next epoch. It takes effect once consensus has ordered its `signed` bytes."""
        body = wire.Configuration(
            cluster_id=self.cluster_id,
            cluster_name=self.cluster_name,
            epoch=self.epoch + 1,
            previous=self.digest,
        )
        return self.successor(_sign(admin, body, members or self.members, classes or self.classes))


def _sign(
    admin: Ed25519PrivateKey, body: wire.Configuration, members: Sequence[Member], classes: Sequence[str]
) -> bytes:
    body.admin_key = admin.public_key().public_bytes_raw()
    body.members.extend(wire.Member(**asdict(member)) for member in members)
    body.classes.extend(classes)
    content = body.SerializeToString()
    return wire.SignedConfiguration(body=content, signature=admin.sign(_DOMAIN + content)).SerializeToString()


def _open(signed: bytes, previous: Membership | None) -> Membership:
    try:
        envelope = wire.SignedConfiguration.FromString(signed)
        body = wire.Configuration.FromString(envelope.body)
        signer = Ed25519PublicKey.from_public_bytes(previous.admin_key if previous else body.admin_key)
        signer.verify(envelope.signature, _DOMAIN + envelope.body)
    except (DecodeError, InvalidSignature, ValueError):
        raise ClusterError("The membership list is not signed by this cluster's admin key.") from None
    place = (
        (previous.cluster_id, previous.epoch + 1, previous.digest) if previous else (body.cluster_id, 0, b"")
    )
    if (body.cluster_id, body.epoch, body.previous) != place:
        raise ClusterError(f"The membership list for epoch {body.epoch} does not follow the current one.")
    members = tuple(Member(each.name, each.role, each.certificate, each.signing_key) for each in body.members)
    _check_members(members)
    return Membership(
        cluster_id=body.cluster_id,
        cluster_name=body.cluster_name,
        epoch=body.epoch,
        admin_key=body.admin_key,
        members=members,
        classes=tuple(body.classes),
        digest=hashlib.sha256(envelope.body).digest(),
        signed=signed,
    )


def _check_members(members: Sequence[Member]) -> None:
    keys = [member.signing_key for member in members if member.role == NODE]
    if not 1 <= len(keys) <= limits.NODES_MAX or len(members) > limits.MEMBERS_MAX:
        raise ClusterError(
            f"A cluster has 1 to {limits.NODES_MAX} nodes and at most {limits.MEMBERS_MAX} members."
        )
    for member in members:
        if not _NAME.fullmatch(member.name):
            raise ClusterError(
                f"{member.name!r} cannot name a member: use up to 63 letters, digits and . _ -"
            )
        if member.role not in ROLES or (member.role == NODE and len(member.signing_key) != 32):
            raise ClusterError(f"The member {member.name} has an unknown role or a malformed key.")
    for values in (keys, [member.name for member in members], [member.certificate for member in members]):
        if len(set(values)) != len(values):
            raise ClusterError("Two members share a name, a certificate or a key.")
