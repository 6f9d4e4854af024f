"""One daemon for each folder. The kernel drops the lock with its process, so a pid read here is never stale."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from edgenode.errors import ClusterError
from edgenode.files import locked

_FILE_NAME = "node.lock"
_ATTEMPTS = 10


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    path = folder / _FILE_NAME
    with ExitStack() as stack:
        # `running_pid` takes the lock for an instant, so one refusal proves nothing.
        for _ in range(_ATTEMPTS):
            with suppress(BlockingIOError):
                stack.enter_context(locked(path, BlockingIOError()))
                break
            time.sleep(0.02)
        else:
            raise ClusterError(
                f"A node is already running in {folder} (pid {running_pid(folder)}): stop it first."
            )
        path.write_text(str(os.getpid()))
        yield


def running_pid(folder: Path) -> int | None:
    path = folder / _FILE_NAME
    if not path.exists():
        return None
    with suppress(BlockingIOError), locked(path, BlockingIOError(), shared=True):
        return None
    return int(path.read_text() or 0) or None
