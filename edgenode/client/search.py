"""Finding a node that answers."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from edgenode.client.session import Session
from edgenode.cluster import rpc
from edgenode.errors import EdgenodeError, UnavailableError
from edgenode.wire import node_pb2 as wire

HEAD_START_S = 0.25
_GREET_TIMEOUT_S = 5.0


class Search:
    """Greets the first candidate, and all the others once it has failed or used up its head start."""

    def __init__(
        self, session: Session, candidates: Sequence[str], head_start_s: float, wake: Callable[[], None]
    ) -> None:
        self._session = session
        self._unasked = list(candidates)
        self._others_at = time.monotonic() + head_start_s
        self._wake = wake
        self._calls: dict[str, Any] = {}
        self._errors: list[EdgenodeError] = []
        self._greet(1)

    def poll(self) -> str | None:
        """The node found, or None while the search goes on."""
        for node, call in [(node, call) for node, call in self._calls.items() if call.done()]:
            del self._calls[node]
            if call.cancelled() or call.exception():
                self._errors.append(self._session.failure(node, call))
                continue
            for other in self._calls.values():
                other.cancel()
            self._session.note_greeting(node, call.result())
            return node
        if not self._calls or time.monotonic() >= self._others_at:
            self._greet(len(self._unasked))
        if self._calls:
            return None
        if len(self._errors) == 1:
            raise self._errors[0]
        raise UnavailableError(
            f"No node answers: start them with `edgenode up` or `edgenode run`. {self._errors[0]}"
        )

    def _greet(self, count: int) -> None:
        nodes, self._unasked = self._unasked[:count], self._unasked[count:]
        for node in nodes:
            try:
                call = rpc.GREET.on(self._session.channel(node)).future(
                    wire.GreetRequest(), timeout=_GREET_TIMEOUT_S
                )
            except EdgenodeError as error:
                self._errors.append(error)
                continue
            self._calls[node] = call
            call.add_done_callback(lambda _: self._wake())


def find_node(session: Session, only: str | None = None) -> str:
    woken = threading.Event()
    search = Search(session, session.node_names(only), HEAD_START_S, woken.set)
    while (node := search.poll()) is None:
        woken.wait(HEAD_START_S)
        woken.clear()
    session.follow(node, session.advice.epoch)
    return node
