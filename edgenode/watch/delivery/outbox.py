"""A watcher's file: the alerts that wait for each destination, and what a restart has to know."""

import json
import sqlite3
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgenode import limits
from edgenode.alerts import END, START, Alert, without_pictures
from edgenode.errors import EdgenodeError
from edgenode.files import locked, refuse_newer
from edgenode.problems import Problems

FORMAT = 1
FOLDER, SUFFIX = "watch", ".sqlite"
# The keys of the notes. The values of EVENTS are the starts of the open events, without pictures.
# Its keys are their ids, or in an outbox of release 0.1 their classes.
EVENTS = "events"
# The alert of each open problem, by subject; and the sentence on each destination that refused its last alert.
PROBLEMS, REFUSALS = "problems", "refusals"
# When a late frame of the open events was taken, in seconds since 1970.
LAST_FRAME = "last frame"
# The retained MQTT topics that were announced for the classes and for Home Assistant.
RETAINED = "retained"
# The sentence and the time of the last loss, by its problem's subject; and since when each destination that alerts
# wait for has been missing from the settings.
LOSSES, UNNAMED_SINCE = "losses", "unnamed since"
# The longest pauses between the photos of a folder.
PAUSES = "pauses"
# The subjects of problems.
_DISK, FULL, DAMAGE, GIVEN_UP = "disk", "outbox", "outbox file", "delivery"
# An alert's head is the alert without its pictures. Its delivery is a JSON object of PENDING, DELIVERED or a
# refusal, by destination. It has a table of its own, so that a change does not write the pictures again.
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE alerts (number INTEGER PRIMARY KEY, head TEXT NOT NULL, body BLOB NOT NULL);
CREATE TABLE deliveries (number INTEGER PRIMARY KEY, delivery TEXT NOT NULL);
CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_PHOTOS_SCHEMA = "CREATE TABLE IF NOT EXISTS photos (key INTEGER PRIMARY KEY)"
_BODY_QUERY = "SELECT body FROM alerts WHERE number = ?"
_KEYS = {"alerts": "number", "deliveries": "number", "notes": "key", "photos": "key"}
PENDING, DELIVERED = "pending", "delivered"


@dataclass
class _StoredAlert:
    """What is kept in memory of an alert: its head, its size in bytes, and its delivery to each destination."""

    head: Alert
    size: int
    delivery: dict[str, str]
    on_disk: bool


