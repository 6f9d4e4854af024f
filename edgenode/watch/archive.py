"""Putting a folder's alerts among its records, where they outlast the outbox and other members can read them."""

from collections.abc import Sequence
from pathlib import Path

from edgenode import limits
from edgenode.alerts import Alert
from edgenode.cluster.folder import Folder
from edgenode.errors import EdgenodeError
from edgenode.membership import NODE
from edgenode.problems import Problems
from edgenode.records.events import alert_draft
from edgenode.records.record import RecordAuthor
from edgenode.records.store import RecordStore
from edgenode.settings.node import accepts_cameras, read_settings
from edgenode.watch.delivery.outbox import FOLDER, SUFFIX, read_alert, read_outbox

_SUBJECT = "alert history"


class AlertArchive:
    """The alerts of one folder's watchers. A fault here is a problem, and never holds up an alert."""

    def __init__(self, folder: Folder, problems: Problems) -> None:
        self.folder, self.store, self._problems = folder, RecordStore(folder.path), problems
        self.membership = folder.read_cluster().membership
        self.author = RecordAuthor(folder, self.membership)
        self.is_shared = self.author.member.role == NODE and accepts_cameras(folder, read_settings(folder))
        # Whether an outbox may hold alerts that are missing here.
        self.is_behind = True

    def keep(self, alert: Alert, examples: Sequence[bytes] = ()) -> None:
        try:
            self.store.write(self.author, alert_draft(alert, examples, self.is_shared))
        except EdgenodeError as error:
            self._note_failure(error)

    def catch_up(self, outbox: Path) -> None:
        """For alerts that the disk refused, that a crash came between, or that an earlier release stored."""
        self.is_behind = False
        try:
            for head in reversed(read_outbox(outbox, limits.OUTBOX_MAX_ALERTS).alerts):
                key = head.get("member"), head.get("event"), head.get("type")
                is_missing = key[0] == self.author.member.name and not self.store.find(*map(str, key))
                if is_missing and (alert := read_alert(outbox, head["number"])):
                    self.keep(alert)
        except EdgenodeError as error:
            self._note_failure(error)
        if not self.is_behind:
            self._problems.clear(_SUBJECT)

    def catch_up_all(self) -> None:
        for outbox in sorted((self.folder.path / FOLDER).glob(f"*{SUFFIX}")):
            self.catch_up(outbox)

    def _note_failure(self, error: EdgenodeError) -> None:
        self.is_behind = True
        self._problems.report(_SUBJECT, f"Alerts go out, but `edgenode alerts` may lack them. {error}")
