"""When a run of frames is an event, and the alerts that its start and its end give."""

import logging
import math
import secrets
from collections import deque
from collections.abc import Callable
from enum import Enum

from edgenode.settings.watch import WatchSettings
from edgenode.watch import alerts
from edgenode.watch.alerts import Alert
from edgenode.watch.classifier import ClassScore, FrameClassifier
from edgenode.watch.delivery.outbox import EVENTS, Outbox
from edgenode.watch.sources.frames import Frame

_DEFAULT_RELEASE_SHARE = 0.6

_log = logging.getLogger(__name__)


class Transition(Enum):
    """What one frame means for the event of one class."""

    NOTHING = "nothing"
    # Said again at each further hit, until the caller calls `start`. So a refusal costs no cooldown.
    SUSPECT = "suspect"
    END = "end"


class Trigger:
    """Counts one class's hits and calm frames. It has no clock, disk or network: each frame brings its own time."""

    def __init__(self, settings: WatchSettings) -> None:
        self._settings = settings
        self._release = settings.release or _DEFAULT_RELEASE_SHARE * settings.threshold
        self._hits: deque[bool] = deque(maxlen=settings.window)
        self._calm_frames = 0
        self._quiet_until_s = -math.inf
        self._active = False

    @property
    def is_idle(self) -> bool:
        return not self._active and not any(self._hits)

    def update(self, probability: float, time_s: float) -> Transition:
        settings = self._settings
        if self._active:
            self._calm_frames = self._calm_frames + 1 if probability < self._release else 0
            if self._calm_frames < settings.window:
                return Transition.NOTHING
            self._active, self._quiet_until_s = False, time_s + settings.cooldown_s
            return Transition.END
        self._hits.append(probability >= settings.threshold)
        # The newest frame has to be a hit, because it is the one that is put to the vote.
        suspect = self._hits[-1] and sum(self._hits) >= settings.hits and time_s >= self._quiet_until_s
        return Transition.SUSPECT if suspect else Transition.NOTHING

    def start(self) -> None:
        self._active, self._calm_frames = True, 0
        self._hits.clear()


class EventTracker:
    """Turns scores into start and end alerts in the outbox. An event that was open at a restart goes on."""

    def __init__(
        self,
        settings: WatchSettings,
        classifier: FrameClassifier,
        outbox: Outbox,
        destinations: list[str],
        watcher: Alert,
        announce: Callable[[Alert], None],
    ) -> None:
        self._classifier, self._outbox, self._destinations = classifier, outbox, destinations
        self._watcher, self._announce = watcher, announce
        self._triggers = {label: Trigger(settings) for label in settings.alert_on}
        # The classes whose present run of hits has been overruled already, which is recorded once.
        self._overruled: set[str] = set()
        for label in self._open:
            if label in self._triggers:
                self._triggers[label].start()
            else:
                self._end(label, "the class is no longer watched for")

    @property
    def _open(self) -> dict[str, Alert]:
        return dict(self._outbox.note(EVENTS, {}))

    def update(self, frame: Frame, score: ClassScore) -> None:
        trigger = self._triggers[score.label]
        transition = trigger.update(score.probability, frame.time_s)
        if transition is Transition.SUSPECT:
            self._confirm(frame, score)
        elif transition is Transition.END:
            self._end(score.label, "it is no longer seen")
        if trigger.is_idle:
            self._overruled.discard(score.label)

    def end_all(self, cause: str) -> None:
        for label in self._open:
            self._end(label, cause)

    def _confirm(self, frame: Frame, score: ClassScore) -> None:
        label, event = score.label, secrets.token_hex(8)
        request_id = f"watch:{self._watcher['watch']}:{event}"
        facts = self._watcher | self._classifier.confirm(frame, score, request_id)
        if facts["label"] == label:
            self._triggers[label].start()
            start = alerts.new_alert(alerts.START, event, facts)
            self._send(start, self._open | {label: alerts.without_pictures(start)})
        elif label not in self._overruled:
            self._overruled.add(label)
            record = alerts.new_alert(alerts.OVERRULED, event, facts | {"suspected": label})
            self._outbox.add(record, (), {})
            _log.info("%s: %s.", record["watch"], alerts.summary(record))

    def _end(self, label: str, cause: str) -> None:
        still_open = self._open
        self._send(alerts.ending(still_open.pop(label), cause), still_open)

    def _send(self, alert: Alert, still_open: dict[str, Alert]) -> None:
        self._outbox.add(alert, self._destinations, {EVENTS: still_open})
        level = logging.WARNING if alert["type"] == alerts.START else logging.INFO
        _log.log(level, "%s: alert %s: %s", alert["watch"], alert["id"], alerts.summary(alert))
        self._announce(alert)
