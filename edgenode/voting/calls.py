"""The callers that wait for certificates."""

import asyncio
from collections.abc import Sequence
from copy import copy

from edgenode.consensus.requests import VoteRequest
from edgenode.errors import EdgenodeError


class PendingCall:
    """One caller's wait for a certificate or an error for each of its requests."""

    def __init__(self, requests: Sequence[VoteRequest]) -> None:
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.keys: list[bytes] = []
        self._request_ids = [request[0] for request in requests]
        self._results: dict[int, bytes | EdgenodeError] = {}

    def settle(self, index: int, result: bytes | EdgenodeError) -> None:
        self._results[index] = self._named(index, result) if isinstance(result, EdgenodeError) else result
        if len(self._results) == len(self._request_ids):
            self.stop_waiting()

    def stop_waiting(self) -> None:
        if not self.done.done():
            self.done.set_result(None)

    @property
    def is_complete(self) -> bool:
        return len(self._results) == len(self._request_ids)

    def fail_rest(self, error: EdgenodeError) -> None:
        for index in range(len(self._request_ids)):
            if index not in self._results:
                self.settle(index, error)

    def results(self) -> list[bytes | EdgenodeError]:
        return [self._results[index] for index in range(len(self._request_ids))]

    def _named(self, index: int, error: EdgenodeError) -> EdgenodeError:
        error = copy(error)
        error.request_id = self._request_ids[index]
        return error


class PendingCalls:
    """The callers that wait, by the key of each request."""

    def __init__(self) -> None:
        self.waiting: dict[bytes, list[tuple[PendingCall, int]]] = {}

    def wait(self, key: bytes, call: PendingCall, index: int) -> None:
        call.keys.append(key)
        self.waiting.setdefault(key, []).append((call, index))

    def settle(self, key: bytes, result: bytes | EdgenodeError) -> None:
        for call, index in self.waiting.pop(key, ()):
            call.settle(index, result)

    def fail_all(self, error: EdgenodeError) -> None:
        for key in list(self.waiting):
            self.settle(key, error)

    def forget(self, call: PendingCall) -> None:
        for key in call.keys:
            others = [each for each in self.waiting.pop(key, ()) if each[0] is not call]
            if others:
                self.waiting[key] = others
