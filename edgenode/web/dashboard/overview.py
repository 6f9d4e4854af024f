"""Everything that the page shows, gathered from the nodes and from this machine's folder."""

import base64
import contextlib
import threading
import time
from collections import deque
from dataclasses import asdict
from pathlib import Path
from typing import Any

from edgenode import limits
from edgenode.client.status import ClusterStatus
from edgenode.client.sync_client import Client
from edgenode.cluster.folder import Folder
from edgenode.errors import EdgenodeError
from edgenode.files import parse_versioned
from edgenode.watch.alerts import Alert
from edgenode.watch.delivery import outbox

DECISIONS_MAX = 10
ALERTS_MAX = 8
_PROGRESS_FORMAT = 1

Votes = dict[str, str | None]


class Overview:
    def __init__(self, client: Client, folder: Folder) -> None:
        self._client, self._folder = client, folder
        self._lock = threading.Lock()
        self._state: dict[str, Any] = {}
        self._gathered_s = 0.0
        self._height = 0
        self._decisions: list[dict[str, Any]] = []
        # Of the alerts on show, by id: where each is kept, and how each node voted.
        self._places: dict[str, tuple[Path, int]] = {}
        self._votes: dict[str, Votes | None] = {}

    def state(self) -> dict[str, Any]:
        with self._lock:
            if not self._state or time.monotonic() - self._gathered_s > limits.DASHBOARD_REFRESH_MIN_S:
                self._state, self._gathered_s = self._gather(), time.monotonic()
            return self._state

    def alert(self, key: str) -> Alert | None:
        """As it was sent."""
        place = self._places.get(key)
        return outbox.read_alert(*place) if place else None

    def frame(self, key: str) -> bytes | None:
        alert = self.alert(key) or {}
        picture = alert.get("whole_frame") or alert.get("frame")
        return base64.b64decode(picture) if picture else None

    def _look_up_votes(self, node: str, height: int, request_id: str) -> Votes | None:
        """Each voter's own label, or None if the decision has left the node's history."""
        for entry in self._client.history(node=node, after_height=height - 1):
            if entry.request_id == request_id:
                return entry.votes
            if entry.height > height:
                break
        return None

    def _gather(self) -> dict[str, Any]:
        status, notices = self._client.status(), list[str]()
        witness = _most_advanced(status)
        if witness and witness[0] != self._height:
            with contextlib.suppress(
                EdgenodeError
            ):  # The last ones stay on show, and the next call tries again.
                entries = self._client.history(node=witness[1], last_blocks=DECISIONS_MAX)
                self._decisions = [asdict(entry) for entry in reversed(deque(entries, DECISIONS_MAX))]
                self._height = witness[0]
        alerts = self._read_alerts(notices, witness[1] if witness else None)
        return {
            "time_s": time.monotonic(),
            "cluster": status.to_json(),
            "decisions": self._decisions,
            "alerts": alerts,
            "training": self._read_training(notices),
            "notices": notices,
            "photo_max_bytes": limits.IMAGE_MAX_BYTES,
        }

    def _read_alerts(self, notices: list[str], witness: str | None) -> list[Alert]:
        found: list[tuple[Alert, Path]] = []
        ended: dict[str, str] = {}
        pattern, root = f"{outbox.FOLDER}/*{outbox.SUFFIX}", self._folder.path
        for path in sorted([*root.glob(pattern), *root.glob(f"nodes/*/{pattern}")]):
            try:
                record = outbox.read_outbox(path, 2 * ALERTS_MAX)
            except EdgenodeError as error:
                notices.append(str(error))
                continue
            watcher = record.notes.get(outbox.STATUS, {})
            notices += [f"{watcher['watch']}: {problem}" for problem in watcher.get("problems", ())]
            ended |= {alert["event"]: alert["time"] for alert in record.alerts if alert["type"] == "end"}
            found += [(alert, path) for alert in record.alerts if alert["type"] != "end"]
        shown = sorted(found, key=lambda each: each[0]["time"], reverse=True)[:ALERTS_MAX]
        self._places = {alert["id"]: (path, alert["number"]) for alert, path in shown}
        self._votes = {key: votes for key, votes in self._votes.items() if key in self._places}
        for alert, _ in shown:
            if witness and alert.pop("certificate", None) and alert["id"] not in self._votes:
                with contextlib.suppress(EdgenodeError):
                    self._votes[alert["id"]] = self._look_up_votes(
                        witness, alert["height"], alert["request_id"]
                    )
        return [
            alert | {"votes": self._votes.get(alert["id"]), "ended": ended.get(alert["event"])}
            for alert, _ in shown
        ]

    def _read_training(self, notices: list[str]) -> dict[str, Any] | None:
        path = self._folder.path / "training" / "progress.json"
        try:
            if path.stat().st_size > limits.PROGRESS_MAX_BYTES:
                raise EdgenodeError(
                    f"{path} is past the limit of {limits.PROGRESS_MAX_BYTES // limits.MIB} MiB."
                )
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


def _most_advanced(status: ClusterStatus) -> tuple[int, str] | None:
    return max(((node.height or 0, node.name) for node in status.nodes if node.up), default=None)
