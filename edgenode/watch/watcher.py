"""One source, from its frames to its delivered alerts."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from edgenode import limits
from edgenode.client.sync_client import Client
from edgenode.cluster.folder import Folder
from edgenode.errors import ClusterError, EdgenodeError, ImageError
from edgenode.membership import ADMIN, CLIENT, COORDINATOR, NODE
from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch import alerts
from edgenode.watch.alerts import Alert
from edgenode.watch.classifier import ClassScore, FrameClassifier, check_labels
from edgenode.watch.delivery.outbox import FOLDER, STATUS, SUFFIX, Outbox
from edgenode.watch.delivery.sender import Destination, keep_delivering
from edgenode.watch.delivery.topics import Topics
from edgenode.watch.delivery.webhook import WebhookDestination
from edgenode.watch.slug import slug
from edgenode.watch.sources.frames import Frame
from edgenode.watch.sources.source import FrameSource
from edgenode.watch.trigger import Transition, Trigger

# The outbox's note of the start of each event that has not ended, by class.
_EVENTS = "events"
_CLUSTER = "cluster"
_POLL_S = 0.25
_STOP_TIMEOUT_S = 3.0

_log = logging.getLogger(__name__)


class UndeliveredError(EdgenodeError):
    """A video file ended before its alerts could be delivered."""


def watch(
    folder: Folder,
    settings: WatchSettings,
    base: Path,
    stopping: threading.Event,
    problems: Problems,
    announce: Callable[[Alert], None] = lambda _: None,
) -> None:
    """Runs until `stopping` is set, or a video file ends. A relative source counts from `base`."""
    membership = folder.read_cluster().membership
    check_labels(settings.alert_on, membership.classes)
    source, identity = FrameSource(settings, base), folder.identity(NODE, CLIENT, COORDINATOR, ADMIN)
    member = next(
        (each.name for each in membership.members if each.certificate == identity.certificate), None
    )
    if member is None:
        raise ClusterError(f"The key in {folder.path} is not on the cluster's membership list: join again.")
    name = problems.name = settings.name or source.default_name(identity.key)
    with ExitStack() as stack:
        outbox = Outbox(folder.path / FOLDER / f"{slug(name)}{SUFFIX}", problems)
        stack.callback(outbox.close)
        problems.clear_all()
        frames = source.frames(outbox, problems, stopping)
        destinations = _destinations(settings, Topics(membership.cluster_id, member, name), outbox, problems)
        kinds, origin = (
            [each.kind for each in destinations],
            {"watch": name, "source": source.shown, "member": member},
        )

        def note_status() -> None:
            outbox.remember(STATUS, origin | {"problems": problems.current()})

        note_status()
        problems.on_change = note_status
        stack.callback(outbox.remember, STATUS, origin)
        stack.callback(setattr, problems, "on_change", lambda: None)
        stack.callback(_start_delivering(destinations, outbox, problems))
        examiner = FrameClassifier(stack.enter_context(Client(folder.path)), settings)
        events = EventTracker(settings, examiner, outbox, kinds, origin, announce)
        _log.info("%s: watching %s for %s.", name, source.shown, ", ".join(settings.alert_on))
        for frame in frames:
            while not _examine(frame, examiner, events, problems) and not source.is_live:
                if stopping.wait(limits.DELIVERY_RETRY_MAX_S / 4):
                    break
        if not stopping.is_set():
            events.end_all("the video ended")
            _flush(outbox, kinds, stopping)


def _examine(frame: Frame, examiner: FrameClassifier, events: "EventTracker", problems: Problems) -> bool:
    """False if the frame is worth another try. A camera has a newer one by then, but a photo has not."""
    try:
        sightings = examiner.look(frame)
    except EdgenodeError as error:
        problems.report(_CLUSTER, f"Frames go unexamined. {error}")
        return isinstance(error, ImageError)
    problems.clear(_CLUSTER)
    for sighting in sightings:
        events.see(frame, sighting)
    return True


class EventTracker:
    """Turns sightings into starts and ends. An event that was open at a restart goes on."""

    def __init__(
        self,
        settings: WatchSettings,
        examiner: FrameClassifier,
        outbox: Outbox,
        destinations: list[str],
        origin: Alert,
        announce: Callable[[Alert], None],
    ) -> None:
        self._examiner, self._outbox, self._destinations = examiner, outbox, destinations
        self._origin, self._announce = origin, announce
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
        return dict(self._outbox.recall(_EVENTS, {}))

    def see(self, frame: Frame, sighting: ClassScore) -> None:
        trigger = self._triggers[sighting.label]
        call = trigger.see(sighting.probability, frame.time_s)
        if call is Transition.SUSPECT:
            self._confirm(frame, sighting)
        elif call is Transition.END:
            self._end(sighting.label, "it is no longer seen")
        if trigger.at_rest:
            self._overruled.discard(sighting.label)

    def end_all(self, cause: str) -> None:
        for label in self._open:
            self._end(label, cause)

    def _confirm(self, frame: Frame, sighting: ClassScore) -> None:
        label, event = sighting.label, secrets.token_hex(8)
        facts = self._origin | self._examiner.put_to_vote(
            frame, sighting, f"watch:{self._origin['watch']}:{event}"
        )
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
        self._outbox.add(alert, self._destinations, {_EVENTS: still_open})
        level = logging.WARNING if alert["type"] == alerts.START else logging.INFO
        _log.log(level, "%s: alert %s: %s", alert["watch"], alert["id"], alerts.summary(alert))
        self._announce(alert)


def _destinations(
    settings: WatchSettings, topics: Topics, outbox: Outbox, problems: Problems
) -> list[Destination]:
    destinations: list[Destination] = []
    if url := settings.webhook_url():
        destinations.append(WebhookDestination(url))
    if url := settings.mqtt_url():
        from edgenode.watch.delivery.mqtt import MqttDestination

        destinations.append(
            MqttDestination(url, topics, settings, problems, lambda: outbox.recall(_EVENTS, {}))
        )
    return destinations


def _start_delivering(
    destinations: list[Destination], outbox: Outbox, problems: Problems
) -> Callable[[], None]:
    """Each has its own thread, so that one that is down delays no other. Gives the way to stop them."""
    stopping = threading.Event()
    threads = [
        threading.Thread(
            target=keep_delivering, args=(each, outbox, problems, stopping), name=each.kind, daemon=True
        )
        for each in destinations
    ]
    for thread in threads:
        thread.start()

    def stop() -> None:
        stopping.set()
        deadline = time.monotonic() + _STOP_TIMEOUT_S
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    return stop


def _flush(outbox: Outbox, destinations: list[str], stopping: threading.Event) -> None:
    deadline = time.monotonic() + limits.FLUSH_TIMEOUT_S
    while (left := outbox.flush(destinations, _POLL_S)) and not stopping.is_set():
        if time.monotonic() > deadline:
            raise UndeliveredError(
                f"The video has ended with {left} of its alerts undelivered: they go out when it is next watched."
            )