class Outbox:
    """One watcher's alerts and notes, in SQLite. Threads may share it, but only one process can have it open.

    An alert does not wait for the disk: what the disk refuses stays in memory, and is written when it can be.
    """

    # The keys of the photos of a folder that have been classified.
    photos: set[int]

    def __init__(self, path: Path, problems: Problems) -> None:
        self._path, self.problems = path, problems
        # Whoever changes a note by reading and then setting it holds this.
        self.lock = threading.RLock()
        self._changed = threading.Condition(self.lock)
        # By table and key: the rest of a row, or None for one to delete.
        self._unsaved: dict[tuple[str, int | str], tuple[Any, ...] | None] = {}
        path.parent.mkdir(mode=0o700, exist_ok=True)
        busy = EdgenodeError(
            f"{path.stem} is already being watched: stop that watcher, or give this one another name."
        )
        with ExitStack() as stack:
            stack.enter_context(locked(path.with_suffix(".lock"), busy))
            self._load()
            self._file_lock = stack.pop_all()

    def close(self) -> None:
        with self._changed, self._file_lock:
            self.save()
            self._database.close()

    def add(self, alert: Alert, destinations: Collection[str], notes: Mapping[str, Any]) -> None:
        """The alert and the notes are saved together, so that a crash neither repeats a start nor loses an end."""
        body, delivery = json.dumps(alert).encode(), dict.fromkeys(destinations, PENDING)
        head = without_pictures(alert)
        with self._changed:
            self._last += 1
            self._entries[self._last] = _StoredAlert(head, len(body), delivery, on_disk=False)
            self._unsaved["alerts", self._last] = (json.dumps(head), body)
            self._unsaved["deliveries", self._last] = (json.dumps(delivery),)
            self._changed.notify_all()
            lost = self._trim()
            self._save_notes(notes)
            if lost:
                self.record_loss(FULL, f"The outbox is full, so its oldest {lost} are dropped undelivered.")

    def oldest(self, destination: str, wait_s: float) -> tuple[int, Alert] | None:
        """The next alert that waits for `destination`, with its number."""
        with self._changed:
            pending = self._changed.wait_for(lambda: self._pending([destination]), wait_s)
            alert = self.whole_alert(pending[0]) if pending else None
            return None if alert is None else (pending[0], alert)

    def waiting(self, destination: str) -> dict[int, Alert]:
        """All that wait for it, by number, oldest first and without pictures."""
        with self._changed:
            return {number: self._entries[number].head for number in self._pending([destination])}

    def whole_alert(self, number: int) -> Alert | None:
        """None if it was dropped. Of a damaged one, the copy without pictures is left."""
        with self._changed:
            if not (entry := self._entries.get(number)):
                return None
            try:
                unsaved = self._unsaved.get(("alerts", number))
                row = unsaved or self._database.execute(_BODY_QUERY, (number,)).fetchone()
                return _json_object(row[-1])
            except (sqlite3.Error, TypeError, ValueError):
                self._drop_pictures(number)
                self.record_loss(
                    DAMAGE, f"An alert in {self._path} is damaged, so it goes without its pictures."
                )
                return entry.head

    def record_loss(self, subject: str, sentence: str) -> None:
        """The problem outlasts a restart, until `review_losses` ends it."""
        with self._changed:
            loss = {"sentence": sentence, "time_s": time.time()}
            self._save_notes({LOSSES: self.note(LOSSES, {}) | {subject: loss}})
            self.problems.report(subject, sentence)

    def give_up(self, destination: str, outcome: str) -> None:
        """Settles all that waits for it, in one write."""
        with self._changed:
            for number in self._pending([destination]):
                self._set_outcome(number, destination, outcome)
            self.save()

    def settle(self, number: int, destination: str, outcome: str, refusal: str | None = None) -> None:
        """`refusal` is kept in the note REFUSALS until the destination accepts an alert."""
        with self._changed:
            refusals = dict(self.note(REFUSALS, {}))
            if refusal:
                refusals[destination] = refusal
            elif outcome == DELIVERED:
                refusals.pop(destination, None)
            self._set_outcome(number, destination, outcome)
            self._save_notes({} if refusals == self.note(REFUSALS, {}) else {REFUSALS: refusals})

    def open_for(self, destination: str) -> list[Alert]:
        """The events that are open as far as `destination` has been told, which lags while its alerts wait."""
        with self._changed:
            events = {start["event"]: start for start in self.note(EVENTS, {}).values()}
            for number in reversed(self._pending([destination])):
                head = self._entries[number].head
                if head["type"] == END:
                    events[head["event"]] = head | {"time": head["started"]}
                elif head["type"] == START:
                    events.pop(head["event"], None)
            return list(events.values())

    def waiting_destinations(self) -> set[str]:
        with self._changed:
            deliveries = [entry.delivery for entry in self._entries.values()]
            return {name for each in deliveries for name, outcome in each.items() if outcome == PENDING}

    def flush(self, destinations: Collection[str], wait_s: float) -> int:
        """Waits until nothing waits for them, and gives how many alerts are left."""
        with self._changed:
            self._changed.wait_for(lambda: not self._pending(destinations), wait_s)
            return len(self._pending(destinations))

    def note(self, key: str, default: Any) -> Any:
        return self._notes.get(key, default)

    def set_note(self, key: str, value: Any) -> None:
        with self._changed:
            if self._notes.get(key) != value:
                self._save_notes({key: value})

    def note_photos(self, classified: Iterable[int], forgotten: Iterable[int] = ()) -> None:
        with self._changed:
            for key in classified:
                self.photos.add(key)
                self._unsaved["photos", key] = ()
            for key in forgotten:
                self.photos.discard(key)
                self._unsaved["photos", key] = None
            self.save()

    def save(self) -> None:
        """Everything or nothing, so that the file never holds an open event without its start."""
        with self._changed:
            if not self._unsaved:
                return
            try:
                with self._database as database:
                    for (table, key), rest in self._unsaved.items():
                        if rest is None:
                            database.execute(f"DELETE FROM {table} WHERE {_KEYS[table]} = ?", (key,))
                        else:
                            database.execute(
                                f"REPLACE INTO {table} VALUES (?{', ?' * len(rest)})", (key, *rest)
                            )
            except sqlite3.Error as cause:
                effect = "Alerts still go out, but a restart loses them."
                self.problems.report(_DISK, f"{self._path} cannot be written ({cause}). {effect}")
            else:
                self._unsaved.clear()
                for entry in self._entries.values():
                    entry.on_disk = True
                self.problems.clear(_DISK)

    def _set_outcome(self, number: int, destination: str, outcome: str) -> None:
        if entry := self._entries.get(number):
            entry.delivery[destination] = outcome
            self._unsaved["deliveries", number] = (json.dumps(entry.delivery),)
            self._changed.notify_all()

    def _save_notes(self, notes: Mapping[str, Any]) -> None:
        self._notes |= notes
        self._unsaved |= {("notes", key): (json.dumps(value),) for key, value in notes.items()}
        self.save()

    def _load(self) -> None:
        try:
            self._open()
        except sqlite3.OperationalError as cause:
            raise EdgenodeError(f"{self._path} cannot be opened: {cause}.") from None
        except (sqlite3.DatabaseError, ValueError) as cause:
            self._database.close()
            kept = self._path.replace(self._path.with_suffix(".damaged"))
            self._open()
            effect = (
                f"Alerts that waited in it are not sent. It is kept as {kept.name}, and a new one is begun."
            )
            self.record_loss(DAMAGE, f"{self._path} was damaged ({cause}). {effect}")

    def _open(self) -> None:
        database = self._database = sqlite3.connect(self._path, check_same_thread=False)
        # With the default, a power cut just after a commit can bring the journal back, which undoes it.
        database.execute("PRAGMA synchronous = EXTRA")
        if not _check_format(database, self._path):
            database.executescript(_SCHEMA)
        database.execute(_PHOTOS_SCHEMA)
        self.photos = {key for (key,) in database.execute("SELECT key FROM photos")}
        self._notes = _read_notes(database)
        rows = database.execute(
            "SELECT number, head, length(body), delivery FROM alerts JOIN deliveries USING (number)"
        )
        self._entries: dict[int, _StoredAlert] = {}
        self._last = 0
        for number, head, size, delivery in sorted(rows):
            self._last = number
            try:
                self._entries[number] = _StoredAlert(
                    _json_object(head), size, _json_object(delivery), on_disk=True
                )
            except (TypeError, ValueError):
                self._unsaved["alerts", number] = self._unsaved["deliveries", number] = None
        if self._unsaved:
            self.record_loss(DAMAGE, f"An alert in {self._path} is damaged, so it is dropped.")

    def _pending(self, destinations: Collection[str]) -> list[int]:
        entries = self._entries.items()
        return [number for number, entry in entries if PENDING in map(entry.delivery.get, destinations)]

    def _trim(self) -> str | None:
        """Forgets what is past a limit: finished alerts first, then the oldest pictures, then the oldest alerts.

        Gives "pictures" or "alerts" if any were lost undelivered.
        """
        entries = self._entries
        finished = [number for number, entry in entries.items() if PENDING not in entry.delivery.values()]
        for number in finished[: -limits.OUTBOX_MAX_FINISHED]:
            self._drop(number)
        lost = self._fit(list(entries), limits.OUTBOX_MAX_ALERTS, limits.OUTBOX_MAX_BYTES)
        unsaved = [number for number, entry in entries.items() if not entry.on_disk]
        return self._fit(unsaved, limits.OUTBOX_MAX_UNSAVED, limits.OUTBOX_MAX_UNSAVED_BYTES) or lost

    def _fit(self, numbers: list[int], max_count: int, max_bytes: int) -> str | None:
        """The newest alert is always kept whole."""
        count, size = len(numbers), sum(self._entries[number].size for number in numbers)
        older = {number: self._entries[number] for number in numbers if number != self._last}
        waiting = {number: entry for number, entry in older.items() if PENDING in entry.delivery.values()}
        for number in sorted(older.keys() - waiting.keys()):
            if count > max_count or size > max_bytes:
                count, size = count - 1, size - self._drop(number)
        lost = None
        for number, entry in waiting.items():
            if size > max_bytes and len(json.dumps(entry.head)) < entry.size:
                size, lost = size - self._drop_pictures(number), "pictures"
        for number in waiting:
            if count > max_count or size > max_bytes:
                count, size, lost = count - 1, size - self._drop(number), "alerts"
        return lost

    def _drop_pictures(self, number: int) -> int:
        """Gives the bytes that are freed."""
        entry = self._entries[number]
        head = json.dumps(entry.head)
        freed, entry.size = entry.size - len(head), len(head)
        self._unsaved["alerts", number] = (head, head.encode())
        return freed

    def _drop(self, number: int) -> int:
        """Gives the bytes that are freed."""
        entry = self._entries.pop(number)
        if entry.on_disk:
            self._unsaved["alerts", number] = self._unsaved["deliveries", number] = None
        else:
            del self._unsaved["alerts", number], self._unsaved["deliveries", number]
        return entry.size


