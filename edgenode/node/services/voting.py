"""Connects a node's voter to its peers, its model and its callers."""

import time
from collections.abc import Sequence
from typing import Any

from edgenode import limits
from edgenode.cluster import rpc
from edgenode.cluster.peer_link import PeerLink
from edgenode.cluster.server import Context, Handler
from edgenode.consensus import DEFAULT_RULE, follow_epoch
from edgenode.errors import EdgenodeError, UnavailableError, UsageError
from edgenode.membership import NODE, Member
from edgenode.node.state import Node
from edgenode.voting import DecisionRecord, Voter, VoteRequest
from edgenode.voting.scoring import Scores
from edgenode.wire import admin_pb2, peer_pb2
from edgenode.wire import node_pb2 as wire

# The voter gives up this much early, so that its reason reaches the caller before the caller's own deadline.
_RESERVE_SHARE, _RESERVE_MAX_S = 0.05, 0.1
_HISTORY_PAGE = 1000


class VotingService:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._voter = Voter(
            node.folder.path,
            node.cluster.epochs[0],
            node.name,
            node.folder.signing_key(NODE),
            send=node.peers.tell,
            score=self._score,
            on_epoch=node.enter_epoch,
        )
        node.link_watchers.append(self._on_link)

    def handlers(self) -> dict[rpc.Rpc, Handler]:
        return {
            rpc.AGREE: self._agree,
            rpc.HISTORY: self._history,
            rpc.EPOCHS: self._epochs,
            rpc.CHANGE_MEMBERSHIP: self.change_membership,
        }

    async def start(self) -> None:
        await self._voter.start()
        # A crash can leave cluster.json behind the ledger.
        for proof in await self._voter.epoch_proofs(self._node.membership.epoch):
            self._node.enter_epoch(follow_epoch(self._node.membership, proof))

    async def close(self) -> None:
        await self._voter.close()

    async def decide(
        self, query: wire.Query, images: Sequence[bytes], deadline: float
    ) -> list[bytes | EdgenodeError]:
        digests = query.original_digests[:] or [b""] * len(images)
        if not len(images) == len(query.request_ids) == len(digests):
            raise UsageError("A consensus query has one request id for each image.")
        rule = query.options.rule or DEFAULT_RULE
        requests = [
            VoteRequest(*fields, rule) for fields in zip(query.request_ids, images, digests, strict=True)
        ]
        remaining_s = deadline - time.monotonic()
        return await self._voter.decide(
            requests, remaining_s - min(_RESERVE_MAX_S, _RESERVE_SHARE * remaining_s)
        )

    async def epoch_proofs(self, after_epoch: int) -> list[bytes]:
        return await self._voter.epoch_proofs(min(after_epoch, 2**62))

    def describe(self) -> wire.VoterDescription:
        status = self._voter.status()
        return wire.VoterDescription(
            height=status.height,
            head=bytes.fromhex(status.head),
            leader=status.leader,
            voting=status.voting,
            reason=status.reason,
            standing=status.standings[DEFAULT_RULE],
            rewards=status.standings["qoi"],
            rejected=status.rejections,
            evidence=[wire.DoubleSigning(**each) for each in status.evidence],  # type: ignore[arg-type]
        )

    def _on_link(self, link: PeerLink) -> None:
        self._voter.set_reachable(link.name, link.up)

    async def _score(self, images: Sequence[bytes]) -> tuple[bytes, Scores]:
        node = self._node
        await node.epoch_entered()
        served = node.require_model()
        if served.class_names != self._voter.membership.classes:
            raise UnavailableError("The node's model is for another epoch's classes.")
        scores = await node.batcher.submit(
            self, served, images, False, time.monotonic() + limits.TIMEOUT_MAX_S
        )
        rows: list[Any] = list(scores.probabilities)
        for place, error in scores.unreadable.items():
            rows[place] = error
        return served.model.digest, rows

    async def _agree(self, _: Any, context: Context, caller: Member) -> peer_pb2.AgreeEnd:
        while isinstance(envelopes := await context.read(), peer_pb2.Envelopes):
            self._voter.receive(caller.name, envelopes.messages[:])
        return peer_pb2.AgreeEnd()

    async def _history(self, request: wire.HistoryRequest, context: Context, _: Member) -> wire.HistoryPage:
        after = request.after_height
        if request.last_blocks:
            after = max(after, self._voter.status().height - request.last_blocks)
        return wire.HistoryPage(entries=map(_as_message, await self._voter.history(after, _HISTORY_PAGE)))

    async def _epochs(self, request: wire.EpochsRequest, context: Context, _: Member) -> wire.EpochProofs:
        return wire.EpochProofs(proofs=await self.epoch_proofs(request.after_epoch))

    async def change_membership(
        self, request: admin_pb2.MembershipChange, context: Context, _: Member
    ) -> admin_pb2.Done:
        await self._voter.change(request.signed, min(request.timeout_ms / 1000, limits.TIMEOUT_MAX_S))
        await self._node.epoch_entered()
        return admin_pb2.Done()


def _as_message(entry: DecisionRecord) -> wire.HistoryEntry:
    decision = entry.decision
    return wire.HistoryEntry(
        height=decision.height,
        request_id=decision.request_id,
        label=decision.label,
        confidence=decision.confidence,
        rule=decision.rule,
        contested=decision.contested,
        backers=decision.backers,
        votes={node: vote[0] if vote else "" for node, vote in entry.votes.items()},
        image_digest=decision.image_digest,
    )
