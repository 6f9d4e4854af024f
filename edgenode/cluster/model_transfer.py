"""Sending a model file, for a push and for a joiner's fetch alike.

The sender offers a file by its size and digest. The receiver answers that, and each chunk after it, with how much it
holds. Those receipts pace the sender, and the first one lets it resume after a cut.
"""

import asyncio
import hashlib
import io
import queue
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent import futures
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, NamedTuple, TypeVar

import grpc

from edgenode import limits
from edgenode.cluster.pacing import Pacer
from edgenode.errors import DeadlineError, ModelError, UnavailableError
from edgenode.wire.admin_pb2 import ModelChunk, ModelReceipt

T = TypeVar("T")
# Gives the callable of one RPC on a channel that is good now, and turns its failure into an EdgenodeError.
Calling = Callable[[], AbstractContextManager[Any]]

# A node that has never answered is more likely down than cut off.
_FIRST_CONTACT_ATTEMPTS = 3
_PAUSE_MIN_S, _PAUSE_MAX_S = 0.25, 8.0
# Enough for TCP to send a lost packet again three times.
SILENCE_MIN_S, _SILENCE_ROUND_TRIPS = 8.0, 8
_BUSY_RECEIPT_S = 2.0


class _SentChunk(NamedTuple):
    """A chunk that awaits its receipt, and how much was on its way once it had been sent."""

    end: int
    size: int
    sent_at: float
    in_flight: int


class ModelSender:
    """The sending end of one call. It has no more on its way than its pacer allows."""

    def __init__(self, file: BinaryIO, digest: bytes) -> None:
        self.offer = ModelChunk(size=file.seek(0, io.SEEK_END), sha256=digest)
        self.pacer = Pacer()
        # How much the receiver holds. None until it has answered the offer.
        self.acknowledged: int | None = None
        self._file, self._offered_at = file, time.monotonic()
        self._sent: deque[_SentChunk] = deque()

    def on_receipt(self, receipt: ModelReceipt) -> list[ModelChunk]:
        """The chunks that may now be sent."""
        now, pacer = time.monotonic(), self.pacer
        if not receipt.HasField("offset"):
            return []
        if self.acknowledged is None and receipt.offset <= self.offer.size:
            pacer.note_round_trip(now, now - self._offered_at)
            self._file.seek(receipt.offset)
        elif self._sent and receipt.offset == self._sent[0].end:
            sent = self._sent.popleft()
            pacer.note_piece(now, now - sent.sent_at, sent.size, sent.in_flight)
        else:
            raise ModelError("A receipt is for a part of the model that was not sent.")
        self.acknowledged, chunks = receipt.offset, []
        while size := min(pacer.piece_bytes, self.offer.size - self._file.tell()):
            end = self._file.tell() + size
            if end - size - receipt.offset >= pacer.window_bytes:
                break
            chunks.append(ModelChunk(content=self._file.read(size)))
            if len(chunks[-1].content) < size:
                raise ModelError("The model's file was changed while it was being sent.")
            self._sent.append(_SentChunk(end, size, now, end - receipt.offset))
        return chunks


class _Silence(grpc.RpcError):
    """A call that was ended for its silence. It reads as a lost connection, so that its channel is replaced."""

    def code(self) -> grpc.StatusCode:
        return grpc.StatusCode.UNAVAILABLE

    def details(self) -> str:
        return "it went silent"

    def trailing_metadata(self) -> Any:
        return ()


