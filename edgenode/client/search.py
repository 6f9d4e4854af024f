"""Finding a node that answers."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from edgenode.client.routes import HEAD_START_S
from edgenode.client.session import Session
from edgenode.errors import DeadlineError, EdgenodeError, UnavailableError
from edgenode.wire import node_pb2 as wire


class NodeSearch:
    """Finds a node that answers. It greets the first candidate, and the others once that one fails or is slow."""

    def __init__(
        self,
        session: Session,
        candidates: Sequence[str],
        head_start_s: float,
        wake: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._session, self._clock = session, clock
        self._unasked = list(candidates)
        self._started, self._head_start_s = clock(), head_start_s
        self._wake = wake
        self._calls: dict[str, Future[wire.Greeting]] = {}
        self._errors: list[EdgenodeError] = []
        self._greet(1)

    def poll(self) -> str | None:
        """The node found, or None while the search goes on."""
        for node, call in [(node, call) for node, call in self._calls.items() if call.done()]:
            del self._calls[node]
            try:
                self._session.note_greeting(node, call.result())
            except EdgenodeError as error:
                self._errors.append(error)
            else:
                return node
        if not self._calls or self._clock() >= self._started + self._head_start_s:
            self._greet(len(self._unasked))
        if self._calls:
            return None
        if len(self._errors) == 1:
            raise self._errors[0]
        raise UnavailableError(
            f"No node answers: start them with `edgenode up` or `edgenode run`. {self._errors[0]}"
        )

    def is_stalled(self, patience_s: float) -> bool:
        """Whether none has answered for this long."""
        return self._clock() > self._started + patience_s

    def _greet(self, count: int) -> None:
        nodes, self._unasked = self._unasked[:count], self._unasked[count:]
        for node in nodes:
            self._calls[node] = self._session.greet(node)
            self._calls[node].add_done_callback(lambda _: self._wake())


def find_node(session: Session, *among: str | None, deadline: float = math.inf) -> str:
    """One of the named nodes that answers, or any if none is named. The session is brought up to its epoch."""
    woken = threading.Event()
    if any(each and each not in session.membership.by_name for each in among):
        find_node(session, deadline=deadline)  # It may have joined since this folder last looked.
    named = [name for each in among if each for name in session.node_names(each)]
    search = NodeSearch(session, named or session.node_names(), HEAD_START_S + session.delay_s(), woken.set)
    while (node := search.poll()) is None:
        if (left_s := deadline - time.monotonic()) <= 0:
            raise DeadlineError("No node answered in time: check `edgenode status`, or raise the timeout.")
        woken.wait(min(HEAD_START_S, left_s))
        woken.clear()
    session.follow(node, session.hints.epoch)
    return node
