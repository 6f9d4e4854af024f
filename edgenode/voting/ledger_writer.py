"""Writing the ledger.

A block costs one flush before the prepare and, unless every voter prepares it, another before the commit. The decided
block joins the next of them, or else is written with no flush: if it is lost, the voters decide it again.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from edgenode.consensus.effects import Decided, RoundState, Write
from edgenode.errors import UnavailableError
from edgenode.limits import LAZY_STORE_MS, UNSTORED_MAX_BYTES
from edgenode.voting.ledger import DAMAGE, Ledger, needs_flush

T = TypeVar("T")


@dataclass
class _Transaction:
    """Writes that go into one SQLite commit, and what waits for it."""

    writes: list[Write] = field(default_factory=list)
    is_urgent: bool = False
    size: int = 0
    then: list[Callable[[], None]] = field(default_factory=list)


class LedgerWriter:
    """Puts writes on disk in order, on a thread of its own, and holds back whatever depends on them."""

    def __init__(self, ledger: Ledger, on_failure: Callable[[str], None]) -> None:
        self._ledger = ledger
        self._on_failure = on_failure
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._next = _Transaction()
        self._writing: deque[_Transaction] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._is_closed = False

    def add(self, write: Write) -> None:
        self._next.writes.append(write)
        self._next.is_urgent |= needs_flush(write)
        if isinstance(write, Decided | RoundState):
            self._next.size += len(write.stored if isinstance(write, Decided) else write.accepted)

    def when_stored(self, action: Callable[[], None], size: int = 0) -> None:
        """Run `action` once every urgent write so far is on disk, or never if one fails."""
        for commit in (self._next, *reversed(self._writing)):
            if commit.is_urgent:
                commit.then.append(action)
                self._next.size += size
                return
        action()

    def start_writing(self) -> None:
        """Call after each step. What is added during a write goes into one commit after it."""
        if self._next.size > UNSTORED_MAX_BYTES:
            self._fail("the disk does not keep up")
        elif self._writing:
            return
        elif self._next.is_urgent:
            self._flush()
        elif self._next.writes and self._timer is None:
            self._timer = self._loop.call_later(LAZY_STORE_MS / 1000, self._flush)

    async def read(self, reader: Callable[[Ledger], T]) -> T:
        """`reader` sees every write so far."""
        if self._is_closed:
            raise UnavailableError("This node's ledger is closed.")
        self._flush()
        try:
            return await self._loop.run_in_executor(self._thread, reader, self._ledger)
        except DAMAGE as error:
            raise UnavailableError(f"This node's ledger cannot be read: {error}.") from None

    async def close(self) -> None:
        if not self._is_closed:
            self._flush()
            await self._shut()

    def _shut(self) -> "asyncio.Future[None]":
        self._is_closed = True
        closed = self._loop.run_in_executor(self._thread, self._ledger.close)
        self._thread.shutdown(wait=False)
        return closed

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._next.writes and not self._is_closed:
            commit, self._next = self._next, _Transaction()
            self._writing.append(commit)
            writing = self._loop.run_in_executor(self._thread, self._ledger.write, commit.writes)
            writing.add_done_callback(self._written)

    def _written(self, writing: "asyncio.Future[None]") -> None:
        if error := writing.exception():
            self._fail(str(error))
        elif not self._is_closed:
            commit = self._writing.popleft()
            if not self._next.writes:
                self._next.size = 0
            self.start_writing()
            for action in commit.then:
                if not self._is_closed:
                    action()

    def _fail(self, cause: str) -> None:
        if not self._is_closed:
            self._shut()
            self._on_failure(cause)
