"""A node as the origin of a query: it runs its own model, asks its peers as the mode says, and fuses the answers."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from edgenode import options as modes
from edgenode.cluster.peer_link import PeerLink
from edgenode.fusion import cascade
from edgenode.fusion.combine import ENSEMBLE_RULES
from edgenode.fusion.imsp import IMSP_RULES
from edgenode.images import shrink
from edgenode.inference.poll import Poll
from edgenode.node.state import Node
from edgenode.serving.served_model import Scores, ServedModel
from edgenode.wire import node_pb2 as wire

# Peers are given up on this much before the deadline, so that the answer still reaches the caller in time.
_RESERVE_SHARE = 0.25
_RESERVE_MAX_S = 0.5


@dataclass(slots=True)
class Outcome:
    """Image i was answered by the first `node_counts[i]` of `nodes`; `missing` works likewise."""

    scores: Scores
    nodes: list[str]
    node_counts: Sequence[int]
    missing: list[str]
    missing_counts: Sequence[int]
    stages: Sequence[int]
    stage_ends: Sequence[int] = ()

    @classmethod
    def in_one_stage(cls, scores: Scores, nodes: list[str], missing: list[str]) -> "Outcome":
        count = len(scores.probabilities)
        return cls(scores, nodes, [len(nodes)] * count, missing, [len(missing)] * count, [1] * count)


@dataclass(slots=True)
class Work:
    caller: Hashable
    served: ServedModel
    images: Sequence[bytes]
    options: wire.Options
    deadline: float
    # By the caller, as advised.
    is_reduced: bool


class Origin:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._turns = itertools.count()

    async def answer(self, work: Work) -> Outcome:
        mode = work.options.mode
        if mode == modes.LOCAL:
            return Outcome.in_one_stage(await self._own(work), [self._node.name], [])
        remaining_s = work.deadline - time.monotonic()
        peers_deadline = work.deadline - min(_RESERVE_MAX_S, _RESERVE_SHARE * remaining_s)
        # For callers without the SDK, which would have done this already.
        if not work.is_reduced and max(map(len, work.images)) > shrink.UNSHRUNK_MAX_BYTES:
            work.images = await asyncio.to_thread(shrink.shrink_readable, work.images, self._node.spec)
        if mode == modes.CASCADE:
            return await self._cascade(work, peers_deadline)
        return await self._everyone(work, peers_deadline)

    async def _everyone(self, work: Work, peers_deadline: float) -> Outcome:
        node, line = self._node, deque(self._node.peers.links.values())
        images = await _packed(work.images) if work.is_reduced and line else work.images
        poll = self._poll(work, images, line, len(line), peers_deadline)
        # The asks leave first, since a brief job holds the loop until it is done.
        await asyncio.sleep(0)
        own = await self._own(work)
        from_peers, missing = await poll.result(own.unreadable)
        nodes, answers = [node.name, *from_peers], np.array([own.probabilities, *from_peers.values()])
        rule, tuning = work.options.rule, node.tuning
        if work.options.mode == modes.IMSP:
            fused = IMSP_RULES[rule or "mean"](answers)
        elif rule or tuning is None or work.served is not node.served:
            fused = ENSEMBLE_RULES[rule or "mean"](answers)
        else:
            fused = tuning.fuse(nodes, answers)
            if not own.unreadable:
                tuning.observe(nodes, answers)
        return Outcome.in_one_stage(Scores(fused, own.unreadable), nodes, missing)

    async def _cascade(self, work: Work, peers_deadline: float) -> Outcome:
        policy = self._policy(work)
        own = await self._own(work)
        run = cascade.CascadeRun(policy, self._node.name, own.probabilities, skipped=own.unreadable)
        missing: list[str] = []
        stage_ends = [1]
        missing_counts = np.zeros(len(work.images), np.intp)
        line = self._line(policy) if run.wanted() else deque()
        unsure = {place: work.images[place] for place in run.active.tolist()} if line else {}
        if work.is_reduced and unsure:
            unsure = dict(zip(unsure, await _packed(list(unsure.values())), strict=True))
        while line and (wanted := run.wanted()) and time.monotonic() < peers_deadline:
            images = [unsure[place] for place in run.active.tolist()]
            answers, lost = await self._poll(work, images, line, wanted, peers_deadline).result()
            missing += lost
            missing_counts[run.active] = len(missing)
            if answers:
                run.absorb(answers)
                stage_ends.append(len(run.nodes))
        return Outcome(
            Scores(run.fused, own.unreadable),
            run.nodes,
            run.node_counts.tolist(),
            missing,
            missing_counts.tolist(),
            run.stage_counts.tolist(),
            stage_ends,
        )

    def _policy(self, work: Work) -> cascade.CascadePolicy:
        options, tuning = work.options, self._node.tuning
        has_parallel, has_threshold = options.HasField("parallel"), options.HasField("threshold")
        if tuning and tuning.cascade and not (has_parallel or has_threshold):
            return tuning.cascade
        return cascade.ParallelCascade(
            options.parallel if has_parallel else cascade.DEFAULT_PARALLEL,
            options.threshold if has_threshold else cascade.DEFAULT_THRESHOLD,
        )

    def _line(self, policy: cascade.CascadePolicy) -> deque[PeerLink]:
        links = self._node.peers.links
        order = policy.order({name: link.profile.macs for name, link in links.items()}, next(self._turns))
        return deque(links[name] for name in order)

    def _own(self, work: Work) -> asyncio.Future[Scores]:
        return self._node.batcher.submit(
            work.caller, work.served, work.images, work.options.tta, work.deadline
        )

    def _poll(
        self, work: Work, images: Sequence[bytes], line: deque[PeerLink], wanted: int, deadline: float
    ) -> Poll:
        return Poll(
            next(self._node.peers.ask_ids), work.served, images, work.options.tta, line, wanted, deadline
        )


async def _packed(reduced: Sequence[bytes]) -> Sequence[bytes]:
    if any(map(shrink.is_unpacked, reduced)):
        return await asyncio.to_thread(shrink.shrink_readable, reduced, None)
    return reduced
