"""A client's connection to the cluster, and the stream that it keeps open to one node."""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import grpc

from edgenode import limits
from edgenode.client.routes import HEAD_START_S
from edgenode.client.search import NodeSearch
from edgenode.client.session import Session
from edgenode.cluster import rpc
from edgenode.consensus import liars_tolerated
from edgenode.errors import CertificateError, DeadlineError, EdgenodeError, UnavailableError
from edgenode.inference import LanTimeout
from edgenode.inference.request import Request, Result, describe_requests, read_failure
from edgenode.wire import node_pb2 as wire

Finish = Callable[[Sequence[Request], Sequence[Result]], None]
# Gives None if it has taken the requests back, to submit them again.
ReadReply = Callable[[str, wire.Reply, Sequence[Request]], list[Result] | None]

_TICK_S = 0.025
# After this share of the timeout without a word, the origin is asked whether it is alive, and then the others are.
_SILENCE_SHARE = 0.15
_SILENCE_MAX_S = 0.5
# Well inside a node's quota for one caller, so that a client's own backlog waits here and is not refused there.
_IN_FLIGHT_MAX_IMAGES = limits.CALLER_QUEUE_MAX_IMAGES // 4
_IN_FLIGHT_MAX_BYTES = limits.CALLER_QUEUE_MAX_BYTES // 4
_MESSAGE_BYTES = limits.MIB
_BURST_GAP_S = 0.0002


