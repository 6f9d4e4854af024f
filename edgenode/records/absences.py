"""The records by which peers agree that a camera is not watched, and that its destinations have been told."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

import msgspec

from edgenode.alerts import NODE_PROBLEM, PROBLEM, RECOVERED, Alert, new_alert
from edgenode.records.record import ABSENCE, RECEIPT, RETURN, Record

KINDS = (ABSENCE, RETURN, RECEIPT)

# By the alert's type and the destination's key: None if it was delivered, and otherwise why it was refused.
Receipts = dict[str, dict[str, str | None]]
_ZonedTime = Annotated[datetime, msgspec.Meta(tz=True)]


class AbsenceNote(msgspec.Struct, frozen=True):
    """What the peer wrote that first found a camera unwatched."""

    node: str
    camera: str
    source: str
    time: _ZonedTime
    reason: str
    destinations: tuple[str, ...]
    # Whether that peer reached no other node, so that the fault may have been its own.
    isolated: bool = False


class ReturnNote(msgspec.Struct, frozen=True):
    """The end of an absence. It has a cause if the camera is not back, but was removed."""

    time: _ZonedTime
    cause: str | None = None


@dataclass
class Absence:
    """One spell in which a camera went unwatched, with all that any peer has written about it."""

    event: str
    reported_by: str
    note: AbsenceNote
    ended: ReturnNote | None = None
    ended_by: str | None = None
    receipts: Receipts = field(default_factory=lambda: {PROBLEM: {}, RECOVERED: {}})

    def alert(self, kind: str) -> Alert:
        """Made here from a few fields, so that a liar cannot have an honest peer send an alert of its choosing."""
        note, reason = self.note, self.note.reason
        facts = {
            "watch": note.camera,
            "source": note.source,
            "member": note.node,
            "reported_by": self.reported_by,
        }
        facts |= {"problem": NODE_PROBLEM, "reason": reason, "cause": reason}
        alert = new_alert(kind, self.event, facts | {"delivery_problem": False})
        alert["time"] = note.time.isoformat(timespec="seconds")
        if kind == RECOVERED and self.ended:
            time = self.ended.time.isoformat(timespec="seconds")
            alert |= {"started": alert["time"], "time": time, "cause": self.ended.cause or reason}
        return alert


def read_absences(records: Iterable[Record]) -> list[Absence]:
    """Oldest first."""
    by_kind = defaultdict(list)
    for record in sorted(records, key=lambda each: each.body.version):
        by_kind[record.body.kind].append(record)
    found: dict[str, Absence] = {}
    for record in by_kind[ABSENCE]:
        if note := record.read(AbsenceNote):
            found.setdefault(record.body.subject, Absence(record.body.subject, record.body.owner, note))
    for record in by_kind[RETURN]:
        if (absence := found.get(record.body.subject)) and not absence.ended:
            absence.ended, absence.ended_by = record.read(ReturnNote), record.body.owner
    for record in by_kind[RECEIPT]:
        if absence := found.get(record.body.subject):
            for kind, told in absence.receipts.items():
                told |= (record.read(Receipts) or {}).get(kind, {})
    return list(found.values())