class Retries:
    """Repeats a call to one node through a cut. Set `failures` to 0 whenever the call makes progress."""

    def __init__(self, was_answered: bool = False) -> None:
        self.was_answered, self.failures = was_answered, 0

    def run(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except (UnavailableError, DeadlineError):
                if not self.failures:
                    cut_at = time.monotonic()
                self.failures += 1
                is_down = not self.was_answered and self.failures >= _FIRST_CONTACT_ATTEMPTS
                if is_down or time.monotonic() - cut_at >= limits.MODEL_CUT_MAX_S:
                    raise
            time.sleep(min(_PAUSE_MAX_S, _PAUSE_MIN_S * 2**self.failures))


class ResumingCaller:
    """The calling end of one transfer, which notices a cut and calls again. It blocks."""

    def __init__(self, calling: Calling) -> None:
        self._calling, self._retries, self._round_trip_s = calling, Retries(), 0.0

    def upload(self, content: bytes, new_classes: bool, on_progress: Callable[[int], None]) -> bytes:
        """Returns the model's digest once the node has staged it."""
        digest = hashlib.sha256(content).digest()

        def attempt() -> None:
            sender = ModelSender(io.BytesIO(content), digest)
            sender.offer.new_classes = new_classes

            def answer(receipt: ModelReceipt) -> list[ModelChunk]:
                before, chunks = sender.acknowledged, sender.on_receipt(receipt)
                self._round_trip_s = sender.pacer.round_trip_s
                if before is not None and sender.acknowledged != before:
                    self._retries.failures = 0
                on_progress(sender.acknowledged or 0)
                return chunks

            self._exchange(sender.offer, answer)

        self._retries.run(attempt)
        return digest

    def download(self, request: ModelReceipt, store: Callable[[ModelChunk], int]) -> None:
        """`store` is given each call's offer and then its chunks, and says how much is held."""

        def attempt() -> None:
            answered_at = time.monotonic()

            def answer(chunk: ModelChunk) -> list[ModelReceipt]:
                nonlocal answered_at
                # A receiver sees only the wait for the next chunk, which is a round trip when the window is narrow.
                self._round_trip_s += (time.monotonic() - answered_at - self._round_trip_s) / 4
                receipt = ModelReceipt(offset=store(chunk))
                answered_at = time.monotonic()
                if chunk.content:
                    self._retries.failures = 0
                return [receipt]

            self._exchange(request, answer)

        self._retries.run(attempt)

    def _exchange(self, first: Any, answer: Callable[[Any], Sequence[Any]]) -> None:
        """One call, until the node ends it."""
        outgoing: queue.SimpleQueue[Any] = queue.SimpleQueue()
        outgoing.put(first)
        with self._calling() as start, futures.ThreadPoolExecutor(1, "model-transfer") as reader:
            call = start(iter(outgoing.get, None))
            try:
                while True:
                    # It grows with each failure, in case the link has become slower than what was measured.
                    least_s = SILENCE_MIN_S * (1 + self._retries.failures / 2)
                    reading = reader.submit(next, call, None)
                    if not futures.wait([reading], least_s + _SILENCE_ROUND_TRIPS * self._round_trip_s).done:
                        raise _Silence
                    if (message := reading.result()) is None:
                        return
                    self._retries.was_answered = True
                    for each in answer(message):
                        outgoing.put(each)
            finally:
                call.cancel()
                outgoing.put(None)


async def read_next(context: Any) -> Any:
    """At a node: the caller's next message."""
    try:
        message = await asyncio.wait_for(context.read(), limits.MODEL_CUT_MAX_S)
    except asyncio.TimeoutError:
        raise UnavailableError("The transfer was cut.") from None
    if message is grpc.aio.EOF:
        raise ModelError("The transfer ended before the whole model was sent.")
    return message


async def send_from_node(context: Any, file: BinaryIO, digest: bytes) -> None:
    sender = ModelSender(file, digest)
    await context.write(sender.offer)
    while sender.acknowledged != sender.offer.size:
        for chunk in await asyncio.to_thread(sender.on_receipt, await read_next(context)):
            await context.write(chunk)


async def while_busy(context: Any, work: Awaitable[T]) -> T:
    """At a node: runs `work` to its end even if the caller hangs up, and meanwhile shows that the link is good."""
    task = asyncio.ensure_future(work)
    # Nobody is left to hear of a failure once the caller has gone.
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    while not (await asyncio.wait([task], timeout=_BUSY_RECEIPT_S))[0]:
        await context.write(ModelReceipt())
    return task.result()