class Connection:
    """A queue of requests, and a thread that keeps a stream open for them to one node.

    It fails over to another node unless one is `pinned`, and fails each request at its deadline.
    """

    def __init__(
        self,
        session: Session,
        pinned: str | None,
        read_reply: ReadReply,
        finish: Finish,
        clock: Callable[[], float] = time.monotonic,
        first: str | None = None,
    ) -> None:
        self._session, self._clock = session, clock
        self._pinned = pinned
        self._read_reply = read_reply
        self._finish = finish
        self.origin = first or session.node_names(pinned)[0]
        # Nodes that have refused or spoiled a request since the last good reply.
        self._avoided: set[str] = set()
        self._queued: deque[Request] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._stream: Stream | None = None
        self._search: NodeSearch | None = None
        self._woken = threading.Event()
        self._used = self._closed = False
        self._thread = threading.Thread(target=self._run, name="edgenode-connection", daemon=True)
        self._thread.start()

    def submit(self, request: Request) -> None:
        with self._changed:
            if self._closed:
                raise EdgenodeError("The client is closed.")
            self._queued.append(request)
            self._changed.notify_all()
            # While it is in use the thread wakes by itself, which is cheaper than waking it for each request.
            if not self._used or self._stream is None:
                self._woken.set()
            self._used = True

    def return_to(self, node: str) -> None:
        """Try this node again, after a failover."""
        self.origin, stream = node, self._stream
        self._avoided = self._avoided - {node}
        if stream and stream.node != node:
            stream.end(UnavailableError(f"The client has gone back to {node}."))

    def close(self) -> None:
        with self._changed:
            self._closed = True
        self._woken.set()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        used_at = self._clock()
        while not self._closed:
            if self._step():
                used_at = self._clock()
            with self._changed:
                self._used = bool(self._queued) or self._clock() - used_at < 1 or self._in_flight()
            self._woken.wait(_TICK_S if self._used else None)
            self._woken.clear()
        closed = EdgenodeError("The client was closed before the answer came.")
        self._drop_stream(closed)
        self._fail_queued(closed)

    def _in_flight(self) -> bool:
        return self._stream is not None and bool(self._stream.sent)

    def _step(self) -> bool:
        """False if there is nothing to wait for."""
        if self._stream and self._stream.node not in self._session.membership.by_name:
            self._stream.end(UnavailableError(f"{self._stream.node} was removed from the cluster."))
        if self._stream and (error := self._stream.error):
            self._drop_stream(error)
        timeout_s = self._expire()
        if timeout_s is None:
            self._search = None
            return False
        silence_s = min(_SILENCE_MAX_S, _SILENCE_SHARE * timeout_s)
        stream = self._stream
        delay_s = stream.delay_s if stream else 0.0
        silent = (
            stream is not None and not self._pinned and self._clock() - stream.heard_at > silence_s + delay_s
        )
        if (
            self._avoided
            and self._search
            and self._search.is_stalled(3 * silence_s + 2 * self._session.delay_s())
        ):
            # An avoided node is better than none: with no quorum it can still answer by itself.
            self._avoided.clear()
            self._search = None
        try:
            if self._search is None and (stream is None or silent):
                self._search = NodeSearch(
                    self._session,
                    self._candidates(),
                    min(HEAD_START_S, silence_s) + delay_s,
                    self._woken.set,
                    self._clock,
                )
            if self._search and (node := self._search.poll()):
                self._search = None
                self._use(node)
        except EdgenodeError as error:
            self._search = None
            if stream:
                stream.heard_at = self._clock()
            elif not self._avoided:
                self._fail_queued(error)
            self._avoided.clear()
        return True

    def _candidates(self) -> list[str]:
        names = self._session.node_names(self._pinned)
        if self._avoided >= set(names):
            self._avoided.clear()
        trusted = [name for name in names if name not in self._avoided]
        return sorted(trusted, key=lambda name: name != self.origin)

    def _use(self, node: str) -> None:
        if self._stream and self._stream.channel is self._session.channel(node):
            self._stream.heard_at = self._clock()
            return
        self._drop_stream(UnavailableError(f"{self.origin} went silent."))
        self.origin = node
        self._stream = Stream(
            self._session, node, self._queued, self._changed, self._on_reply, self._woken.set, self._clock
        )

    def _drop_stream(self, error: EdgenodeError) -> None:
        if stream := self._stream:
            stream.end(error)
            with self._changed:
                self._stream = None
                requests = [request for query_id in list(stream.sent) for request in stream.forget(query_id)]
            # Or it could spend a request's second opinion itself, by hanging up.
            if not self._pinned and any(request.options.mode.is_certified for request in requests):
                self._avoided.add(stream.node)
            self._retry(requests, error)

    def _retry(self, requests: list[Request], error: EdgenodeError) -> None:
        """Sending again is safe in every mode: a consensus request keeps its id."""
        chances = 1 if self._pinned or self._closed else len(self._session.membership.nodes)
        for request in requests:
            request.refusals += 1
        with self._changed:
            self._queued.extendleft(request for request in reversed(requests) if request.refusals < chances)
            self._changed.notify_all()
        self._woken.set()
        self._fail([request for request in requests if request.refusals >= chances], error)

    def _expire(self) -> float | None:
        """Fail what is past its deadline, and give the shortest timeout among the rest."""
        now, stream = self._clock(), self._stream
        with self._changed:
            late = [request for request in self._queued if request.deadline <= now]
            if late:
                waiting = [request for request in self._queued if request.deadline > now]
                self._queued.clear()
                self._queued.extend(waiting)
            live = list(self._queued)
            for query_id, requests in list(stream.sent.items()) if stream else ():
                # The node's own word on a missed deadline says more, so it gets a moment to arrive.
                if stream and requests[0].deadline + _TICK_S <= now:
                    late += stream.forget(query_id)
                else:
                    live.append(requests[0])
            is_withheld = stream is not None and self._may_be_withheld(stream, now)
        self._finish(late, [request.failure(_lateness(request)) for request in late])
        if stream and (is_withheld or any(request.options.mode.is_certified for request in late)):
            self._avoid(stream)
        return min((request.options.timeout_s for request in live), default=None)

    def _may_be_withheld(self, stream: Stream, now: float) -> bool:
        """Whether a consensus query has used half of its time here. It may try as many more origins as may lie."""
        liars = liars_tolerated(len(self._session.membership.voters))
        firsts = ((stream.sent[query_id][0], sent_at) for query_id, sent_at in stream.sent_at.items())
        return any(first.refusals < liars and 2 * now > sent_at + first.deadline for first, sent_at in firsts)

    def _on_reply(self, stream: Stream, reply: wire.Reply, requests: list[Request]) -> None:
        is_doubted = self._is_doubted(stream.node, requests[0])
        try:
            if reply.HasField("failure") or (is_doubted and reply.failures):
                raise read_failure(next(iter(reply.failures.values()), reply.failure))
            results = self._read_reply(stream.node, reply, requests)
        except EdgenodeError as error:
            if (is_doubted or type(error) in (UnavailableError, CertificateError)) and not self._pinned:
                self._avoided.add(stream.node)
                stream.end(UnavailableError(str(error)) if is_doubted else error)
                self._retry(requests, error)
            else:
                self._fail(requests, error)
            return
        if results is None:
            return
        self._finish(requests, results)
        if requests[0].options.mode.is_certified and isinstance(results[0].exception, DeadlineError):
            self._avoid(stream)
        elif not stream.error:
            self._avoided.clear()

    def _is_doubted(self, node: str, request: Request) -> bool:
        """Whether to ask another origin if this one fails the request. A failure comes with no certificate."""
        return (
            request.options.mode.is_certified
            and not self._pinned
            and request.refusals < liars_tolerated(len(self._session.membership.voters))
            and request.deadline - self._clock() > _SILENCE_SHARE * request.options.timeout_s
            and not self._session.is_on_this_device(node)
        )

    def _avoid(self, stream: Stream) -> None:
        """An origin that gets no decision may be cut off or withholding it, so the next request tries another."""
        if not self._pinned and stream.node not in self._avoided:
            self._avoided.add(stream.node)
            stream.end(UnavailableError(f"{stream.node} got no decision."))

    def _fail_queued(self, error: EdgenodeError) -> None:
        with self._changed:
            requests = list(self._queued)
            self._queued.clear()
        self._fail(requests, error)

    def _fail(self, requests: Sequence[Request], error: EdgenodeError) -> None:
        self._finish(requests, [request.failure(error) for request in requests])


