"""One image on its way to a node, and the options that it travels with."""

import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypedDict

from PIL import Image

from edgenode.client.result import Result
from edgenode.errors import EdgenodeError
from edgenode.images.shrink import InputSpec
from edgenode.options import CASCADE, CONSENSUS, DEFAULT_TIMEOUT_S, DEFAULT_TOP, check_options, check_timeout
from edgenode.wire import node_pb2 as wire

Photo = bytes | Path | Image.Image


class Keywords(TypedDict, total=False):
    """The keyword arguments of `classify` and `classify_many`, named as the command line's flags are."""

    mode: str
    node: str | None
    timeout: float
    top: int
    parallel: int | None
    threshold: float | None
    rule: str | None
    tta: bool
    probabilities: bool


@dataclass(frozen=True, eq=False)
class Options:
    mode: str
    node: str | None
    timeout_s: float
    message: wire.Options


# Equal arguments give the same object, which is how requests that can share a query are recognized.
@lru_cache(maxsize=256, typed=True)
def resolve(
    *,
    mode: str = CASCADE,
    node: str | None = None,
    timeout: float = DEFAULT_TIMEOUT_S,
    top: int = DEFAULT_TOP,
    parallel: int | None = None,
    threshold: float | None = None,
    rule: str | None = None,
    tta: bool = False,
    probabilities: bool = False,
) -> Options:
    check_options(mode, rule, top, parallel, threshold, tta)
    check_timeout(timeout)
    message = wire.Options(
        mode=mode,
        rule=rule,
        top=top,
        parallel=parallel,
        threshold=threshold,
        tta=tta,
        probabilities=probabilities,
    )
    return Options(mode, node, timeout, message)


class Request:
    __slots__ = (
        "deadline", "file", "image", "options", "original_digest", "photo", "reduced_for", "refusals",
        "request_id", "result", "started", "waiter",
    )  # fmt: skip

    def __init__(self, options: Options, waiter: Any) -> None:
        self.options = options
        # The client's own means of learning that `result` is set.
        self.waiter = waiter
        self.started = time.monotonic()
        self.deadline = self.started + options.timeout_s
        self.file: str | None = None
        self.image = b""
        # Set for a large photo, which is kept in case the cluster's needs have changed since they were advised.
        self.photo: Photo | None = None
        self.reduced_for: InputSpec | None = None
        self.request_id = ""
        self.original_digest = b""
        self.refusals = 0
        self.result: Result | None = None

    def failure(self, error: EdgenodeError) -> Result:
        # Each request has an error of its own, since it names the file and may be raised in any thread.
        own = type(error)(f"{self.file}: {error}" if self.file else str(error))
        if self.options.mode == CONSENSUS and self.image:
            own.request_id = self.request_id
        latency_ms = (time.monotonic() - self.started) * 1000
        return Result(
            self.file, self.options.mode, latency_ms=latency_ms, request_id=own.request_id, exception=own
        )

    def result_or_raise(self) -> Result:
        assert self.result is not None
        if self.result.exception is not None:
            raise self.result.exception
        return self.result
