"""Telling a camera's destinations of its absence and its return, in place of its own watcher."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass

from edgenode import limits
from edgenode.alerts import PROBLEM, RECOVERED
from edgenode.errors import EdgenodeError
from edgenode.node.absence_reports import AbsenceReporter
from edgenode.node.fleet_state import FleetState
from edgenode.node.subprocesses import run_job
from edgenode.problems import Problems
from edgenode.records.absences import Absence
from edgenode.records.cameras import DESTINATIONS, CameraEntry
from edgenode.records.record import RECEIPT, RecordDraft

_POLL_S = 0.5


@dataclass(frozen=True)
class _Undelivered:
    """One alert, and the destinations of which no peer has a receipt."""

    absence: Absence
    camera: CameraEntry
    kind: str
    keys: list[str]

    @property
    def id(self) -> tuple[str, str]:
        return self.absence.event, self.kind


class AbsenceSender:
    """Whoever reported it tries first. Until there is a receipt, the peers that may send take turns."""

    def __init__(self, state: FleetState, reporter: AbsenceReporter, problems: Problems) -> None:
        self._state, self._name, self._reporter = state, state.cluster.name, reporter
        self._due_s: dict[tuple[str, str], float] = {}
        self._failures: dict[tuple[str, str], list[str]] = {}
        # Held here too, so that a full disk does not make this node send an alert again and again.
        self._told: set[tuple[str, str, str]] = set()
        problems.include(self._problems)

    async def keep_sending(self) -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            waiting, now_s = {each.id: each for each in self._undelivered()}, time.monotonic()
            self._due_s = {
                key: self._due_s.get(key) or now_s + self._first_wait_s(each) for key, each in waiting.items()
            }
            self._failures = {key: each for key, each in self._failures.items() if key in waiting}
            if due := [each for key, each in waiting.items() if self._due_s[key] <= now_s][
                : limits.NODE_MAX_CAMERAS
            ]:
                for each in due:
                    self._due_s[each.id] = now_s + limits.ABSENCE_TURN_S * len(self._senders(each))
                await self._send(due)

    def _senders(self, waiting: _Undelivered) -> list[str]:
        """From the one that wrote the alert on."""
        absence = waiting.absence
        first = absence.reported_by if waiting.kind == PROBLEM else absence.ended_by
        names = filter(self._reporter.may_send, self._reporter.turns(waiting.camera.node))
        return sorted(dict.fromkeys([*names, self._name]), key=lambda each: each != first)

    def _first_wait_s(self, waiting: _Undelivered) -> float:
        return limits.ABSENCE_TURN_S * self._senders(waiting).index(self._name)

    def _undelivered(self) -> Iterator[_Undelivered]:
        for absence, camera in self._state.absences_with_cameras():
            note, receipts = absence.note, absence.receipts
            if not camera or (absence.ended and absence.ended.cause):
                continue
            keys = [each for each in camera.destinations if each in note.destinations]
            untold = {
                kind: [
                    key for key in keys if key not in told and (absence.event, kind, key) not in self._told
                ]
                for kind, told in receipts.items()
            }
            # What a node saw while it was cut off is no news once it is back.
            is_news = not note.isolated or (not absence.ended and self._reporter.is_long_absent(camera))
            if untold[PROBLEM] and is_news:
                yield _Undelivered(absence, camera, PROBLEM, untold[PROBLEM])
            if absence.ended and (
                keys := [each for each in untold[RECOVERED] if each not in untold[PROBLEM]]
            ):
                yield _Undelivered(absence, camera, RECOVERED, keys)

    async def _send(self, due: list[_Undelivered]) -> None:
        state = self._state
        try:
            jobs = []
            for each in due:
                packed = await asyncio.to_thread(state.store.attachment, each.camera.record, DESTINATIONS)
                settings = (packed or b"").decode(errors="replace")
                jobs.append({"alert": each.absence.alert(each.kind), "settings": settings, "keys": each.keys})
            request = {"cluster": state.cluster.membership.cluster_id.hex(), "deliveries": jobs}
            results = await run_job("edgenode.watch.jobs", "deliver", request, 4 * limits.DELIVERY_TIMEOUT_S)
            settled = []
            for each, outcomes in zip(due, results, strict=True):
                told = {key: error for key, (error, is_final) in outcomes.items() if is_final or not error}
                self._failures[each.id] = [error for key, (error, _) in outcomes.items() if key not in told]
                self._told |= {(*each.id, key) for key in told}
                settled += [(each, told)] if told else []
            for each, told in settled:
                receipts = each.absence.receipts
                receipts[each.kind] |= told
                await state.write(RecordDraft(self._name, each.absence.event, RECEIPT, receipts))
        except EdgenodeError as error:
            self._failures |= {each.id: [str(error)] for each in due}

    def _problems(self) -> Iterator[str]:
        newest = {(each.note.node, each.note.camera): each for each in self._state.absences}
        for camera in self._state.cameras:
            if absence := newest.get((camera.node, camera.name)):
                failures = [
                    each
                    for kind in absence.receipts
                    for each in self._failures.get((absence.event, kind), ())
                ]
                if absence.reported_by == self._name and not absence.ended:
                    failures += filter(None, absence.receipts[PROBLEM].values())
                yield from (
                    f"{camera.name}: An alert about its node is undelivered. {each}" for each in failures
                )
