"""Fetches the history that a snapshot has skipped, newest first, so that each block vouches for the one before."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from edgenode.consensus import archive
from edgenode.consensus.certificates import Verifier
from edgenode.consensus.committee import Rejected
from edgenode.errors import CertificateError, UnavailableError
from edgenode.limits import BACKFILL_TIMEOUT_MS
from edgenode.voting.ledger import Gap
from edgenode.voting.ledger_writer import LedgerWriter
from edgenode.wire import consensus_pb2 as wire


class Backfill:
    """Fills the gaps in a node's history, as far as its peers still hold them. Voting never waits for it."""

    def __init__(
        self,
        writer: Callable[[], LedgerWriter],
        send: Callable[[Sequence[str], bytes], None],
        reachable: Collection[str],
        verifier: Verifier,
    ) -> None:
        self._writer, self._send, self._reachable, self._verifier = writer, send, reachable, verifier
        self._woken = asyncio.Event()
        self._asked: dict[str, asyncio.Future[wire.BackfillBlocks]] = {}

    def wake(self) -> None:
        """Call when there may be a new gap, or a new peer to ask."""
        self._woken.set()

    def on_reply(self, peer: str, reply: wire.BackfillBlocks) -> None:
        if answer := self._asked.pop(peer, None):
            answer.set_result(reply)

    def on_lost(self, peer: str) -> None:
        """Its link is down, so the next peer need not wait for its answer."""
        self.on_reply(peer, wire.BackfillBlocks())

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            has_gaps = False
            with suppress(UnavailableError):
                for peer in list(self._reachable):
                    while await self._fill_some(peer):
                        pass
                has_gaps = await self._writer().read(lambda ledger: bool(ledger.gaps))
            # An answer may have been lost, or a peer may since have filled the same gap.
            retry = loop.call_later(BACKFILL_TIMEOUT_MS / 1000, self.wake) if has_gaps else None
            await self._woken.wait()
            if retry:
                retry.cancel()
            self._woken.clear()

    async def _fill_some(self, peer: str) -> bool:
        for gap in await self._writer().read(lambda ledger: ledger.gaps[::-1]):
            reply = await self._ask(peer, gap) if peer in self._reachable else None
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

    async def _ask(self, peer: str, gap: Gap) -> wire.BackfillBlocks | None:
        answer = self._asked[peer] = asyncio.get_running_loop().create_future()
        self._send(
            [peer], wire.ConsensusMessage(backfill=wire.BackfillQuery(height=gap.height)).SerializeToString()
        )
        await asyncio.wait([answer], timeout=BACKFILL_TIMEOUT_MS / 1000)
        self._asked.pop(peer, None)
        return answer.result() if answer.done() else None
