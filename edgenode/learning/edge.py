"""The edge's side of edge learning (AEL and REL): devices' images, held in memory until they have been trained on."""

import asyncio
from collections.abc import Sequence

from edgenode import limits
from edgenode.cluster.server import Context
from edgenode.errors import DataError
from edgenode.learning import chunks
from edgenode.membership import Member
from edgenode.wire import training_pb2 as wire


class EdgeUploads:
    """Each device's newest upload, with the task that it was for. It is kept for one round at most."""

    def __init__(self) -> None:
        self._held: dict[str, tuple[bytes, memoryview]] = {}
        self._arriving_bytes = 0
        self._expiries: dict[str, asyncio.TimerHandle] = {}

    async def receive(self, _: object, context: Context, caller: Member) -> wire.FileReceipt:
        first = await context.read() or wire.FileChunk()
        self._held.pop(caller.name, None)
        taken = self._arriving_bytes + sum(len(content) for _, content in self._held.values())
        room = min(limits.UPLOAD_MAX_BYTES, limits.UPLOADS_MAX_BYTES - taken)
        self._arriving_bytes += first.size
        try:
            content = await chunks.receive_whole(first, context.read, room)
        finally:
            self._arriving_bytes -= first.size
        self._held[caller.name] = (first.report.task, content)
        # If the round fails, no task ever comes for them.
        keep_s = min(first.report.keep_s, limits.ROUND_DEADLINE_MAX_S) if first.report.keep_s > 0 else 0
        if caller.name in self._expiries:
            self._expiries[caller.name].cancel()
        loop = asyncio.get_running_loop()
        self._expiries[caller.name] = loop.call_later(keep_s, lambda: self._held.pop(caller.name, None))
        return wire.FileReceipt()

    def take(self, task: bytes, devices: Sequence[str]) -> list[memoryview]:
        """What these devices sent for `task`. Nothing is kept."""
        held, self._held = self._held, {}
        found = [held[name][1] for name in devices if name in held and held[name][0] == task]
        if not found:
            raise DataError("The edge holds none of this round's images: it was restarted.")
        return found
