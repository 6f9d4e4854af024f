"""One open Classify call."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator

import grpc

from edgenode import limits
from edgenode.client.session import Session
from edgenode.cluster import rpc
from edgenode.errors import EdgenodeError, UnavailableError
from edgenode.inference.request import Request, describe_requests
from edgenode.wire import node_pb2 as wire

# Well inside a node's quota for one caller, so that a client's own backlog waits here and is not refused there.
_IN_FLIGHT_MAX_IMAGES = limits.CALLER_QUEUE_MAX_IMAGES // 4
_IN_FLIGHT_MAX_BYTES = limits.CALLER_QUEUE_MAX_BYTES // 4
_MESSAGE_BYTES = limits.MIB


class Stream:
    """Sends whatever is queued to one node as one message, and hands back each reply.

    `queued` and `changed` belong to the connection that opened it. `changed` guards `sent` too.
    """

    def __init__(
        self,
        session: Session,
        node: str,
        queued: deque[Request],
        changed: threading.Condition,
        on_reply: Callable[["Stream", wire.Reply, list[Request]], None],
        on_end: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        self.node, self._clock = node, clock
        self.sent: dict[int, list[Request]] = {}
        # When the node last spoke, or was given work while it had none.
        self.heard_at = self._clock()
        self.error: EdgenodeError | None = None
        self._session = session
        self._queued = queued
        self._changed = changed
        self._on_reply = on_reply
        self._on_end = on_end
        self._ids = itertools.count(1)
        self._images = self._bytes = 0
        self._call = rpc.CLASSIFY.on(session.channel(node))(self._messages())
        threading.Thread(target=self._read, name="edgenode-replies", daemon=True).start()

    def end(self, error: EdgenodeError) -> None:
        with self._changed:
            self.error = self.error or error
            self._changed.notify_all()
        self._call.cancel()
        self._on_end()

    def forget(self, query_id: int) -> list[Request]:
        """Take a query out of flight. The caller holds `changed`."""
        requests = self.sent.pop(query_id, [])
        self._images -= len(requests)
        self._bytes -= sum([len(request.image) for request in requests])
        if self._queued:
            self._changed.notify_all()
        return requests

    def _can_send(self) -> bool:
        return (
            bool(self._queued) and self._images < _IN_FLIGHT_MAX_IMAGES and self._bytes < _IN_FLIGHT_MAX_BYTES
        )

    def _messages(self) -> Iterator[wire.Queries]:
        while True:
            with self._changed:
                while not self.error and not self._can_send():
                    self._changed.wait()
                if self.error:
                    return
                message, now, until = wire.Queries(), self._clock(), self._bytes + _MESSAGE_BYTES
                if not self.sent:
                    self.heard_at = now
                # A message ends with a full query, so that the node starts on it while the next is on its way.
                room = max(1, self._session.hints.query_images)
                while room and self._can_send() and self._bytes < until:
                    room -= self._add_query(message, now, room, until)
            yield message

    def _add_query(self, message: wire.Queries, now: float, most: int, until_bytes: int) -> int:
        first = self._queued[0]
        options = first.options
        requests: list[Request] = []
        # A query has one deadline, the earliest, so only requests with about the same one may share it.
        latest = first.deadline + options.timeout_s / 10
        while self._queued and len(requests) < most and self._bytes < until_bytes:
            request = self._queued[0]
            is_alike = request.options is options and request.reduced_for is first.reduced_for
            if not is_alike or not first.deadline <= request.deadline <= latest:
                break
            requests.append(self._queued.popleft())
            self._bytes += len(request.image)
        self._images += len(requests)
        query_id = next(self._ids)
        self.sent[query_id] = requests
        query = message.queries.add(
            id=query_id,
            options=options.message,
            timeout_ms=max(1, int((first.deadline - now) * 1000)),
            images=[request.image for request in requests],
        )
        describe_requests(query, requests)
        return len(requests)

    def _read(self) -> None:
        ending: EdgenodeError = UnavailableError(f"{self.node} closed the connection.")
        try:
            for message in self._call:
                self.heard_at = self._clock()
                for reply in message.replies:
                    if reply.HasField("hints"):
                        self._session.set_hints(reply.hints)
                    with self._changed:
                        requests = self.forget(reply.id)
                    if requests:
                        self._on_reply(self, reply, requests)
        except grpc.RpcError as error:
            ending = self._session.failure(self.node, error)
        finally:
            self.end(ending)
