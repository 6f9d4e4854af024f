"""Everything that the page shows, gathered from the nodes and from this machine's folder."""

import base64
import contextlib
import threading
import time
from collections import deque
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path
from typing import Any

from edgenode import limits
from edgenode.client.status import ClusterStatus
from edgenode.client.sync_client import Client
from edgenode.cluster.folder import Folder
from edgenode.errors import EdgenodeError
from edgenode.files import parse_versioned
from edgenode.watch.alerts import END, RECOVERED, Alert, main_picture
from edgenode.watch.delivery import outbox

DECISIONS_MAX = 10
ALERTS_MAX = 8
_PROGRESS_FORMAT = 1


class PageState:
    """What the page shows. However many threads ask, it is gathered at most once in DASHBOARD_REFRESH_MIN_S."""

    def __init__(self, client: Client, folder: Folder) -> None:
        self._client, self._folder = client, folder
        self._lock = threading.Lock()
        self._state: dict[str, Any] = {}
        self._gathered_s = 0.0
        self._height = 0
        self._decisions: list[dict[str, Any]] = []
        # Of the alerts on show, by id: where each is kept, how each node voted, and its pictures' names.
        self._locations: dict[str, tuple[Path, int]] = {}
        self._votes: dict[str, dict[str, str | None] | None] = {}
        self._pictures: dict[str, list[str]] = {}

    def current(self) -> dict[str, Any]:
        with self._lock:
            if not self._state or time.monotonic() - self._gathered_s > limits.DASHBOARD_REFRESH_MIN_S:
                self._state, self._gathered_s = self._gather(), time.monotonic()
            return self._state

    def alert(self, alert_id: str) -> Alert | None:
        """One of the alerts on show, whole, as it was sent."""
        location = self._locations.get(alert_id)
        return outbox.read_alert(*location) if location else None

    def frame(self, alert_id: str, which: str) -> bytes | None:
        """An alert's main picture, or with `which` the one that is named so in its "pictures"."""
        alert = self.alert(alert_id) or {}
        if not which:
            return main_picture(alert)
        picture = _pictures(alert).get(which)
        return base64.b64decode(picture) if picture else None

    def _gather(self) -> dict[str, Any]:
        status, notices = self._client.status(), list[str]()
        running = [(node.height or 0, node.name) for node in status.nodes if node.up]
        height, furthest = max(running, default=(0, None))
        if furthest and height != self._height:
            # If this fails, the last decisions stay on show, and the next call tries again.
            with contextlib.suppress(EdgenodeError):
                entries = self._client.history(node=furthest, last_blocks=DECISIONS_MAX)
                self._decisions = [asdict(entry) for entry in reversed(deque(entries, DECISIONS_MAX))]
                self._height = height
        return {
            "time_s": time.monotonic(),
            "cluster": status.to_json(),
            "decisions": self._decisions,
            "alerts": self._read_alerts(status, furthest, notices),
            "training": self._read_training(notices),
            "notices": notices,
            "photo_max_bytes": limits.IMAGE_MAX_BYTES,
        }

    def _read_alerts(self, status: ClusterStatus, node: str | None, notices: list[str]) -> list[Alert]:
        """The newest alerts, each with its votes as `node`'s history has them."""
        found: list[tuple[Alert, Path]] = []
        pattern, root = f"{outbox.FOLDER}/*{outbox.SUFFIX}", self._folder.path
        for path in sorted([*root.glob(pattern), *root.glob(f"nodes/*/{pattern}")]):
            try:
                stored = outbox.read_outbox(path, 2 * ALERTS_MAX)
            except EdgenodeError as error:
                notices.append(str(error))
            else:
                notices += _unreported_problems(stored.notes.get(outbox.STATUS, {}), status)
                found += [(alert, path) for alert in stored.alerts]
        ends = {alert["event"]: alert for alert, _ in found if alert["type"] in (END, RECOVERED)}
        found.sort(key=lambda each: each[0]["time"], reverse=True)
        shown = [(alert, path) for alert, path in found if alert["type"] not in (END, RECOVERED)][:ALERTS_MAX]
        self._locations = {alert["id"]: (path, alert["number"]) for alert, path in shown}
        self._votes = {key: votes for key, votes in self._votes.items() if key in self._locations}
        self._pictures = {key: names for key, names in self._pictures.items() if key in self._locations}
        for alert, _ in shown:
            if alert["id"] not in self._pictures:
                with contextlib.suppress(EdgenodeError):
                    self._pictures[alert["id"]] = list(_pictures(self.alert(alert["id"]) or {}))
            if alert.pop("certificate", None) and node and alert["id"] not in self._votes:
                with contextlib.suppress(EdgenodeError):
                    self._votes[alert["id"]] = self._look_up_votes(alert, node)
            end = ends.get(alert["event"], {})
            alert.update(votes=self._votes.get(alert["id"]), pictures=self._pictures.get(alert["id"], []))
            alert.update(ended=end.get("time"), cause=end.get("cause"))
        return [alert for alert, _ in shown]

    def _look_up_votes(self, alert: Alert, node: str) -> dict[str, str | None] | None:
        """Each voter's own label, or None if the decision has left the node's history."""
        history = self._client.history(node=node, after_height=alert["height"] - 1)
        block = takewhile(lambda entry: entry.height <= alert["height"], history)
        return next((entry.votes for entry in block if entry.request_id == alert["request_id"]), None)

    def _read_training(self, notices: list[str]) -> dict[str, Any] | None:
        path = self._folder.path / "training" / "progress.json"
        try:
            limits.check_bytes(path.stat().st_size, limits.PROGRESS_MAX_BYTES, str(path), EdgenodeError)
            progress = parse_versioned(path.read_bytes(), str(path), _PROGRESS_FORMAT, EdgenodeError)
            rounds = progress.get("rounds")
            if not isinstance(rounds, list) or not all(isinstance(each, dict) for each in rounds):
                raise EdgenodeError(f"{path} is damaged: it has no list of rounds.")
            return progress
        except FileNotFoundError:
            pass
        except (EdgenodeError, OSError) as error:
            notices.append(str(error))
        return None


def _pictures(alert: Alert) -> dict[str, str]:
    """By name, in the order in which they were taken."""
    earlier = {f"earlier-{index}": each for index, each in enumerate(alert.get("earlier_frames", ()))}
    named = earlier | {"whole": alert.get("whole_frame"), "voted": alert.get("frame")}
    return {name: picture for name, picture in named.items() if picture}


def _unreported_problems(watcher: dict[str, Any], status: ClusterStatus) -> list[str]:
    """The problems in a watcher's outbox that its node's status lacks, as all of a standalone watcher's do."""
    reported = [each for node in status.nodes if node.name == watcher.get("member") for each in node.problems]
    problems = [f"{watcher['watch']}: {problem}" for problem in watcher.get("problems", ())]
    return [each for each in problems if each[: limits.PROBLEM_MAX_CHARACTERS] not in reported]
