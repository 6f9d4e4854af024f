"""All that a watcher needs to raise alerts and get them delivered, whether or not it has a source to read."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from threading import Event

from edgenode import alerts, limits
from edgenode.alerts import Alert
from edgenode.cluster.folder import Folder
from edgenode.errors import EdgenodeError
from edgenode.problems import Problems
from edgenode.records.events import unended_alerts
from edgenode.settings.watch import WatchSettings
from edgenode.text import slug
from edgenode.watch.archive import AlertArchive
from edgenode.watch.delivery.destinations import notifiers, webhook_and_broker
from edgenode.watch.delivery.outbox import EVENTS, FOLDER, PROBLEMS, SUFFIX, Outbox
from edgenode.watch.delivery.publisher import AlertPublisher
from edgenode.watch.delivery.sender import Sender, delivering
from edgenode.watch.delivery.topics import MqttTopics
from edgenode.watch.node_link import NodeLink
from edgenode.watch.problem_alerts import ProblemAlerts

_POLL_S = 0.25


class Alerting:
    """One watcher's outbox, archive and destinations. Only one process at a time can have them open."""

    def __init__(
        self,
        folder: Folder,
        settings: WatchSettings,
        shown_source: str,
        problems: Problems,
        announce: Callable[[Alert], None] = lambda _: None,
    ) -> None:
        assert settings.name
        self.name, self.problems, self.archive = settings.name, problems, AlertArchive(folder, problems)
        member = self._member = self.archive.author.member
        people = notifiers(settings, folder.identity(member.role).key)
        self.topics = MqttTopics(self.archive.membership.cluster_id, member.name, self.name)
        self._path: Path = folder.path / FOLDER / f"{slug(self.name)}{SUFFIX}"
        self._reviewed = 0
        with ExitStack() as stack:
            problems.clear_all()
            self.outbox = stack.enter_context(closing(Outbox(self._path, problems)))
            self.link = stack.enter_context(closing(NodeLink(folder, problems)))
            self.destinations = [*webhook_and_broker(settings, self.topics, self.outbox, problems), *people]
            watcher = {"watch": self.name, "source": shown_source, "member": member.name}
            kinds = [each.kind for each in self.destinations]
            self.publisher = AlertPublisher(self.outbox, kinds, watcher, announce, self.archive.keep)
            self.problem_alerts = ProblemAlerts(problems, self.publisher)
            self.senders = [
                Sender(each, self.outbox, problems, self.problem_alerts.report_now, self._await_copy)
                for each in self.destinations
            ]
            self.close = stack.pop_all().close

    @contextmanager
    def delivering(self) -> Iterator[None]:
        self.review_archive()
        with delivering(self.senders, self.outbox):
            yield

    def flush(self, stopping: Event, deadline_s: float) -> int:
        """Gives how many alerts still wait."""
        while left := self.outbox.flush(self.publisher.destinations, _POLL_S):
            if stopping.is_set() or time.monotonic() > deadline_s:
                break
        return left

    def review_archive(self) -> None:
        """Adds what it lacks, and closes what it has open that this outbox knows nothing of."""
        forgotten = []
        with self.publisher.storing, suppress(EdgenodeError):
            if self.archive.is_behind:
                self.archive.catch_up(self._path)
            if self.archive.is_behind or self._reviewed == (cursor := self.archive.store.last_cursor()):
                return
            notes = (self.outbox.note(key, {}).values() for key in (EVENTS, PROBLEMS))
            known = {alert["event"] for each in notes for alert in each}
            unended = unended_alerts(self.archive.store, self._member.name, self.name)
            forgotten = [each for each in unended if each["event"] not in known]
            self._reviewed = cursor
        for alert in forgotten:
            self.publisher.publish(alerts.ending(alert, alerts.FORGOTTEN), {})

    def _await_copy(self, alert: Alert) -> None:
        if alert["type"] == alerts.START and self.archive.is_shared:
            if self.publisher.storing.acquire(timeout=limits.COPY_WAIT_S):
                self.publisher.storing.release()
            self.link.await_copy(self._member.name)
