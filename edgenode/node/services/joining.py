"""The Joining service, which a device calls before it is a member."""

import time
from typing import Any

from edgenode.cluster import model_transfer, rpc
from edgenode.cluster.server import Context, Handler
from edgenode.cluster.state import ClusterState
from edgenode.consensus import liars_tolerated
from edgenode.errors import InvitationError
from edgenode.membership import GUEST, NODE, Member, invitation_in, open_invitation
from edgenode.node.services.voting import VotingService
from edgenode.serving.host import ModelHost
from edgenode.wire import admin_pb2, membership_pb2
from edgenode.wire import joining_pb2 as wire


class JoiningService:
    """Lets invited devices in. A guest gets nothing without an invitation that is still good."""

    def __init__(self, cluster: ClusterState, host: ModelHost, voting: VotingService) -> None:
        self._cluster, self._host, self._voting = cluster, host, voting

    def handlers(self) -> dict[rpc.Rpc, Handler]:
        return {rpc.LOOK: self._look, rpc.DOWNLOAD_MODEL: self._download_model, rpc.JOIN: self._join}

    async def _look(
        self, guest_request: wire.GuestRequest, context: Context, caller: Member
    ) -> wire.ClusterView:
        peers = self._cluster.peers
        if caller.role == GUEST:
            self._admitted(guest_request.invitation)
        profiles = [self._host.profile(), *(link.profile for link in peers.links.values())]
        return wire.ClusterView(
            founding=self._cluster.file.epochs[0].signed,
            proofs=await self._voting.epoch_proofs(0),
            addresses=peers.addresses(),
            model_digests=[profile.model_digest for profile in profiles],
        )

    async def _download_model(self, _: Any, context: Context, caller: Member) -> None:
        if self._admitted((await model_transfer.read_next(context)).invitation).role != NODE:
            raise InvitationError("Only a device that is invited as a node may fetch a model.")
        digest = self._host.require_model().model.digest
        with self._host.store.open(digest.hex()) as file:
            await model_transfer.send_from_node(context, file, digest)

    async def _join(self, change: admin_pb2.MembershipChange, context: Context, _: Member) -> admin_pb2.Done:
        self._admitted(invitation_in(change.signed))
        return await self._voting.change_membership(change, context, _)

    def _admitted(self, signed: membership_pb2.SignedInvitation) -> membership_pb2.Invitation:
        membership = self._cluster.membership
        invitation = open_invitation(signed, membership.admin_key)
        membership.check_unused(invitation)
        if any(invitation.name in each.by_name for each in self._cluster.file.epochs[invitation.epoch :]):
            raise InvitationError(
                f"{invitation.name} was removed after this invitation was made: ask the admin for a new one."
            )
        if self._cluster_time() > invitation.expires_at:
            raise InvitationError.expired()
        return invitation

    def _cluster_time(self) -> float:
        """The latest time that no group of liars could have made up, so that one clock in 1970 revives nothing."""
        membership, links = self._cluster.membership, self._cluster.peers.links.values()
        peers = [link.unix_time for link in links if link.up and link.name not in membership.joining]
        claimed = sorted((each for each in peers if each > 0), reverse=True)
        return max([time.time(), *claimed[liars_tolerated(len(membership.voters)) :]])
