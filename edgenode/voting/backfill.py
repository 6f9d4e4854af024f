"""Fetches the history that a snapshot has skipped, newest first, so that each block vouches for the one before."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from edgenode.consensus import archive
from edgenode.consensus.certificates import Verifier
from edgenode.consensus.committee import Rejected
from edgenode.errors import CertificateError, UnavailableError
from edgenode.limits import BACKFILL_TIMEOUT_MS
from edgenode.voting.ledger import Gap
from edgenode.voting.ledger_writer import LedgerWriter
from edgenode.wire import consensus_pb2 as wire

# A peer that had nothing may yet fill the same gap itself, but that grows less likely with each day.
RETRY_MIN_S, RETRY_MAX_S = 30.0, 86_400.0


@dataclass
class _BackfillPeer:
    """When a peer may next be asked, and the question that it has yet to answer."""

    due_at: float = -math.inf
    pause_s: float = 0.0
    asked: Gap | None = None
    answer: "asyncio.Future[wire.BackfillBlocks] | None" = None


class Backfill:
    """Fills the gaps in a node's history, as far as its peers still hold them. Voting never waits for it.

    One question is open at a time. Links lose nothing while they are up, so the timeout is long: it is only for a peer
    that never answers, and an answer that comes even later is still used.
    """

    def __init__(
        self,
        writer: Callable[[], LedgerWriter],
        send: Callable[[Sequence[str], bytes], None],
        reachable: Collection[str],
        verifier: Verifier,
    ) -> None:
        self._writer, self._send, self._reachable, self._verifier = writer, send, reachable, verifier
        self._woken = asyncio.Event()
        self._peers: defaultdict[str, _BackfillPeer] = defaultdict(_BackfillPeer)
        self._newest_gap = 0

    def wake(self) -> None:
        """Call when there may be a new gap, or a new peer to ask."""
        self._woken.set()

    def on_reply(self, peer: str, reply: wire.BackfillBlocks) -> None:
        state = self._peers.get(peer)
        if state and state.answer and not state.answer.done():
            state.answer.set_result(reply)
            state.due_at = -math.inf
            self.wake()

    def on_lost(self, peer: str) -> None:
        """Its link is down, so the next peer need not wait for its answer. It is asked afresh when it returns."""
        self.on_reply(peer, wire.BackfillBlocks())
        self._peers.pop(peer, None)

    async def run(self) -> None:
        while True:
            self._woken.clear()
            pause_s = None
            with suppress(UnavailableError):
                pause_s = await self._ask_those_due()
            retry = None if pause_s is None else asyncio.get_running_loop().call_later(pause_s, self.wake)
            await self._woken.wait()
            if retry:
                retry.cancel()

    async def _ask_those_due(self) -> float | None:
        """How long it is until the next peer is due. None if there is no gap, or nobody to ask."""
        if not (gaps := await self._gaps()):
            return None
        if gaps[0].height > self._newest_gap:
            self._newest_gap = gaps[0].height
            for state in self._peers.values():
                state.due_at, state.pause_s = -math.inf, 0.0
        for peer in list(self._reachable):
            if peer in self._reachable and (state := self._peers[peer]).due_at <= time.monotonic():
                while await self._fill_some(peer, state):
                    state.pause_s = 0.0
                state.pause_s = min(RETRY_MAX_S, max(RETRY_MIN_S, 4 * state.pause_s))
                state.due_at = time.monotonic() + state.pause_s
        now = time.monotonic()
        return min((max(0.0, self._peers[peer].due_at - now) for peer in self._reachable), default=None)

    async def _gaps(self) -> list[Gap]:
        """Newest first."""
        return await self._writer().read(lambda ledger: ledger.gaps[::-1])

    async def _fill_some(self, peer: str, state: _BackfillPeer) -> bool:
        for gap in sorted(await self._gaps(), key=lambda each: each != state.asked):
            reply = await self._ask(peer, state, gap) if self._peers.get(peer) is state else None
            if reply is None:
                return False
            try:
                filled = await asyncio.to_thread(archive.check_backfill, reply, *gap, self._verifier)
            except (Rejected, CertificateError):
                return False
            if filled.stored:
                self._writer().add(filled)
                return True
        return False

    async def _ask(self, peer: str, state: _BackfillPeer, gap: Gap) -> wire.BackfillBlocks | None:
        answer = state.answer
        if not (answer and answer.done() and state.asked == gap):
            answer = state.answer = asyncio.get_running_loop().create_future()
            state.asked, query = gap, wire.BackfillQuery(height=gap.height)
            self._send([peer], wire.ConsensusMessage(backfill=query).SerializeToString())
            await asyncio.wait([answer], timeout=BACKFILL_TIMEOUT_MS / 1000)
        if not answer.done():
            return None
        state.asked = state.answer = None
        return answer.result()
