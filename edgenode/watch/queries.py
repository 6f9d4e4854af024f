"""A running watcher's answers on its socket: its health, its newest frame, its mask, and a trial alert."""

import logging
import os
import secrets
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from google.protobuf.message import DecodeError

from edgenode import limits
from edgenode.alerts import TEST, new_alert
from edgenode.errors import ImageError
from edgenode.records.watcher_socket import socket_address
from edgenode.scene.mask import Mask
from edgenode.settings.watch import WatchSettings
from edgenode.text import printable
from edgenode.watch.alerting import Alerting
from edgenode.watch.delivery.once import deliver_once
from edgenode.watch.pictures import as_jpeg, as_text, marked
from edgenode.watch.sources.frames import Frame
from edgenode.wire import fleet_pb2 as wire

_QUERY_MAX_BYTES = limits.KIB
_SIDE_MIN_PIXELS = 64

_log = logging.getLogger(__name__)


class WatcherAnswers:
    """Holds the newest frame in memory, and encodes it only when somebody asks."""

    def __init__(self, settings: WatchSettings, alerting: Alerting) -> None:
        self._settings, self._alerting, self._started_s = settings, alerting, time.monotonic()
        # With its number, and when it came.
        self._newest: tuple[Frame, int, float] | None = None

    def note_frame(self, frame: Frame) -> None:
        # A number of an earlier process must not come again, and has to fit a JavaScript number.
        self._newest = frame, time.time_ns() // 1000, time.monotonic()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """For the holder of the outbox, which no other watcher of this name can be."""
        with ExitStack() as stack:
            try:
                address = stack.enter_context(
                    socket_address(self._alerting.archive.folder.path, self._alerting.name)
                )
                with suppress(FileNotFoundError):
                    os.unlink(address)
                server = stack.enter_context(socketserver.ThreadingUnixStreamServer(address, self._handle))
            except OSError as cause:
                _log.error("%s cannot be shown in `camera list`: %s.", self._alerting.name, cause.strerror)
            else:
                server.daemon_threads = True
                threading.Thread(target=server.serve_forever, name="queries", daemon=True).start()
                stack.callback(_remove, address)
                stack.callback(server.shutdown)
            yield

    def _handle(self, connection: socket.socket, *_: Any) -> Any:
        connection.settimeout(limits.WATCHER_TIMEOUT_S)
        with suppress(OSError, DecodeError), connection.makefile("rb") as stream:
            query = wire.WatcherQuery.FromString(stream.read(_QUERY_MAX_BYTES))
            connection.sendall(self._answer(query).SerializeToString())

    def _answer(self, query: wire.WatcherQuery) -> wire.WatcherReply:
        reply = wire.WatcherReply(
            health=wire.CameraHealth(watched=True, problems=map(printable, self._alerting.problems.current()))
        )
        reply.health.running_s = time.monotonic() - self._started_s
        if newest := self._newest:
            frame, reply.number, came_s = newest
            reply.health.last_frame_s = round(time.monotonic() - came_s, 1)
            reply.width, reply.height = (each * frame.reduction for each in frame.picture.size)
            if query.wanted == query.TRIAL or (query.wanted == query.FRAME and query.after != reply.number):
                side = min(max(query.side, _SIDE_MIN_PIXELS), limits.PICTURE_MAX_SIDE_PIXELS)
                reply.picture = as_jpeg(marked(frame.picture, [], side))
        if query.wanted == query.MASK and self._settings.mask:
            with suppress(ImageError):  # It is one of the watcher's problems already.
                reply.picture = Mask(self._settings.mask).as_png()
        if query.wanted == query.TRIAL:
            reply.trial.update(self._send_trial(reply.picture))
            reply.picture = b""
        return reply

    def _send_trial(self, picture: bytes) -> dict[str, str]:
        alerting, settings = self._alerting, self._settings
        facts = alerting.publisher.watcher | ({"whole_frame": as_text(picture)} if picture else {})
        alert = new_alert(TEST, secrets.token_hex(8), facts)
        outcomes = deliver_once(alert, settings, alerting.topics, settings.destination_keys())
        return {key: printable(outcome.error or "") for key, outcome in outcomes.items()}


def _remove(address: str) -> None:
    with suppress(OSError):
        os.unlink(address)
