"""One class's events at one camera: the votes that they take, and the alerts of their starts and ends."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from edgenode.scene.boxes import Box
from edgenode.scene.scene import Look
from edgenode.scene.tracks import EventRules, Observation, Sighting, Track, Tracker
from edgenode.scene.views import View, ViewMaker
from edgenode.watch import alerts
from edgenode.watch.alerts import Alert
from edgenode.watch.classifier import Judgement, ViewClassifier
from edgenode.watch.delivery.outbox import EVENTS
from edgenode.watch.delivery.publisher import AlertPublisher
from edgenode.watch.pictures import alert_pictures
from edgenode.watch.sources.frames import Frame
from edgenode.watch.vote_budget import VoteBudget

_CHANGE, _VIEW = "change", "view"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JudgedFrame:
    """A frame, and what the cascade made of each of its views."""

    frame: Frame
    look: Look
    judgements: Sequence[Judgement]
    # For models that compare frames: the time between those that they are shown.
    step_s: float


@dataclass(frozen=True)
class _OpenEvent:
    """An event's id, and the view with which it started, unless that was before a restart."""

    event: str
    first: View | None = None


class OpenAlerts:
    """The starts of a watcher's open events, which are saved with each alert and so outlast a restart."""

    def __init__(self, publisher: AlertPublisher) -> None:
        self.publisher = publisher
        self.starts: dict[str, Alert] = {
            each["event"]: each for each in publisher.outbox.note(EVENTS, {}).values()
        }

    def start(self, event: str, facts: Alert) -> None:
        alert = alerts.new_alert(alerts.START, event, self.publisher.watcher | facts)
        self.starts[event] = alerts.without_pictures(alert)
        self.publisher.publish(alert, {EVENTS: dict(self.starts)})

    def end(self, event: str, cause: str, ended: str | None = None) -> None:
        alert = alerts.ending(self.starts.pop(event), cause) | {"ended": ended}
        self.publisher.publish(alert, {EVENTS: dict(self.starts)})


class ClassEvents:
    """Turns one class's probabilities into alerts. An event that was open at a restart goes on."""

    def __init__(self, label: str, rules: EventRules, classifier: ViewClassifier, opened: OpenAlerts) -> None:
        self._label, self._classifier, self._opened = label, classifier, opened
        self.tracker = Tracker(rules)
        self._events: dict[Track, _OpenEvent] = {}
        self._budgets: WeakKeyDictionary[Track, VoteBudget] = WeakKeyDictionary()
        self._last: JudgedFrame | None = None
        self._judgements: dict[Sighting, Judgement] = {}
        for event, start in opened.starts.items():
            if start["label"] == label:
                sighting = Sighting(
                    Box(*(start["region"] or (0, 0, 1, 1))), 1.0, start.get("found_by") == _CHANGE
                )
                self._events[self.tracker.restore(sighting)] = _OpenEvent(event)

    def followed_views(self, maker: ViewMaker) -> Iterator[View]:
        for track, opened in self._events.items():
            if track.newest.is_change:
                yield maker.follow(track.newest.region, opened.first)

    def update(self, judged: JudgedFrame) -> Observation:
        self._judgements = {
            Sighting(each.view.region, each.probabilities[self._label], each.view.is_change): each
            for each in judged.judgements
        }
        frame, self._last = judged.frame, judged
        seen = Observation(list(self._judgements), frame.picture.size, frame.time_s, judged.step_s)
        for track, cause in self.tracker.update(seen):
            self._opened.end(self._events.pop(track).event, cause, alerts.about(frame)["taken"])
        self.vote_on_suspects(is_paused=False)
        return seen

    def vote_on_suspects(self, is_paused: bool) -> None:
        for track in self.tracker.suspects(is_paused):
            assert self._last
            judgement, budget = self._judgements[track.newest], self._budgets.setdefault(track, VoteBudget())
            if budget.spend(judgement.view.picture, self._last.frame.time_s):
                self._vote(track, judgement, self._last, is_first=budget.votes == 1)
            if not track.is_open:
                self.tracker.overrule(track)

    def _vote(self, track: Track, judgement: Judgement, judged: JudgedFrame, is_first: bool) -> None:
        publisher, event, view = self._opened.publisher, secrets.token_hex(8), judgement.view
        starts, facts = self._classifier.vote(
            judgement, self._label, f"watch:{publisher.watcher['watch']}:{event}"
        )
        if not (starts or is_first):
            return
        facts |= alerts.about(judged.frame)
        facts |= {"region": list(view.region), "found_by": _CHANGE if view.is_change else _VIEW}
        facts |= alert_pictures(judgement.jpeg, judged.frame.picture, view.region, judged.look.earlier)
        if starts:
            self.tracker.start(track)
            self._events[track] = _OpenEvent(event, view)
            del self._budgets[track]
            self._opened.start(event, facts)
        else:
            record = alerts.new_alert(
                alerts.OVERRULED, event, publisher.watcher | facts | {"suspected": self._label}
            )
            publisher.outbox.add(record, (), {})
            _log.info("%s: %s.", record["watch"], alerts.summary(record))
