"""The admin's side: making a cluster, and inviting and removing its members."""

import contextlib
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgenode import limits
from edgenode.client.admin import Admin
from edgenode.client.search import find_node
from edgenode.client.session import Session
from edgenode.client.status import ClusterStatus, describe
from edgenode.cluster import addresses, keys
from edgenode.cluster.cluster_file import PendingCluster
from edgenode.cluster.folder import Folder
from edgenode.consensus import quorum_size
from edgenode.errors import ClusterError, DeadlineError, UnavailableError, UsageError
from edgenode.joining import token
from edgenode.membership import (
    ADMIN,
    CLIENT,
    CLUSTER_ID_BYTES,
    COORDINATOR,
    NODE,
    check_name,
    sign_invitation,
)
from edgenode.records.sealing import former_keys
from edgenode.settings.node import read_settings
from edgenode.wire import joining_pb2, membership_pb2

INVITED_ROLES = (NODE, CLIENT, COORDINATOR)


def init(directory: Path | None, name: str) -> Folder:
    """A new cluster's identity and admin keys. The first node to join founds it."""
    folder = Folder(directory)
    check_name(name)
    if folder.cluster_file.exists() or folder.keys.exists():
        raise ClusterError(f"{folder.path} already holds a cluster or its keys: use another --dir.")
    keys.create_member(folder, ADMIN, ADMIN)
    PendingCluster(secrets.token_hex(CLUSTER_ID_BYTES), name).write(folder.cluster_file)
    return folder


def invite(
    directory: Path | None,
    name: str,
    role: str,
    address: str | None,
    valid_hours: float,
    via: Sequence[str] = (),
) -> str:
    """A token that lets one device join as `name`.

    `address` is where a new node will be found, and `via` where the device finds nodes, if not where this folder does.
    """
    folder = Folder(directory)
    check_name(name)
    if role not in INVITED_ROLES:
        raise UsageError(f"There is no role {role!r} to invite: choose from {', '.join(INVITED_ROLES)}.")
    if not 0 < valid_hours <= limits.INVITATION_MAX_HOURS:
        raise UsageError(f"An invitation lasts more than 0 and at most {limits.INVITATION_MAX_HOURS} hours.")
    if address and role != NODE:
        raise UsageError("Only a node has an address.")
    address = address and addresses.normalized(address)
    via = [addresses.normalized(each) for each in via]
    if len(via) > limits.INVITATION_MAX_ADDRESSES:
        raise UsageError(
            f"An invitation holds at most {limits.INVITATION_MAX_ADDRESSES} addresses: "
            "give the rest to `join --via`."
        )
    one_time_key = Ed25519PrivateKey.generate()
    invitation = membership_pb2.Invitation(
        name=name,
        role=role,
        key=one_time_key.public_key().public_bytes_raw(),
        expires_at=int(time.time() + 3600 * valid_hours),
    )
    known = _bind_to_cluster(folder, invitation, {name: address} if address else {})
    admin_key = folder.signing_key(ADMIN)
    guest_certificate, guest_key = keys.issue_guest(folder.identity(ADMIN))
    others = [each for node, each in known.items() if node != name]
    may_replace = role == NODE and invitation.epoch > 0
    return token.encode(
        joining_pb2.Token(
            invitation=sign_invitation(admin_key, invitation),
            admin_key=admin_key.public_key().public_bytes_raw(),
            one_time_key=one_time_key.private_bytes_raw(),
            guest_certificate=guest_certificate,
            guest_key=guest_key,
            addresses=via or _addresses_for_device(folder, others),
            own_address=address,
            camera_keys=former_keys(folder, name, folder.read_cluster().epochs) if may_replace else (),
        )
    )


def is_founder(directory: Path | None, name: str) -> bool:
    """Whether this node is to found a cluster that has not been seen yet."""
    pending = PendingCluster.read(Folder(directory).cluster_file)
    return pending is not None and pending.founder == name


def remove(directory: Path | None, name: str) -> int:
    """Take a member off the list, through consensus, and return the new epoch."""
    with Admin(directory) as admin:
        find_node(admin.session)
        membership = admin.session.membership
        member = membership.by_name.get(name)
        if member is None:
            raise UsageError(f"There is no member {name!r}: the members are {', '.join(membership.by_name)}.")
        if member.role == ADMIN or membership.nodes == (member,):
            raise UsageError(f"A cluster cannot do without {name}, its only {member.role}.")
        if membership.voters == (member,):
            raise UsageError(f"A cluster cannot do without {name}, its only voter: first start another node.")
        if member in membership.voters:
            _check_quorum_remains(describe(admin.session), name)
        admin.change_membership(members=[each for each in admin.session.membership.members if each != member])
        return admin.session.membership.epoch


def _check_quorum_remains(report: ClusterStatus, leaving: str) -> None:
    """A removal that costs the quorum cannot be undone, because undoing it takes one."""
    heard = {name for node in report.nodes for name in node.peers_up}
    staying = [node for node in report.nodes if node.name != leaving and not node.joining]
    absent = [node.name for node in staying if not (node.voting if node.up else node.name in heard)]
    if len(staying) - len(absent) < quorum_size(len(staying)):
        raise UnavailableError(
            f"Too few voters would be left without {leaving}: first bring back or remove {', '.join(absent)}."
        )


def _bind_to_cluster(
    folder: Folder, invitation: membership_pb2.Invitation, expected: dict[str, str]
) -> dict[str, str]:
    """Tie the invitation to the cluster as far as it is known, and give the nodes' addresses."""
    pending = PendingCluster.read(folder.cluster_file)
    # An invitation can be made with no node in reach. Reaching one only brings it up to date.
    if pending is None or pending.founder:
        with (
            contextlib.suppress(UnavailableError, DeadlineError),
            contextlib.closing(Session(folder.path, (ADMIN,))) as session,
        ):
            find_node(session)
        pending = PendingCluster.read(folder.cluster_file)
    if pending is None:
        cluster = folder.read_cluster()
        membership = cluster.membership
        if invitation.name in membership.by_name:
            raise UsageError(
                f"{invitation.name} is a member already: choose another name, or remove it first."
            )
        invitation.cluster_id, invitation.epoch = membership.full_id, membership.epoch
        replace(cluster, addresses=cluster.addresses | expected).write(folder.cluster_file)
        listed = [node.name for node in membership.nodes if node.name in cluster.addresses]
        return {name: cluster.addresses[name] for name in listed}
    if invitation.name == ADMIN:
        raise UsageError(f"{ADMIN} is a member already: choose another name.")
    invitation.cluster_id = bytes.fromhex(pending.cluster_id)
    if invitation.role == NODE and pending.founder in (None, invitation.name):
        pending = replace(pending, founder=invitation.name)
        invitation.cluster_name = pending.name
        invitation.admin.CopyFrom(keys.read_member(folder, ADMIN, ADMIN).to_wire())
    replace(pending, addresses=pending.addresses | expected).write(folder.cluster_file)
    return pending.addresses


def _addresses_for_device(folder: Folder, known: list[str]) -> list[str]:
    """If this machine runs a node for the network, its loopback address is of no use to a new device."""
    listen = read_settings(folder).listen
    if listen and addresses.is_every_interface(listen):
        from edgenode.cluster.discovery import lan_hosts

        known = [*(addresses.join(host, addresses.split(listen)[1]) for host in lan_hosts()), *known]
    return known[: limits.INVITATION_MAX_ADDRESSES]
