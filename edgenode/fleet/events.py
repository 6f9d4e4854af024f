"""Reading, marking and exporting the alerts of every camera."""

import base64
import os
from contextlib import suppress
from pathlib import Path

from edgenode.alerts import OVERRULED, START, Alert
from edgenode.errors import ClusterError, UnavailableError, UsageError
from edgenode.fleet.mirror import FleetMirror
from edgenode.records.events import EARLIER, AlertLog, MarkNote, numbered
from edgenode.records.marked_data import ExportSummary, write_data_set
from edgenode.records.record import MARK, Record, RecordAuthor, RecordDraft
from edgenode.text import listed


class FleetEvents:
    """The part of `Fleet` that is about alerts. An event is named by its id, or by that of one of its alerts."""

    _mirror: FleetMirror
    _log: tuple[int, AlertLog] | None = None

    def alerts(self, overruled: bool = False) -> list[Alert]:
        """Oldest first, without pictures. Each has its event's "mark": True, False or None."""
        self._mirror.refresh()
        log = self._read_log()
        shown = (each for each in log.alerts if overruled or each["type"] != OVERRULED)
        return [each | {"mark": (mark := log.mark(each)) and mark.is_true} for each in shown]

    def alert(self, event: str) -> Alert:
        """The event's first alert with all its pictures, as its watcher sent it and `edgenode verify` takes it."""
        alert, record = self._find_event(event)
        if not record or "frame" not in record.body.attachments:
            return dict(alert)

        def text(name: str) -> str:
            return base64.b64encode(self.picture(event, name)).decode()

        pictures = {name: text(name) for name in ("frame", "whole_frame") if name in record.body.attachments}
        earlier = []
        with suppress(UnavailableError):
            earlier = [text(name) for name in numbered(record, EARLIER)]
        return alert | pictures | {"earlier_frames": earlier}

    def picture_names(self, event: str) -> list[str]:
        """In the order in which they were taken."""
        if not (record := self._find_event(event)[1]):
            return []
        return numbered(record, EARLIER) + [
            each for each in ("whole_frame", "frame") if each in record.body.attachments
        ]

    def picture(self, event: str, name: str) -> bytes:
        """A JPEG. "frame" is what was voted on."""
        if not (record := self._find_event(event)[1]) or name not in self.picture_names(event):
            raise UsageError(f"The event {event} has no picture {name!r}.")
        if not (picture := self._mirror.attachment(record, name)):
            raise UnavailableError(f"No node in reach has that picture of the event {event}.")
        return picture

    def mark(self, event: str, is_true: bool | None, label: str | None = None) -> Alert:
        """None takes the mark away. `label` is the class that a false event really was. Gives the event's start."""
        mirror = self._mirror
        mirror.refresh()
        start, _ = self._find_event(event)
        if start["type"] != START:
            raise UsageError(
                f"{event} is no event that started, but of the type {start['type']}, so it takes no mark."
            )
        if not isinstance(is_true, bool | None):
            raise UsageError(f"A mark is True, False or None, not {is_true!r:.40}.")
        others = [each for each in mirror.session.membership.classes if each != start["label"]]
        if label is not None and (is_true is not False or label not in others):
            raise UsageError(
                f"Only a false event is marked as another class, which is one of {listed(others, 20)}."
            )
        draft = RecordDraft(
            start["member"], start["event"], MARK, None if is_true is None else MarkNote(is_true, label)
        )
        if start["member"] == mirror.watcher:
            mirror.store.write(RecordAuthor(mirror.folder, mirror.session.membership), draft)
        else:
            mirror.put([draft])
        return start | {"mark": is_true}

    def export(self, folder: str | os.PathLike[str]) -> ExportSummary:
        """Writes the marked events as class folders, which `model train` and a learner take."""
        mirror = self._mirror
        mirror.refresh()

        def attachment(record: Record, name: str) -> bytes | None:
            with suppress(ClusterError):  # Its owner keeps it, and the summary says that it is missing.
                return mirror.attachment(record, name)
            return None

        events = self._read_log().marked_events(attachment)
        if not all(each.frame for each in events) or not events:
            mirror.require_node()
        return write_data_set(events, mirror.session.membership.classes, Path(folder))

    def _read_log(self) -> AlertLog:
        store = self._mirror.store
        cursor, known = store.last_cursor(), self._log
        if known is None or known[0] != cursor:
            known = self._log = cursor, AlertLog(store.of_kinds(*AlertLog.KINDS))
        return known[1]

    def _find_event(self, event: str, may_refresh: bool = True) -> tuple[Alert, Record | None]:
        log = self._read_log()
        if alert := log.first_of(event):
            return alert, log.record(alert)
        if may_refresh:
            self._mirror.refresh()
            return self._find_event(event, may_refresh=False)
        self._mirror.require_node()
        raise UsageError(f"There is no event {event!r:.80}: take one's id from `edgenode alerts`.")