def _extend(requests: Sequence[Request], seconds: float) -> None:
    """A timeout that the caller chose is never extended, and a node cannot extend any without end."""
    for request in requests:
        if isinstance(timeout_s := request.options.timeout_s, LanTimeout):
            latest = request.started + timeout_s + limits.TIMEOUT_EXTENSION_MAX_S
            request.deadline = min(latest, request.deadline + seconds)


def _lateness(request: Request) -> DeadlineError:
    advice = (
        "the outcome is unknown" if request.request_id else "check `edgenode status`, or raise the timeout"
    )
    return DeadlineError(
        f"No answer came within {round(request.deadline - request.started, 3):.4g} s: {advice}."
    )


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
        on_reply: Callable[[Stream, wire.Reply, list[Request]], None],
        on_end: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        self.node, self._clock = node, clock
        self.sent: dict[int, list[Request]] = {}
        # Of the consensus queries among them.
        self.sent_at: dict[int, float] = {}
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
        # Whether the last query was not the only request in flight.
        self._is_busy = False
        self.channel = session.channel(node)
        self._call = rpc.CLASSIFY.on(self.channel)(self._messages())
        threading.Thread(target=self._read, name="edgenode-replies", daemon=True).start()

    @property
    def delay_s(self) -> float:
        """What this machine's own link may add to the wait for any word from the node."""
        return self._session.delay_s(self.node, self._bytes)

    def end(self, error: EdgenodeError) -> None:
        with self._changed:
            self.error = self.error or error
            self._changed.notify_all()
        self._call.cancel()
        self._on_end()

    def forget(self, query_id: int) -> list[Request]:
        """Take a query out of flight. The caller holds `changed`."""
        requests = self.sent.pop(query_id, [])
        self.sent_at.pop(query_id, None)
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
                self._let_burst_end()
                if self.error:
                    return
                message, now, until = wire.Queries(), self._clock(), self._bytes + _MESSAGE_BYTES
                if not self.sent:
                    self.heard_at = now
                # A message ends with a full query, so that the node starts on it while the next is on its way.
                room = max(1, self._session.hints.query_images)
                while room and self._can_send() and self._bytes < until:
                    room -= self._add_query(message, now, room, until)
            if message.queries:
                yield message

    def _let_burst_end(self) -> None:
        """Every voter signs and checks each consensus query, so requests that are being made together share one."""
        queued, most = self._queued, self._session.hints.query_images
        is_burst = self._is_busy and queued and queued[0].options.mode.is_certified
        while is_burst and len(queued) < most and self._changed.wait(_BURST_GAP_S):
            pass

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
        self._is_busy = self._images > 1
        query_id = next(self._ids)
        self.sent[query_id] = requests
        query = message.queries.add(
            id=query_id,
            options=options.message,
            timeout_ms=max(1, int((first.deadline - now) * 1000)),
            images=[request.image for request in requests],
        )
        if isinstance(options.timeout_s, LanTimeout):
            query.extensible = True
            if delay_s := self.delay_s:
                # Finding the node has used some of the time.
                query.timeout_ms = int(1000 * options.timeout_s)
                _extend(requests, now + options.timeout_s + delay_s - first.deadline)
        describe_requests(query, requests)
        if options.mode.is_certified:
            self._session.authorize(self.node, query, requests)
            self.sent_at[query_id] = now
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
                        if reply.extended_ms:
                            _extend(self.sent.get(reply.id, ()), reply.extended_ms / 1000)
                            continue
                        requests = self.forget(reply.id)
                    if requests:
                        self._on_reply(self, reply, requests)
        except grpc.RpcError as error:
            ending = self._session.failure(self.node, error)
        finally:
            self.end(ending)
