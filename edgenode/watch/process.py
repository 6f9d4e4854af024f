"""Running watchers as a whole process, which a signal stops."""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from edgenode import limits
from edgenode.cluster.folder import Folder
from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch.alerts import Alert
from edgenode.watch.watcher import WATCHER, UndeliveredError, report_failure, watch


def watch_one(folder: Folder, settings: WatchSettings, announce: Callable[[Alert], None]) -> None:
    watch(folder, settings, Path.cwd(), _prepare_process(), Problems("watch"), announce)


def watch_all(folder: Folder, tables: Sequence[WatchSettings], report: Callable[[list[str]], None]) -> None:
    """A source that cannot start, such as a folder not yet mounted, is tried again and stops no other."""
    stopping = _prepare_process()
    registries = [Problems(settings.name or f"watch[{index}]") for index, settings in enumerate(tables)]
    threads = [
        threading.Thread(target=_keep_watching, args=(folder, settings, problems, stopping), daemon=True)
        for settings, problems in zip(tables, registries, strict=True)
    ]
    for thread in threads:
        thread.start()
    reported: list[str] = []
    # Even after a video file has ended: the daemon would start this process, and the file, again.
    while not stopping.is_set():
        time.sleep(0.25)
        current = [f"{each.name}: {sentence}" for each in registries for sentence in each.current()]
        if current != reported:
            report(reported := current)
    for thread in threads:
        thread.join()


def _keep_watching(
    folder: Folder, settings: WatchSettings, problems: Problems, stopping: threading.Event
) -> None:
    """What fails here, such as a destination or the outbox itself, can show only in the node's status."""
    while not stopping.is_set():
        try:
            watch(folder, settings, folder.path, stopping, problems, keep_trying=True)
            return
        except UndeliveredError as error:
            if str(error) not in problems.current():
                problems.report(WATCHER, str(error))
            return
        except Exception as error:
            report_failure(problems, WATCHER, error)
        stopping.wait(limits.DELIVERY_RETRY_MAX_S)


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
