"""Running watchers as a whole process, which a signal stops."""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from edgenode.alerts import Alert
from edgenode.cluster.folder import Folder
from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch.supervisor import CameraSupervisor
from edgenode.watch.watcher import watch

_POLL_S = 0.25


def watch_one(folder: Folder, settings: WatchSettings, announce: Callable[[Alert], None]) -> None:
    watch(folder, settings, Path.cwd(), _prepare_process(), Problems("watch"), announce)


def watch_all(folder: Folder, tables: Sequence[WatchSettings], report: Callable[[list[str]], None]) -> None:
    """Until a signal comes, or the node has no camera left."""
    stopping, supervisor = _prepare_process(), CameraSupervisor(folder, tables)
    reported: list[str] = []
    while not stopping.is_set() and not supervisor.is_idle:
        supervisor.update()
        time.sleep(_POLL_S)
        if (current := supervisor.problems()) != reported:
            report(reported := current)
    supervisor.stop()


def _prepare_process() -> threading.Event:
    """Gives the event that SIGINT and SIGTERM set."""
    # FFmpeg dials an rtsps camera through $http_proxy, and no option stops it. Webhooks read either spelling.
    if "http_proxy" in os.environ:
        os.environ["HTTP_PROXY"] = os.environ.pop("http_proxy")
    stopping = threading.Event()

    def stop(*_: object) -> None:
        # Not set here: the interrupted code may hold the event's own lock.
        threading.Thread(target=stopping.set).start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    return stopping
