"""Reads of the ledger on others' behalf."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from edgenode.consensus import archive
from edgenode.consensus.certificates import Verifier
from edgenode.consensus.effects import ArchiveQuery
from edgenode.consensus.requests import key_of
from edgenode.errors import CertificateError, UnavailableError
from edgenode.limits import HISTORY_PAGE_MAX_DECISIONS, PEER_QUERIES_MAX
from edgenode.voting.calls import PendingCalls
from edgenode.voting.ledger import Ledger
from edgenode.wire import consensus_pb2 as wire
from edgenode.wire.node_pb2 import MissingHeights

T = TypeVar("T")

_RECALL_PAUSE_MIN_MS, _RECALL_PAUSE_MAX_MS = 2000, 16_000


class LedgerReader(Protocol):
    """Runs a function on the ledger's thread."""

    def __call__(self, reader: Callable[[Ledger], T], /) -> Awaitable[T]: ...


@dataclass(frozen=True)
class StoredDecision(archive.DecisionRecord):
    """A decision with this node's Unix time of storing it, which nobody signs and no two nodes share."""

    stored_s: int | None = field(compare=False)


class StoredPage(NamedTuple):
    """Whole blocks of a node's history, and the gaps before the last. An empty page has the gaps that are left."""

    entries: list[archive.DecisionRecord]
    gaps: list[MissingHeights]


class Lookups:
    """Finds things in stored blocks: for peers that are behind, for retries of decided requests, and for `history`."""

    def __init__(
        self,
        read: LedgerReader,
        send: Callable[[Sequence[str], bytes], None],
        calls: PendingCalls,
        verifier: Verifier,
    ) -> None:
        self._read, self._send, self._calls, self._verifier = read, send, calls, verifier
        self._queries: Counter[str] = Counter()
        # The keys that peers have been asked about, and the heights at which they were decided.
        self._recalling: dict[bytes, int] = {}

    def admit(self, peer: str, query: ArchiveQuery) -> bool:
        """Call before `answer`. False if the peer has too many open."""
        if self._queries[peer] + _cost(query) > PEER_QUERIES_MAX:
            return False
        self._queries[peer] += _cost(query)
        return True

    async def answer(self, peer: str, query: ArchiveQuery) -> None:
        try:
            with suppress(UnavailableError):
                for message in await self._read(partial(archive.answer, query=query)):
                    self._send([peer], message)
        finally:
            self._queries[peer] -= _cost(query)

    async def recall(self, key: bytes, height: int, peers: Collection[str]) -> None:
        """Find the first decision: in this node's history, or else in a peer's."""
        with suppress(UnavailableError):
            if certificate := await self._read(partial(archive.recall, height=height, key=key)):
                self._calls.settle(key, certificate)
        query = wire.ConsensusMessage(recall=wire.DecisionQuery(height=height, key=key)).SerializeToString()
        # A slow link may still be carrying the answers to the last question.
        pause_ms = _RECALL_PAUSE_MIN_MS
        while key in self._calls.waiting:
            self._recalling[key] = height
            self._send(list(peers), query)
            await asyncio.sleep(pause_ms / 1000)
            pause_ms = min(2 * pause_ms, _RECALL_PAUSE_MAX_MS)
        self._recalling.pop(key, None)

    def on_recalled(self, recalled: wire.RecalledDecision) -> bool:
        """False if it is not the decision that was asked for, or could have been forged with an old epoch's keys."""
        height = self._recalling.get(recalled.key)
        if height is None:
            return True
        try:
            found = self._verifier.verify(recalled.certificate)
        except CertificateError:
            return False
        is_wanted = (key_of(found.subject.encode()), found.height) == (recalled.key, height)
        if is_sound := is_wanted and self._verifier.is_vouched(found):
            self._calls.settle(recalled.key, recalled.certificate)
        return is_sound

    async def history(self, after: int, limit: int) -> StoredPage:
        # By the time this read returns, the verifier knows the epoch of every block up to `top`.
        top = await self._read(lambda ledger: ledger.height)

        def read(ledger: Ledger) -> StoredPage:
            entries: list[archive.DecisionRecord] = []
            gaps: list[MissingHeights] = []
            height = max(0, min(after, top))
            while len(entries) < min(limit, HISTORY_PAGE_MAX_DECISIONS):
                row = ledger.block_after(height)
                if (last := min(top, row[0] - 1) if row else top) > height:
                    gaps.append(MissingHeights(first=height + 1, last=last, pruned=ledger.is_pruned(last)))
                if row is None or row[0] > top:
                    break
                height, block = row
                stored_s, records = ledger.stored_at(height), archive.history(block, self._verifier)
                entries += [StoredDecision(each.decision, each.votes, stored_s) for each in records]
            # The next page starts at the last entry, and so has the gaps after it.
            end = entries[-1].decision.height if entries else top
            return StoredPage(entries, [gap for gap in gaps if gap.first <= end])

        return await self._read(read)


def _cost(query: ArchiveQuery) -> int:
    """The answer to a block query can be a whole snapshot, so a peer has one at a time."""
    if isinstance(query, wire.BlockQuery):
        return PEER_QUERIES_MAX // 2 + 1
    return PEER_QUERIES_MAX // 4 if isinstance(query, wire.BackfillQuery) else 1
