"""The start of a child process of the daemon: see `companions`."""

import os
import signal
import sys
import threading

from edgenode.cluster.folder import Folder
from edgenode.node.logs import configure_logging
from edgenode.node.settings import NodeSettings, read_settings


def start_as_companion() -> tuple[Folder, NodeSettings]:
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
