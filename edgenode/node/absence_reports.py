"""A node's part in noticing that some camera is not watched, which that camera's watcher cannot say itself."""

import asyncio
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timezone

from msgspec import structs

from edgenode import limits
from edgenode.alerts import REMOVED, START
from edgenode.consensus import liars_tolerated
from edgenode.errors import EdgenodeError
from edgenode.node.absence_rules import AbsenceTimer, is_out_of_reach
from edgenode.node.fleet_state import FleetState, name_tag
from edgenode.node.own_cameras import OwnCameras
from edgenode.node.refusals import RefusingPeers
from edgenode.problems import Problems
from edgenode.records.absences import Absence, AbsenceNote, ReturnNote
from edgenode.records.cameras import CameraEntry, removed_node_problem
from edgenode.records.events import unended_alerts
from edgenode.records.record import ABSENCE, RETURN, RecordDraft

_POLL_S = 1.0
_SUBJECT = "report of a camera"

_log = logging.getLogger(__name__)


class AbsenceReporter:
    """Writes the records of absences and returns. It needs no quorum: peers act in turn, unless one has already."""

    def __init__(
        self, state: FleetState, own: OwnCameras, refusing: RefusingPeers, problems: Problems
    ) -> None:
        self._state, self._cluster, self._own, self._problems = state, state.cluster, own, problems
        self._refusing = refusing
        self._timers: dict[tuple[str, str], AbsenceTimer] = {}
        problems.include(self._cameras_without_nodes)

    def turns(self, node: str) -> list[str]:
        """The order in which nodes act for a camera of `node`: first those that may send alerts, and itself last."""
        return sorted(self._state.nodes_in_reach(), key=lambda each: (not self.may_send(each), each == node))

    def may_send(self, node: str) -> bool:
        link = self._cluster.peers.links.get(node)
        return link.profile.fleet.accepts_cameras if link else self._state.accepts_cameras

    def is_long_absent(self, camera: CameraEntry) -> bool:
        timer = self._timers.get((camera.node, camera.name))
        return bool(timer and timer.should_report(0) and self._why_absent(camera))

    def _why_absent(self, camera: CameraEntry) -> str | None:
        cluster, node, reached = self._cluster, camera.node, self._state.nodes_in_reach()
        links, names = cluster.peers.links, [each.name for each in cluster.membership.nodes]
        if node not in names:
            return removed_node_problem(node)
        unwatched = f"It is not watched, although {node} is running: see `edgenode camera list`."
        if node == cluster.name:
            return None if camera.name in self._own.watched else unwatched
        if node in self._refusing.names:
            return None
        unreached = {
            name: [node] if name_tag(node) in links[name].profile.fleet.unreached else []
            for name in reached
            if name in links
        }
        unreached[cluster.name] = [] if node in links and links[node].up else [node]
        if is_out_of_reach(node, unreached, liars_tolerated(len(cluster.membership.voters))):
            doubt = (
                f" {cluster.name} reaches no other node, so the fault may be its own."
                if len(reached) == 1
                else ""
            )
            return f"Its node {node} is off, destroyed or out of reach, so nothing is heard from this camera.{doubt}"
        is_unwatched = node in reached and name_tag(camera.name) not in links[node].profile.fleet.watched
        return unwatched if is_unwatched else None

    async def keep_reporting(self) -> None:
        sampled_s = time.monotonic()
        while True:
            await asyncio.sleep(_POLL_S)
            step_s, sampled_s = time.monotonic() - sampled_s, time.monotonic()
            failure = None
            for draft in list(self._due(step_s)):
                try:
                    await self._state.write(await asyncio.to_thread(self._with_open_events, draft))
                except EdgenodeError as error:
                    failure = f"This node cannot tell of a camera that is not watched. {error}"
            if failure:
                self._problems.report(_SUBJECT, failure)
            else:
                self._problems.clear(_SUBJECT)

    def _due(self, step_s: float) -> Iterator[RecordDraft]:
        nodes = {node.name for each in self._cluster.file.epochs for node in each.nodes}
        cameras = {(each.node, each.name): each for each in self._state.cameras if each.node in nodes}
        self._timers = {key: self._timers.get(key) or AbsenceTimer() for key in cameras}
        known = defaultdict(list)
        for absence, camera in self._state.absences_with_cameras():
            if camera:
                known[camera.node, camera.name].append(absence)
            # Only its reporter says so, since a node that is catching up may have an absence before its camera.
            elif not absence.ended and absence.reported_by == self._cluster.name:
                yield self._draft(absence.event, RETURN, ReturnNote(_now(), REMOVED))
        for key, camera in cameras.items():
            yield from self._due_for(camera, known[key], step_s)

    def _due_for(self, camera: CameraEntry, absences: list[Absence], step_s: float) -> Iterator[RecordDraft]:
        own, turns, timer = (
            self._cluster.name,
            self.turns(camera.node),
            self._timers[camera.node, camera.name],
        )
        reason, open_ones = self._why_absent(camera), [each for each in absences if not each.ended]
        timer.update(bool(reason) if reason or camera.node in turns else None, bool(open_ones), step_s)
        if own not in turns:
            return
        rank = turns.index(own)
        if reason and not open_ones and timer.should_report(rank):
            is_isolated = len(turns) == 1 and camera.node != own
            note = AbsenceNote(
                camera.node,
                camera.name,
                camera.source[: limits.PROBLEM_MAX_CHARACTERS],
                _now(),
                reason,
                camera.destinations[: limits.NOTIFY_URLS_MAX + 2],
                is_isolated,
            )
            _log.warning("%s: %s", camera.name, reason)
            yield self._draft(secrets.token_hex(8), ABSENCE, note)
        ages_s = [(_now() - each.ended.time).total_seconds() for each in absences if each.ended]
        if timer.should_end(rank, sum(abs(each) < limits.ABSENCE_MEMORY_S for each in ages_s)):
            # Whether a node can be reached is for its peers to say.
            for absence in (each for each in open_ones if camera.node != own or each.reported_by == own):
                yield self._draft(absence.event, RETURN, ReturnNote(_now()))

    def _with_open_events(self, draft: RecordDraft) -> RecordDraft:
        """The device may have been destroyed before it could deliver their alerts."""
        if not isinstance(note := draft.content, AbsenceNote):
            return draft
        starts = [
            each
            for each in unended_alerts(self._state.store, note.node, note.camera)
            if each["type"] == START
        ]
        if not starts:
            return draft
        since = starts[-1]["time"].replace("T", " ").replace("+00:00", " UTC")
        reason = f"{note.reason} It was still seeing {starts[-1]['label']}, since {since}."
        return replace(draft, content=structs.replace(note, reason=reason[: limits.PROBLEM_MAX_CHARACTERS]))

    def _draft(self, event: str, kind: str, note: AbsenceNote | ReturnNote) -> RecordDraft:
        return RecordDraft(self._cluster.name, event, kind, note)

    def _cameras_without_nodes(self) -> list[str]:
        """On one node only, so that `status` says it once."""
        if self._state.nodes_in_reach()[:1] != [self._cluster.name]:
            return []
        lost = [each for each in self._state.cameras if each.node not in self._cluster.membership.by_name]
        return [f"{each.name}: {removed_node_problem(each.node)}" for each in lost]


def _now() -> datetime:
    return datetime.now(timezone.utc)
