"""The device's side of joining. Its keys are made here, and wait in a draft folder until the cluster has taken them."""

import contextlib
import hashlib
import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgenode import builtin
from edgenode.client.bootstrap import ClusterPin, VerifiedNode, find_cluster, identify
from edgenode.cluster import addresses, keys, model_transfer, rpc
from edgenode.cluster.cluster_file import ClusterFile, PendingCluster
from edgenode.cluster.folder import Folder
from edgenode.errors import (
    ClusterError,
    DeadlineError,
    EdgenodeError,
    InvitationError,
    UnavailableError,
    UsageError,
)
from edgenode.files import write_atomically
from edgenode.joining import token as tokens
from edgenode.membership import CLUSTER_ID_BYTES, NODE, Member, Membership, open_invitation
from edgenode.serving.card import check_classes
from edgenode.serving.model import Model, read_model_file
from edgenode.serving.model_store import ModelStore
from edgenode.settings import node
from edgenode.voting import create_ledger
from edgenode.wire import admin_pb2
from edgenode.wire import joining_pb2 as wire

_ORDER_TIMEOUT_S = 20.0
_TRANSFER_TIMEOUT_S = 3600.0
# Another device may get in first, and then the change has to be signed again on top of that one.
_ATTEMPTS = 8


@dataclass(frozen=True)
class Joined:
    name: str
    role: str
    cluster: str
    epoch: int
    directory: str
    listen: str | None = None
    model: str | None = None
    # Whether another node runs the same model, in which case this one adds safety but no accuracy.
    duplicate: bool = False
    founded: bool = False


