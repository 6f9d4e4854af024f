"""The device's side of joining. Its keys are made here, and wait in a draft folder until the cluster has taken them."""

import contextlib
import hashlib
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgenode import builtin, limits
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
from edgenode.serving.model_store import IncomingModel, ModelStore
from edgenode.settings import node
from edgenode.voting.ledger import create_ledger
from edgenode.wire import admin_pb2
from edgenode.wire import joining_pb2 as wire

# On a slow link the list crosses an uplink twice for each voter, and a leader may have to be replaced.
_DECISION_TIMEOUT_S = 45.0
# Another device's join or promotion may come first, and then the change is signed again on top of that.
_ATTEMPTS = 2 * limits.NODES_MAX
_NO_NODE_REMEDY = "Check that a node runs, give its address with --via HOST, or wait for one with --wait."
_NO_DECISION_REMEDY = "Check that enough voters run, and run the same command again."


@dataclass(frozen=True)
class JoinResult:
    """What a device has become by joining. `edgenode join --json` prints these fields."""

    name: str
    role: str
    cluster: str
    epoch: int
    directory: str
    listen: str | None
    model: str | None
    # Whether another node runs the same model, in which case this one adds safety but no accuracy.
    duplicate: bool
    founded: bool
    accepts_cameras: bool


class DeviceJoin:
    """One use of an invitation. Nothing but the draft is written until the cluster has listed this device."""

    def __init__(
        self, text: str, directory: Path | None, via: Sequence[str] = (), accept_cameras: bool = False
    ) -> None:
        self._accept_cameras = accept_cameras
        self._token = token = tokens.decode(text)
        self._invitation = invitation = open_invitation(token.invitation, token.admin_key)
        full_id = invitation.cluster_id
        cluster_id, founding = full_id[:CLUSTER_ID_BYTES], full_id[CLUSTER_ID_BYTES:]
        self._name, self._role = invitation.name, invitation.role
        self._as_guest = wire.GuestRequest(invitation=token.invitation)
        self._pin = ClusterPin(cluster_id, token.admin_key, invitation.epoch, founding)
        self._candidates = [*map(addresses.normalized, via), *token.addresses]
        self._is_founder = invitation.HasField("admin")
        self._folder = Folder(directory)
        self._draft = Folder(self._folder.path / f".joining-{invitation.key[:6].hex()}")

    def run(
        self, model: Path | None = None, listen: str | None = None, model_from: str | None = None
    ) -> JoinResult:
        """Safe to run again after an interruption, or after an error that left the outcome unknown."""
        if self._role != NODE and (model or listen or model_from or self._accept_cameras):
            raise UsageError(f"This invitation is for a {self._role}, which has no model, address or camera.")
        if self._accept_cameras and node.read_settings(self._folder).accept_cameras is False:
            raise UsageError(
                "--accept-cameras is given, but the node's settings refuse them: drop one of the two."
            )
        self._check_folder()
        if self._draft.cluster_file.exists() and (cluster := self._confirmed_cluster()):
            return self._commit_draft(cluster)
        if time.time() > self._invitation.expires_at:
            raise InvitationError.expired()
        if self._is_founder:
            self._check_unfounded(model_from)
        contact = None if self._is_founder else self._find_node(model_from)
        listen = self._listen_address(listen) if self._role == NODE else None
        existed, resumed = self._folder.path.exists(), self._draft.cluster_file.exists()
        content = self._choose_model(model, contact, fetch=bool(model_from)) if listen else b""
        try:
            cluster = self._join(contact, content, listen)
        except (DeadlineError, UnavailableError) as error:
            raise type(error)(f"{error} {_NO_DECISION_REMEDY}") from None
        except EdgenodeError:
            # An earlier attempt may yet be decided, and then its keys are a member's.
            if not resumed:
                shutil.rmtree(self._draft.path, ignore_errors=True)
            if not existed:
                with contextlib.suppress(OSError):
                    self._folder.path.rmdir()
            raise
        duplicate = contact is not None and hashlib.sha256(content).digest() in contact.model_digests
        return self._commit_draft(cluster, duplicate)

    def run_when_in_reach(
        self, model: Path | None, listen: str | None, model_from: str | None, on_retry: Callable[[str], None]
    ) -> JoinResult:
        """Like `run`, but tries again until the invitation expires. `on_retry` is told why an attempt failed."""
        pause_s = limits.JOIN_RETRY_MIN_S
        while True:
            try:
                return self.run(model, listen, model_from)
            except (DeadlineError, UnavailableError) as error:
                on_retry(str(error).removesuffix(_NO_NODE_REMEDY).removesuffix(_NO_DECISION_REMEDY).rstrip())
            time.sleep(max(0, min(pause_s, self._invitation.expires_at - time.time())))
            pause_s = min(1.5 * pause_s, limits.JOIN_RETRY_MAX_S)

    def _check_folder(self) -> None:
        folder, role = self._folder, self._role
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
        if known and self._is_founder:
            known.check_unused(self._invitation)

    def _check_unfounded(self, model_from: str | None) -> None:
        """Asks any node in reach, which refuses a founder's invitation that would found a second cluster."""
        if model_from:
            raise UsageError("The first device has no node to fetch a model from: give one with --model.")
        with contextlib.suppress(UnavailableError):
            self._find_node(also=filter(None, [self._token.own_address]))

    def _find_node(self, only: str | None = None, also: Iterable[str] = ()) -> VerifiedNode:
        guest = keys.guest_identity(self._token.guest_certificate, self._token.guest_key)
        try:
            contact = find_cluster(self._pin, [*self._candidates, *also], guest, self._as_guest, only)
        except UnavailableError as error:
            raise UnavailableError(f"{error} {_NO_NODE_REMEDY}") from None
        self._pin = replace(self._pin, founding=contact.cluster.membership.founding)
        return contact

    def _confirmed_cluster(self, *first: str) -> ClusterFile | None:
        """The cluster as a node proves it to the draft's keys, or None if no node accepts them."""
        cluster = self._draft.read_cluster()
        if self._is_founder:
            return cluster
        self._pin = replace(self._pin, founding=cluster.membership.founding)
        try:
            identity = self._draft.identity(self._role)
            candidates = [*first, *cluster.addresses.values(), *self._candidates]
            return find_cluster(self._pin, candidates, identity, wire.GuestRequest()).cluster
        except UnavailableError:
            return None

    def _listen_address(self, asked: str | None) -> str:
        by_default = self._token.own_address
        if not addresses.is_loopback(by_default):
            port = addresses.split(by_default)[1] or addresses.DEFAULT_PORT
            by_default = addresses.normalized(addresses.EVERY_INTERFACE, port)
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
            hashlib.sha256(each).digest(): each for each in map(read_model_file, builtin.model_paths())
        }
        in_use = set(contact.model_digests if contact else ())
        unused = [content for digest, content in built_in.items() if digest not in in_use]
        # A cluster that is being tried out on the built-in models gains more from another of those than from a copy.
        if contact is None or (unused and in_use & built_in.keys() and not fetch):
            # Those that have joined and not yet run have taken the first ones.
            return unused[(contact.model_digests.count(b"") if contact else 0) % len(unused)]
        return self._download_model(contact)

    def _download_model(self, contact: VerifiedNode) -> bytes:
        """What arrives is kept in the draft, so the same command resumes."""
        store = ModelStore(self._draft.path)
        incoming: IncomingModel | None = None

        def keep(chunk: admin_pb2.ModelChunk) -> int:
            nonlocal incoming
            if incoming and not chunk.sha256:
                incoming.add(chunk.content)
            else:
                incoming = store.receive(chunk.sha256, chunk.size)
            return incoming.held

        caller = model_transfer.ResumingCaller(lambda: contact.calling(rpc.DOWNLOAD_MODEL))
        try:
            caller.download(admin_pb2.ModelReceipt(invitation=self._token.invitation), keep)
        except UnavailableError as error:
            raise UnavailableError(
                f"{error} Run the same command again to fetch the rest of the model."
            ) from None
        if incoming is None:
            raise UnavailableError(f"{contact.node.name} sent no model: choose another with --model-from.")
        return incoming.content()

    def _join(self, contact: VerifiedNode | None, content: bytes, listen: str | None) -> ClusterFile:
        name, role, draft = self._name, self._role, self._draft
        card = Model(content).card if listen else None
        if card and contact:
            check_classes(
                card, contact.cluster.membership.classes, "the cluster", contact.cluster.membership.task
            )
        # Keys from an attempt whose outcome is unknown are kept: that change may yet be decided.
        if not draft.cluster_file.exists():
            shutil.rmtree(draft.path, ignore_errors=True)
            keys.create_member(draft, name, role)
        member = keys.read_member(draft, name, role)
        one_time_key = Ed25519PrivateKey.from_private_bytes(self._token.one_time_key)
        if contact:
            cluster = contact.cluster
        else:
            assert card is not None
            signed, admin_key = self._token.invitation, self._pin.admin_key
            first = Membership.found_by_invitation(
                signed, admin_key, one_time_key, member, card.labels, card.task
            )
            cluster = ClusterFile((first,), {})
        if listen:
            store = ModelStore(draft.path)
            store.activate(store.stage(content))
            (draft.path / node.FILE_NAME).unlink(missing_ok=True)
            node.record_setting(draft, "listen", listen)
            if self._token.camera_keys:
                write_atomically(draft.former_keys_file, b"".join(self._token.camera_keys), private=True)
            if not draft.cluster_file.exists():
                create_ledger(draft.path, cluster.epochs[0])
        cluster.write(draft.cluster_file)
        return self._submit_change(contact, member, one_time_key) if contact else cluster

    def _submit_change(self, contact: VerifiedNode, member: Member, key: Ed25519PrivateKey) -> ClusterFile:
        """Has consensus decide the next membership list, which adds `member` and is signed by the one-time key."""
        for _ in range(_ATTEMPTS):
            membership = contact.cluster.membership
            signed = membership.admit(self._token.invitation, key, member).signed
            change = admin_pb2.MembershipChange(signed=signed, timeout_ms=int(1000 * _DECISION_TIMEOUT_S))
            refusal = None
            try:
                with contact.calling(rpc.JOIN) as call:
                    call(change, timeout=2 * _DECISION_TIMEOUT_S)
            except ClusterError as error:
                refusal = error
            # A node is not taken at its word: the new list must come with a quorum's proof.
            if cluster := self._confirmed_cluster(contact.address):
                return cluster
            if refusal is None:
                break
            contact = self._find_node()
            if contact.cluster.membership.epoch == membership.epoch:
                raise refusal
        raise UnavailableError("The cluster has not confirmed that this device is in.")

    def _commit_draft(self, cluster: ClusterFile, duplicate: bool = False) -> JoinResult:
        """Copies the draft into the folder. Each step may be repeated, and the draft is deleted last."""
        folder, draft, membership = self._folder, self._draft, cluster.membership
        pending = PendingCluster.read(folder.cluster_file)
        known = (pending.addresses if pending else {}) | cluster.addresses
        # Behind a port mapping, the nodes' addresses for each other are of no use here.
        known |= identify(membership, [each for each in self._candidates if each not in known.values()])
        listen = model = None
        if self._role == NODE:
            listen, store = node.read_settings(draft).listen or "", ModelStore(draft.path)
            node.record_setting(folder, "listen", listen)
            if self._accept_cameras:
                node.record_setting(folder, "accept_cameras", True)
            known[self._name] = addresses.from_this_machine(listen)
            model = store.load(store.slots.current or "").card.name
        folder.keys.mkdir(mode=0o700, exist_ok=True)
        for file in sorted(draft.path.rglob("*")):
            target = folder.path / file.relative_to(draft.path)
            if file.is_file() and file != draft.cluster_file and not target.exists():
                target.parent.mkdir(exist_ok=True)
                write_atomically(target, file.read_bytes(), private=not file.stat().st_mode & 0o044)
        replace(cluster, addresses=known).write(folder.cluster_file)
        shutil.rmtree(draft.path)
        listed_as = self._name, self._role, membership.cluster_name, membership.epoch
        accepts = self._role == NODE and node.accepts_cameras(folder, node.read_settings(folder))
        return JoinResult(*listed_as, str(folder.path), listen, model, duplicate, self._is_founder, accepts)
