"""Learners take turns to move a chunk, so that the coordinator's buffers do not grow with their number."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

_AT_ONCE = 4
# A slow link goes on beside the others after this long, so that it cannot hold them up.
_TURN_MAX_S = 0.1


class TransferLimiter:
    def __init__(self) -> None:
        self._free = asyncio.Semaphore(_AT_ONCE)

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        await self._free.acquire()
        with contextlib.ExitStack() as turn:
            turn.callback(self._free.release)
            turn.callback(asyncio.get_running_loop().call_later(_TURN_MAX_S, turn.close).cancel)
            yield
