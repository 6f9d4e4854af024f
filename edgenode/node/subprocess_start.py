"""How a node's child process starts, reports its problems, and ends with the node. See `subprocesses`."""

import json
import os
import signal
import sys
import threading
from collections.abc import Sequence

from edgenode import limits
from edgenode.cluster.folder import Folder
from edgenode.logs import configure_logging
from edgenode.settings.node import NodeSettings, read_settings
from edgenode.text import printable


def start_as_subprocess() -> tuple[Folder, NodeSettings]:
    """Gives the node's folder and settings, and arranges a SIGTERM for when the daemon is gone."""

    def follow_parent() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_parent, name="parent", daemon=True).start()
    folder = Folder(sys.argv[1])
    settings = read_settings(folder)
    configure_logging(settings.log_format)
    return folder, settings


def tell_problems(sentences: Sequence[str]) -> None:
    """All that is wrong just now, for the node's status."""
    told = [
        printable(each)[: limits.PROBLEM_MAX_CHARACTERS]
        for each in sentences[: limits.SUBPROCESS_PROBLEMS_MAX]
    ]
    print(json.dumps(told), flush=True)
