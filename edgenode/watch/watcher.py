"""A watcher: one source, wired to the classifier, the events and the delivery of alerts."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from edgenode import limits
from edgenode.client.sync_client import Client
from edgenode.cluster.folder import Folder
from edgenode.errors import ClusterError, EdgenodeError, ImageError, UnavailableError
from edgenode.membership import ADMIN, CLIENT, COORDINATOR, NODE
from edgenode.problems import Problems
from edgenode.scene.mask import Mask
from edgenode.scene.sight import FROZEN
from edgenode.settings.watch import WatchSettings
from edgenode.watch.alerts import Alert
from edgenode.watch.classifier import check_labels
from edgenode.watch.delivery.destinations import notifiers, webhook_and_broker
from edgenode.watch.delivery.outbox import FOLDER, STATUS, SUFFIX, Outbox
from edgenode.watch.delivery.publisher import AlertPublisher
from edgenode.watch.delivery.sender import Sender, delivering
from edgenode.watch.delivery.topics import MqttTopics
from edgenode.watch.examiner import FrameExaminer
from edgenode.watch.problem_alerts import ProblemAlerts
from edgenode.watch.slug import slug
from edgenode.watch.sources.frames import Frame, SourceError
from edgenode.watch.sources.source import FrameSource, identify
from edgenode.watch.tls import pinned_certificate

# Subjects of problems.
WATCHER = "watcher"
_CLUSTER, _FRAME, _SOURCE, _FOLDER, _SETUP = "cluster", "frame", "source", "folder", "setup"
_POLL_S = 0.25

_log = logging.getLogger(__name__)


class UndeliveredError(EdgenodeError):
    """A source ended by itself, and some of its alerts were refused or still wait."""


def watch(
    folder: Folder,
    settings: WatchSettings,
    base: Path,
    stopping: threading.Event,
    problems: Problems,
    announce: Callable[[Alert], None] = lambda _: None,
    keep_trying: bool = False,
) -> None:
    """Runs until `stopping` is set, or the source ends. A relative source counts from `base`.

    With `keep_trying`, as under a node, a source that fails is a problem that is alerted, and is started again.
    """
    membership = folder.read_cluster().membership
    if not keep_trying:
        _open_source(folder, settings, base)
    identity = folder.identity(NODE, CLIENT, COORDINATOR, ADMIN)
    if not (member := membership.by_certificate.get(identity.certificate)):
        raise ClusterError(f"The key in {folder.path} is not on the cluster's membership list: join again.")
    people = notifiers(settings, identity.key)
    default_name, shown = identify(settings, base, identity.key)
    name = problems.name = settings.name or default_name
    watcher = {"watch": name, "source": shown, "member": member.name}
    with ExitStack() as stack:
        outbox = Outbox(folder.path / FOLDER / f"{slug(name)}{SUFFIX}", problems)
        stack.callback(outbox.close)
        topics = MqttTopics(membership.cluster_id, member.name, name)
        destinations = [*webhook_and_broker(settings, topics, outbox, problems), *people]
        publisher = AlertPublisher(outbox, [each.kind for each in destinations], watcher, announce)
        for kind in sorted(outbox.waiting_destinations() - set(publisher.destinations)):
            _log.warning("%s: alerts wait for the %s, which the settings no longer name.", name, kind)
        problems.clear_all()
        problem_alerts = ProblemAlerts(problems, publisher)
        problems.on_change = lambda: outbox.set_note(STATUS, watcher | {"problems": problems.current()})
        problems.on_change()
        stack.callback(outbox.set_note, STATUS, watcher)
        stack.callback(setattr, problems, "on_change", lambda: None)
        senders = [Sender(each, outbox, problems, problem_alerts.report_now) for each in destinations]
        stack.enter_context(delivering(senders))
        stack.enter_context(problem_alerts.running())
        running = _Watcher(folder, settings, base, stopping, problems, problem_alerts, publisher, senders)
        if keep_trying:
            running.keep_trying()
        else:
            running.try_once()


def report_failure(problems: Problems, subject: str, error: Exception) -> None:
    """For a watcher under a node, which is started again."""
    if isinstance(error, EdgenodeError | OSError):
        problems.report(subject, f"{error} It is tried again every {limits.DELIVERY_RETRY_MAX_S:g} s.")
    else:
        _log.error("%s failed", problems.name, exc_info=error)
        problems.report(subject, "It failed, and is started again: see the node's log.")


@dataclass
class _Watcher:
    """Reads the source of a watcher whose delivery is running already, so that its failures can be alerted."""

    folder: Folder
    settings: WatchSettings
    base: Path
    stopping: threading.Event
    problems: Problems
    problem_alerts: ProblemAlerts
    publisher: AlertPublisher
    senders: list[Sender]
    _reconnected_s: float = -math.inf

    def try_once(self) -> None:
        try:
            self._read(_open_source(self.folder, self.settings, self.base), waits_for_cluster=False)
        except EdgenodeError:
            with suppress(UndeliveredError):
                self._finish()
            raise
        self._finish()

    def keep_trying(self) -> None:
        while not self.stopping.is_set():
            source = None
            try:
                source = _open_source(self.folder, self.settings, self.base)
                self._read(source, waits_for_cluster=True)
                break
            except Exception as error:
                subject = WATCHER if source else _SOURCE if isinstance(error, SourceError) else _SETUP
                # A folder that was gone before a restart is still the same problem.
                is_known = subject == _SOURCE and _FOLDER in self.problems.by_subject()
                report_failure(self.problems, _FOLDER if is_known else subject, error)
            self.stopping.wait(limits.DELIVERY_RETRY_MAX_S)
        self._finish()

    def _read(self, source: FrameSource, waits_for_cluster: bool) -> None:
        settings, problems = self.settings, self.problems
        frames, mask = (
            source.frames(self.publisher.outbox, problems, self.stopping),
            _mask(settings),
        )
        problems.clear(_SOURCE)
        problems.clear(_SETUP)
        patience_s = limits.REPLAY_CLUSTER_TIMEOUT_S if source.ending and not waits_for_cluster else None
        with Client(self.folder.path) as client:
            examiner = FrameExaminer(client, settings, mask, self.publisher, self.problem_alerts)
            _log.info("%s: watching %s for %s.", problems.name, source.shown, ", ".join(settings.alert_on))
            refusal = None
            for frame in frames:
                if frame is None:
                    examiner.wait()
                    continue
                self.problem_alerts.forget_old_source()
                refusal = self._examine(examiner, frame, source, patience_s) or refusal
                problems.clear(WATCHER)
            if not self.stopping.is_set():
                examiner.finish(source.ending or "the stream ended")
                if refusal and not waits_for_cluster:
                    raise ImageError(f"Some frames went unexamined. {refusal}")

    def _examine(
        self, examiner: FrameExaminer, frame: Frame, source: FrameSource, patience_s: float | None
    ) -> ImageError | None:
        """Tries until the cluster answers, unless a camera has a newer frame by then. Gives a refusal, if any."""
        started_s = time.monotonic()
        while True:
            try:
                examiner.examine(frame)
            except ImageError as error:
                self.problems.report(_FRAME, f"Frames go unexamined. {error}")
                return error
            except EdgenodeError as error:
                self.problems.report(_CLUSTER, f"Frames go unexamined. {error}")
                if patience_s is not None and time.monotonic() - started_s >= patience_s:
                    sentence = f"The cluster examined no frame for {patience_s:g} s, so the rest is unread."
                    raise UnavailableError(f"{sentence} {error}") from None
                if source.is_live or self.stopping.wait(limits.DELIVERY_RETRY_MAX_S / 4):
                    return None
            else:
                self.problems.clear(_FRAME)
                if (
                    examiner.blindness == FROZEN
                    and time.monotonic() - self._reconnected_s > self.settings.frozen_s
                ):
                    self._reconnected_s = time.monotonic()
                    source.reconnect()
                elif not examiner.blindness:
                    self.problems.clear(_CLUSTER)
                return None

    def _finish(self) -> None:
        """Delivers what is left when the source has ended. A signal leaves it for the next start."""
        deadline_s, left = time.monotonic() + limits.FLUSH_TIMEOUT_S, 0
        # The second round tells of the destinations that recovered in the first.
        for _ in range(2):
            if self.stopping.is_set():
                return
            self.problem_alerts.settle()
            while left := self.publisher.outbox.flush(self.publisher.destinations, _POLL_S):
                if self.stopping.is_set() or time.monotonic() > deadline_s:
                    break
        if left and not self.stopping.is_set():
            raise UndeliveredError(
                f"The source has ended with {left} of its alerts undelivered: they go out when it is next watched."
            )
        if refusals := [each.last_refusal for each in self.senders if each.last_refusal]:
            raise UndeliveredError(" ".join(refusals))


def _open_source(folder: Folder, settings: WatchSettings, base: Path) -> FrameSource:
    check_labels(settings.alert_on, folder.read_cluster().membership.classes)
    source = FrameSource(settings, base)
    _mask(settings)
    for url in settings.urls():
        pinned_certificate(url)  # A bad file is reported now, and not when the first alert is due.
    return source


def _mask(settings: WatchSettings) -> Mask | None:
    return Mask(settings.mask) if settings.mask else None
