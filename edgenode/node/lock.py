"""One daemon for each folder. The kernel drops the lock with its process, so a pid read here is never stale."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgenode.errors import ClusterError

_FILE_NAME = "node.lock"
_ATTEMPTS = 10


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    with open(folder / _FILE_NAME, "a+") as file:
        # `running_pid` takes the lock for an instant, so one refusal proves nothing.
        for _ in range(_ATTEMPTS):
            if _try_lock(file.fileno(), fcntl.LOCK_EX):
                break
            time.sleep(0.02)
        else:
            raise ClusterError(
                f"A node is already running in {folder} (pid {running_pid(folder)}): stop it first."
            )
        file.truncate(0)
        file.write(str(os.getpid()))
        file.flush()
        yield


def running_pid(folder: Path) -> int | None:
    try:
        with open(folder / _FILE_NAME) as file:
            return None if _try_lock(file.fileno(), fcntl.LOCK_SH) else int(file.read() or 0) or None
    except FileNotFoundError:
        return None


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
