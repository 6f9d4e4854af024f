"""The starts of a watcher's open events, which are saved with each alert and so outlast a restart."""

import time
from datetime import datetime

from edgenode.scene.tracks import INTERRUPTED, INTERRUPTION_S
from edgenode.watch import alerts
from edgenode.watch.alerts import Alert
from edgenode.watch.delivery.outbox import EVENTS, LAST_FRAME
from edgenode.watch.delivery.publisher import AlertPublisher
from edgenode.watch.sources.frames import Frame

# While an event is open, the last frame's time is saved this often.
_SAVE_EVERY_S = 300.0


class OpenAlerts:
    """Publishes starts and ends, and knows which starts have no end yet."""

    def __init__(self, publisher: AlertPublisher) -> None:
        self.publisher = publisher
        self.starts: dict[str, Alert] = {
            each["event"]: each for each in publisher.outbox.note(EVENTS, {}).values()
        }
        # An outbox of an earlier release has only the times of the starts.
        started_s = [datetime.fromisoformat(each["time"]).timestamp() for each in self.starts.values()]
        self._frame_s: float = publisher.outbox.note(LAST_FRAME, max(started_s, default=0.0))
        self._saved_s = self._frame_s

    def start(self, event: str, facts: Alert) -> None:
        alert = alerts.new_alert(alerts.START, event, self.publisher.watcher | facts)
        self.starts[event] = alerts.without_pictures(alert)
        self.publisher.publish(alert, {EVENTS: dict(self.starts), LAST_FRAME: self._frame_s})

    def end(self, event: str, cause: str, ended: str | None = None) -> None:
        alert = alerts.ending(self.starts.pop(event), cause) | {"ended": ended}
        self.publisher.publish(alert, {EVENTS: dict(self.starts)})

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
