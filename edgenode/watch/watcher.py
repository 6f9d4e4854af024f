"""A watcher: one source, wired to the classifier, the events and the delivery of alerts."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from edgenode import limits
from edgenode.client.sync_client import Client
from edgenode.cluster.folder import Folder
from edgenode.errors import ClusterError, EdgenodeError, ImageError
from edgenode.membership import ADMIN, CLIENT, COORDINATOR, NODE
from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch.alerts import Alert
from edgenode.watch.classifier import FrameClassifier, check_labels
from edgenode.watch.delivery.outbox import FOLDER, STATUS, SUFFIX, Outbox
from edgenode.watch.delivery.sender import Destination, delivering
from edgenode.watch.delivery.topics import MqttTopics
from edgenode.watch.events import EventTracker
from edgenode.watch.slug import slug
from edgenode.watch.sources.frames import Frame
from edgenode.watch.sources.source import FrameSource
from edgenode.watch.tls import pinned_certificate

_CLUSTER = "cluster"
_POLL_S = 0.25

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
    if not (member := membership.by_certificate.get(identity.certificate)):
        raise ClusterError(f"The key in {folder.path} is not on the cluster's membership list: join again.")
    for url in settings.urls():
        pinned_certificate(url)  # A bad file is reported now, and not when the first alert is due.
    name = problems.name = settings.name or source.default_name(identity.key)
    watcher = {"watch": name, "source": source.shown, "member": member.name}
    with ExitStack() as stack:
        outbox = Outbox(folder.path / FOLDER / f"{slug(name)}{SUFFIX}", problems)
        stack.callback(outbox.close)
        problems.clear_all()
        frames = source.frames(outbox, problems, stopping)
        topics = MqttTopics(membership.cluster_id, member.name, name)
        destinations = list(_destinations(settings, topics, outbox, problems))
        kinds = [each.kind for each in destinations]
        problems.on_change = lambda: outbox.set_note(STATUS, watcher | {"problems": problems.current()})
        problems.on_change()
        stack.callback(outbox.set_note, STATUS, watcher)
        stack.callback(setattr, problems, "on_change", lambda: None)
        stack.enter_context(delivering(destinations, outbox, problems))
        classifier = FrameClassifier(stack.enter_context(Client(folder.path)), settings)
        events = EventTracker(settings, classifier, outbox, kinds, watcher, announce)
        _log.info("%s: watching %s for %s.", name, source.shown, ", ".join(settings.alert_on))
        for frame in filter(None, frames):
            while not _process(frame, classifier, events, problems) and not source.is_live:
                if stopping.wait(limits.DELIVERY_RETRY_MAX_S / 4):
                    break
        if not stopping.is_set():
            events.end_all("the video ended")
            _flush(outbox, kinds, stopping)


def _process(frame: Frame, classifier: FrameClassifier, events: EventTracker, problems: Problems) -> bool:
    """False if the frame is worth another try. A camera has a newer one by then, but a photo has not."""
    try:
        scores = classifier.score(frame)
    except EdgenodeError as error:
        problems.report(_CLUSTER, f"Frames go unexamined. {error}")
        return isinstance(error, ImageError)
    problems.clear(_CLUSTER)
    for score in scores:
        events.update(frame, score)
    return True


def _destinations(
    settings: WatchSettings, topics: MqttTopics, outbox: Outbox, problems: Problems
) -> Iterator[Destination]:
    """httpx and paho load only for a destination that needs them."""
    if url := settings.webhook_url():
        from edgenode.watch.delivery.webhook import WebhookDestination

        yield WebhookDestination(url)
    if url := settings.mqtt_url():
        from edgenode.watch.delivery.mqtt import MqttDestination

        yield MqttDestination(url, topics, settings, outbox, problems)


def _flush(outbox: Outbox, destinations: list[str], stopping: threading.Event) -> None:
    deadline = time.monotonic() + limits.FLUSH_TIMEOUT_S
    while (left := outbox.flush(destinations, _POLL_S)) and not stopping.is_set():
        if time.monotonic() > deadline:
            raise UndeliveredError(
                f"The video has ended with {left} of its alerts undelivered: they go out when it is next watched."
            )
