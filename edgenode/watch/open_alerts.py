"""The starts of a watcher's open events, which are saved with each alert and so outlast a restart."""

import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from edgenode import alerts, limits
from edgenode.alerts import Alert
from edgenode.scene.tracks import INTERRUPTED, INTERRUPTION_S
from edgenode.watch.delivery.outbox import EVENTS, LAST_FRAME
from edgenode.watch.delivery.publisher import AlertPublisher
from edgenode.watch.sources.frames import Frame

# While an event is open, the last frame's time is saved this often.
_SAVE_EVERY_S = 300.0


class ViewSample:
    """An even sample of one event's views, as JPEGs, which stays within the limits however long the event lasts."""

    def __init__(self, jpegs: Iterable[bytes] = ()) -> None:
        self.jpegs, self._offered, self._stride = list[bytes](), 0, 1
        for jpeg in jpegs:
            self.offer(jpeg)

    def offer(self, jpeg: bytes) -> None:
        if self._offered % self._stride == 0 and len(jpeg) <= limits.EVENT_VIEWS_MAX_BYTES:
            self.jpegs.append(jpeg)
        self._offered += 1
        while (
            len(self.jpegs) > limits.EVENT_VIEWS_MAX
            or sum(map(len, self.jpegs)) > limits.EVENT_VIEWS_MAX_BYTES
        ):
            self.jpegs, self._stride = self.jpegs[::2], 2 * self._stride


class OpenAlerts:
    """Publishes starts and ends, and knows which starts have no end yet."""

    def __init__(self, publisher: AlertPublisher) -> None:
        self.publisher = publisher
        self.starts: dict[str, Alert] = {
            each["event"]: each for each in publisher.outbox.note(EVENTS, {}).values()
        }
        # Each open event's views since its start. They are stored with its end, and lost at a restart.
        self.views = defaultdict[str, ViewSample](ViewSample)
        # An outbox of an earlier release has only the times of the starts.
        started_s = [datetime.fromisoformat(each["time"]).timestamp() for each in self.starts.values()]
        self._frame_s: float = publisher.outbox.note(LAST_FRAME, max(started_s, default=0.0))
        self._saved_s = self._frame_s

    def start(self, event: str, facts: Alert, views: Iterable[bytes] = ()) -> None:
        """`views` are further ones of its place, for training if the event is marked."""
        alert = alerts.new_alert(alerts.START, event, self.publisher.watcher | facts)
        self.starts[event] = alerts.without_pictures(alert)
        self.publisher.publish(
            alert, {EVENTS: dict(self.starts), LAST_FRAME: self._frame_s}, ViewSample(views).jpegs
        )

    def end(self, event: str, cause: str, ended: str | None = None) -> None:
        alert = alerts.ending(self.starts.pop(event), cause) | {"ended": ended}
        self.publisher.publish(alert, {EVENTS: dict(self.starts)}, self.views.pop(event, ViewSample()).jpegs)

    def end_if_stale(self, frame: Frame) -> None:
        """For the first frame after a restart, whose own clock knows nothing of the frames before."""
        if abs(_taken_s(frame) - self._frame_s) >= INTERRUPTION_S:
            for event in list(self.starts):
                self.end(event, INTERRUPTED)

    def note_frame(self, frame: Frame) -> None:
        self._frame_s = _taken_s(frame)
        if self.starts and abs(self._frame_s - self._saved_s) >= _SAVE_EVERY_S:
            self._saved_s = self._frame_s
            self.publisher.outbox.set_note(LAST_FRAME, self._frame_s)


def _taken_s(frame: Frame) -> float:
    return time.time() if frame.taken_s is None else frame.taken_s