@dataclass(frozen=True)
class OutboxContents:
    """The notes and the latest alerts of an outbox, as another process reads them while the watcher runs."""

    notes: dict[str, Any]
    # Newest first, without pictures. Each has its "number" and "delivery" added.
    alerts: list[Alert]


def read_outbox(path: Path, count: int) -> OutboxContents:
    with _reading(path) as database:
        query = "SELECT number, head, delivery FROM alerts JOIN deliveries USING (number) ORDER BY number DESC LIMIT ?"
        alerts = [
            json.loads(head) | {"number": number, "delivery": json.loads(delivery)}
            for number, head, delivery in database.execute(query, (count,)).fetchall()
        ]
        return OutboxContents(_read_notes(database), alerts)


def read_alert(path: Path, number: int) -> Alert | None:
    with _reading(path) as database:
        row = database.execute(_BODY_QUERY, (number,)).fetchone()
        return json.loads(row[0]) if row else None


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            _check_format(database, path)
            yield database
    except (sqlite3.Error, ValueError) as cause:
        raise EdgenodeError(f"{path} cannot be read: {cause}.") from None


def _check_format(database: sqlite3.Connection, path: Path) -> int:
    found: int = database.execute("PRAGMA user_version").fetchone()[0]
    refuse_newer(found, str(path), FORMAT, EdgenodeError)
    return found


def _json_object(text: str | bytes) -> dict[str, Any]:
    if not isinstance(value := json.loads(text), dict):
        raise ValueError("it is no JSON object")
    return value


def _read_notes(database: sqlite3.Connection) -> dict[str, Any]:
    return {key: json.loads(value) for key, value in database.execute("SELECT key, value FROM notes")}
