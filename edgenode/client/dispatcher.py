"""What the sync and the async client share: turning an image into a request, and sending it down a connection."""

import os
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from edgenode.client import certified, preparing, replies
from edgenode.client.backlog import Backlog
from edgenode.client.connection import Connection
from edgenode.client.request import Options, Photo, Request
from edgenode.client.result import Result
from edgenode.client.search import find_node
from edgenode.client.session import Session, check_not_forked
from edgenode.errors import DeadlineError, EdgenodeError, ImageError, UsageError
from edgenode.options import CONSENSUS, check_request_id
from edgenode.wire import node_pb2 as wire

SHRINK_THREADS = min(8, os.cpu_count() or 1)


class Dispatcher:
    def __init__(
        self, directory: str | os.PathLike[str] | None, notify: Callable[[Sequence[Request]], None]
    ) -> None:
        """`notify` is called, in any thread, with requests whose `result` has just been set."""
        self.session = Session(directory)
        self._notify = notify
        self._connections: dict[str | None, Connection] = {}
        self._backlog = Backlog()
        self._lock = threading.Lock()
        self._closed = False
        self._shrinkers = ThreadPoolExecutor(SHRINK_THREADS, "edgenode-shrink")

    def start(
        self,
        source: preparing.ImageSource,
        options: Options,
        waiter: object,
        request_id: str | None,
        is_paced: bool,
    ) -> Request:
        """Raises for wrong usage only. Any other failure becomes the request's result."""
        check_not_forked()
        connection = self._connections.get(options.node) or self._open_connection(options.node)
        request = Request(options, waiter)
        if request_id is not None:
            if options.mode != CONSENSUS:
                raise UsageError(f"A request id belongs to the consensus mode, not to {options.mode}.")
            check_request_id(request_id)
        if options.mode == CONSENSUS:
            request.request_id = request_id or secrets.token_hex(12)
        try:
            self._backlog.admit(request, is_paced)
            preparing.take(source, request, self.session.spec)
            if request.photo is None:
                connection.submit(request)
            else:
                self._shrinkers.submit(self._shrink_and_send, connection, request, request.photo)
        except EdgenodeError as error:
            self._finish([request], [request.failure(error)])
        except BaseException:
            self._backlog.release([request], answers=0)
            raise
        return request

    def close(self) -> None:
        with self._lock:
            self._closed = True
            connections, self._connections = self._connections, {}
        self._shrinkers.shutdown(wait=False)
        for connection in connections.values():
            connection.close()
        self.session.close()

    def _open_connection(self, node: str | None) -> Connection:
        if node is not None and node not in self.session.membership.by_name:
            find_node(self.session, node)
        with self._lock:
            if self._closed:
                raise UsageError("The client is closed.")
            if node not in self._connections:
                self._connections[node] = Connection(self.session, node, self._read_reply, self._finish)
            return self._connections[node]

    def _shrink_and_send(self, connection: Connection, request: Request, photo: Photo) -> None:
        try:
            session = self.session
            if time.monotonic() >= request.deadline:
                raise DeadlineError(
                    "The photo's turn to be shrunk came too late: use classify_many for many."
                )
            if not session.spec.short_side:
                find_node(session, request.options.node, deadline=request.deadline)
            preparing.shrink_photo(request, photo, session.spec, session.is_on_this_device(connection.origin))
            connection.submit(request)
        except EdgenodeError as error:
            self._finish([request], [request.failure(error)])
        except Exception as error:  # Whatever it was, the caller must not wait for ever.
            self._finish([request], [request.failure(ImageError(f"The image cannot be prepared: {error!r}"))])

    def _shrink_again(self, requests: Sequence[Request]) -> None:
        connection = self._open_connection(requests[0].options.node)
        for request in requests:
            assert request.photo is not None
            self._shrinkers.submit(self._shrink_and_send, connection, request, request.photo)

    def _read_reply(self, node: str, reply: wire.Reply, requests: Sequence[Request]) -> list[Result] | None:
        if reply.HasField("hints"):
            self.session.follow(node, reply.hints.epoch)
        if reply.outdated and requests[0].reduced_for:
            self._shrink_again(requests)
            return None
        if requests[0].options.mode == CONSENSUS:
            return certified.read_certified(self.session, reply, requests)
        return replies.read_fused(reply, requests)

    def _finish(self, requests: Sequence[Request], results: Sequence[Result]) -> None:
        for request, result in zip(requests, results, strict=True):
            request.result = result
        if requests:
            self._backlog.release(requests, 0 if results[0].exception else len(results))
            self._notify(requests)