class Joining:
    def __init__(self, text: str, directory: Path | None, via: Sequence[str] = ()) -> None:
        self._token = token = tokens.decode(text)
        self._invitation = invitation = open_invitation(token.invitation, token.admin_key)
        cluster_id, founding = (
            invitation.cluster_id[:CLUSTER_ID_BYTES],
            invitation.cluster_id[CLUSTER_ID_BYTES:],
        )
        self._pin = ClusterPin(cluster_id, token.admin_key, invitation.epoch, founding)
        self._candidates = [*map(addresses.normalized, via), *token.addresses]
        self._founds = invitation.HasField("admin")
        self._folder = Folder(directory)
        self._draft = Folder(self._folder.path / f".joining-{invitation.key[:6].hex()}")

    def run(
        self, model: Path | None = None, listen: str | None = None, model_from: str | None = None
    ) -> Joined:
        """Safe to run again after an interruption, or after an error that left the outcome unknown."""
        if self._invitation.role != NODE and (model or listen or model_from):
            raise UsageError(
                f"This invitation is for a {self._invitation.role}, which has no model and no address."
            )
        self._check_folder()
        if self._draft.cluster_file.exists() and (cluster := self._already_in()):
            return self._move_in(cluster)
        if time.time() > self._invitation.expires_at:
            raise InvitationError.expired()
        if self._founds:
            self._check_unfounded(model_from)
        contact = None if self._founds else self.find_cluster(model_from)
        listen = self._listen_address(listen) if self._invitation.role == NODE else None
        content = self._choose_model(model, contact, fetch=bool(model_from)) if listen else b""
        existed, resumed = self._folder.path.exists(), self._draft.cluster_file.exists()
        try:
            cluster = self._enter(contact, content, listen)
        except (DeadlineError, UnavailableError) as error:
            raise type(error)(
                f"{error} Check that every node runs, and run the same command again."
            ) from None
        except EdgenodeError:
            # An earlier attempt may yet be ordered, and then its keys are a member's.
            if not resumed:
                shutil.rmtree(self._draft.path, ignore_errors=True)
            if not existed:
                with contextlib.suppress(OSError):
                    self._folder.path.rmdir()
            raise
        duplicate = contact is not None and hashlib.sha256(content).digest() in contact.model_digests
        return replace(self._move_in(cluster), duplicate=duplicate)

    def _check_folder(self) -> None:
        folder, role = self._folder, self._invitation.role
        pending = PendingCluster.read(folder.cluster_file)
        known = folder.read_cluster().membership if folder.cluster_file.exists() and not pending else None
        if (pending and pending.cluster_id != self._pin.cluster_id.hex()) or (
            known and self._invitation.cluster_id not in (known.cluster_id, known.full_id)
        ):
            raise InvitationError(
                f"The invitation is for another cluster than the one in {folder.path}: use another --dir."
            )
        if known:
            self._pin = replace(self._pin, founding=known.founding)
        if self._draft.path.exists():
            return
        if folder.key_file(role).exists():
            raise InvitationError(
                f"{folder.path} has joined as a {role} already: use another --dir for a second one."
            )
        if known and self._founds:
            known.check_unused(self._invitation)

    def _check_unfounded(self, model_from: str | None) -> None:
        """Any node of the cluster refuses the founder's invitation, which would otherwise found a twin."""
        if model_from:
            raise UsageError("The first device has no node to fetch a model from: give one with --model.")
        with contextlib.suppress(UnavailableError):
            self.find_cluster(also=filter(None, [self._token.own_address]))

    def find_cluster(self, only: str | None = None, also: Iterable[str] = ()) -> VerifiedNode:
        guest = keys.guest_identity(self._token.guest_certificate, self._token.guest_key)
        try:
            guest_request = wire.GuestRequest(invitation=self._token.invitation)
            contact = find_cluster(self._pin, [*self._candidates, *also], guest, guest_request, only)
        except UnavailableError as error:
            raise UnavailableError(
                f"{error} Check that a node runs, or give its address with --via HOST."
            ) from None
        self._pin = replace(self._pin, founding=contact.cluster.membership.founding)
        return contact

    def _already_in(self) -> ClusterFile | None:
        cluster = self._draft.read_cluster()
        if self._founds:
            return cluster
        self._pin = replace(self._pin, founding=cluster.membership.founding)
        try:
            identity = self._draft.identity(self._invitation.role)
            return find_cluster(
                self._pin, [*cluster.addresses.values(), *self._candidates], identity, wire.GuestRequest()
            ).cluster
        except UnavailableError:
            return None

    def _listen_address(self, asked: str | None) -> str:
        expected = self._token.own_address
        port = addresses.split(expected)[1] if expected else addresses.DEFAULT_PORT
        by_default = (
            expected
            if expected and addresses.is_loopback(expected)
            else f"{addresses.EVERY_INTERFACE}:{port}"
        )
        configured = node.read_settings(self._folder).listen
        listen = addresses.normalized(asked or configured or by_default)
        if configured not in (None, listen):
            raise UsageError(
                f"--listen says {listen}, but the node's settings say {configured}: drop one of them."
            )
        if not addresses.is_free(listen):
            raise ClusterError(
                f"Cannot listen on {listen}: the port is in use, or the address is not this machine's. "
                "Choose another with --listen HOST:PORT."
            )
        return listen

    def _choose_model(self, given: Path | None, contact: VerifiedNode | None, fetch: bool) -> bytes:
        if given:
            return read_model_file(given)
        built_in = {
            hashlib.sha256(content).digest(): content
            for content in map(read_model_file, builtin.model_paths())
        }
        in_use = set(contact.model_digests if contact else ())
        unused = [content for digest, content in built_in.items() if digest not in in_use]
        # A cluster that is being tried out on the built-in models gains more from another of those than from a copy.
        if contact is None or (unused and in_use & built_in.keys() and not fetch):
            return unused[0]
        with contact.calling(rpc.FETCH_MODEL) as call:
            receiver = model_transfer.Receiver()
            for chunk in call(
                wire.GuestRequest(invitation=self._token.invitation), timeout=_TRANSFER_TIMEOUT_S
            ):
                receiver.add(chunk)
            return receiver.content()

    def _enter(self, contact: VerifiedNode | None, content: bytes, listen: str | None) -> ClusterFile:
        name, role, draft = self._invitation.name, self._invitation.role, self._draft
        card = Model(content).card if listen else None
        if card and contact:
            check_classes(card, contact.cluster.membership.classes, "the cluster")
        # Keys from an attempt whose outcome is unknown are kept: that change may yet be ordered.
        if not draft.cluster_file.exists():
            shutil.rmtree(draft.path, ignore_errors=True)
            keys.create_member(draft, name, role)
        member = keys.read_member(draft, name, role)
        one_time_key = Ed25519PrivateKey.from_private_bytes(self._token.one_time_key)
        if contact:
            cluster = contact.cluster
        else:
            assert card is not None
            signed = self._token.invitation
            cluster = ClusterFile(
                (
                    Membership.found_by_invitation(
                        signed, self._pin.admin_key, one_time_key, member, card.labels
                    ),
                ),
                {},
            )
        if listen:
            store = ModelStore(draft.path)
            store.activate(store.stage(content))
            (draft.path / node.FILE_NAME).unlink(missing_ok=True)
            node.record_listen(draft, listen)
            if not draft.cluster_file.exists():
                create_ledger(draft.path, cluster.epochs[0])
        cluster.write(draft.cluster_file)
        return self._be_ordered(contact, member, one_time_key) if contact else cluster

    def _be_ordered(
        self, contact: VerifiedNode, member: Member, one_time_key: Ed25519PrivateKey
    ) -> ClusterFile:
        for _ in range(_ATTEMPTS):
            membership = contact.cluster.membership
            following = membership.admit(self._token.invitation, one_time_key, member)
            change = admin_pb2.MembershipChange(
                signed=following.signed, timeout_ms=int(1000 * _ORDER_TIMEOUT_S)
            )
            try:
                with contact.calling(rpc.JOIN) as call:
                    call(change, timeout=2 * _ORDER_TIMEOUT_S)
            except ClusterError:
                if cluster := self._already_in():
                    return cluster
                contact = self.find_cluster()
                if contact.cluster.membership.epoch == membership.epoch:
                    raise
            else:
                # A node is not taken at its word: the new list must come with a quorum's proof.
                if cluster := self._already_in():
                    return cluster
                break
        raise UnavailableError("The cluster has not confirmed that this device is in.")

    def _move_in(self, cluster: ClusterFile) -> Joined:
        """Each step may be repeated, and the draft goes last."""
        folder, draft, membership = self._folder, self._draft, cluster.membership
        name, role = self._invitation.name, self._invitation.role
        pending = PendingCluster.read(folder.cluster_file)
        known = (pending.addresses if pending else {}) | cluster.addresses
        # Behind a port mapping, the nodes' addresses for each other are of no use here.
        known |= identify(membership, [each for each in self._candidates if each not in known.values()])
        joined = Joined(
            name, role, membership.cluster_name, membership.epoch, str(folder.path), founded=self._founds
        )
        if role == NODE:
            listen, store = node.read_settings(draft).listen or "", ModelStore(draft.path)
            node.record_listen(folder, listen)
            known[name] = addresses.from_this_machine(listen)
            joined = replace(
                joined, listen=listen, model=Model.load(store.path(store.slots.current or "")).card.name
            )
        folder.keys.mkdir(mode=0o700, exist_ok=True)
        for file in sorted(
            each for each in draft.path.rglob("*") if each.is_file() and each != draft.cluster_file
        ):
            target = folder.path / file.relative_to(draft.path)
            if not target.exists():
                target.parent.mkdir(exist_ok=True)
                write_atomically(target, file.read_bytes(), private=not file.stat().st_mode & 0o044)
        replace(cluster, addresses=known).write(folder.cluster_file)
        shutil.rmtree(draft.path)
        return joined
