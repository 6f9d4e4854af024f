"""A folder's records and their attachments, in one SQLite file that its processes share."""

import logging
import os
import secrets
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from edgenode import limits
from edgenode.alerts import START
from edgenode.errors import EdgenodeError
from edgenode.files import refuse_newer
from edgenode.records.record import (
    ABSENCE,
    CAMERA,
    MARK,
    MASK,
    RECEIPT,
    RETURN,
    Record,
    RecordAuthor,
    RecordDraft,
)
from edgenode.wire import fleet_pb2 as wire

FILE_NAME, FORMAT = "fleet.sqlite", 1
_BUSY_TIMEOUT_S = 10.0
# A store's cursors begin at a random multiple of this, so that one of a lost store fits no other.
_CURSORS = 2**32
# Past a limit, the subjects of the lowest priority go first, and among those the oldest.
_PRIORITIES = {MARK: 1, ABSENCE: 1, RETURN: 1, RECEIPT: 1, CAMERA: 3, MASK: 3}
_RECENT_PRIORITY = 2
# A record's cursor rises when it gains an attachment, so that peers list it again.
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS records (
    cursor INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, owner TEXT NOT NULL, subject TEXT NOT NULL,
    kind TEXT NOT NULL, priority INTEGER NOT NULL, shared INTEGER NOT NULL, signed BLOB NOT NULL,
    UNIQUE (kind, owner, subject));
CREATE INDEX IF NOT EXISTS subjects ON records (owner, subject, priority, digest);
CREATE TABLE IF NOT EXISTS attachments (
    digest BLOB NOT NULL REFERENCES records (digest) ON DELETE CASCADE, name TEXT NOT NULL,
    owner TEXT NOT NULL, size INTEGER NOT NULL, content BLOB NOT NULL, PRIMARY KEY (digest, name));
CREATE INDEX IF NOT EXISTS sizes ON attachments (owner, size);
CREATE TABLE IF NOT EXISTS cursors (source TEXT PRIMARY KEY, cursor INTEGER NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_FIND = "SELECT signed FROM records WHERE owner = ? AND subject = ? AND kind = ?"
_OF_SUBJECT = "FROM records WHERE owner = ? AND subject = ?"

_log = logging.getLogger(__name__)


class RecordStore:
    """Each call is one transaction on a connection of its own. The file is made by the first write."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME

    def add(self, records: Iterable[tuple[Record, Mapping[str, bytes]]]) -> None:
        """Keeps each that is newer than the one stored, and any attachments that a stored one lacks."""
        with self._transaction(writes=True) as database:
            owners = {record.body.owner for record, files in records if _add(database, record, files)}
            for owner in owners:
                _trim(database, owner)

    def write(self, author: RecordAuthor, draft: RecordDraft) -> None:
        previous = self.find(draft.owner, draft.subject, draft.kind)
        self.add([(author.sign(draft, previous), draft.attachments or {})])

    def find(self, owner: str, subject: str, kind: str) -> Record | None:
        with self._transaction() as database:
            row = database.execute(_FIND, (owner, subject, kind)).fetchone()
        return Record(row[0]) if row else None

    def of_kinds(self, *kinds: str, owner: str | None = None) -> list[Record]:
        query = f"SELECT signed FROM records WHERE kind IN ({','.join('?' * len(kinds))}) AND owner = ifnull(?, owner)"
        with self._transaction() as database:
            return [Record(signed) for (signed,) in database.execute(query, (*kinds, owner))]

    def unpaired(self, owner: str, kind: str, other_kind: str) -> list[Record]:
        """The records of a kind whose subjects have none of the other kind."""
        of_kind = "FROM records WHERE kind = ? AND owner = ?"
        query = f"SELECT signed {of_kind} AND subject NOT IN (SELECT subject {of_kind})"
        with self._transaction() as database:
            return [Record(signed) for (signed,) in database.execute(query, (kind, owner, other_kind, owner))]

    def by_digest(self, digests: Iterable[bytes]) -> dict[bytes, Record]:
        query = "SELECT signed FROM records WHERE digest = ?"
        with self._transaction() as database:
            return {each: Record(row[0]) for each in digests for row in database.execute(query, (each,))}

    def attachment(self, record: Record, name: str) -> bytes | None:
        query = "SELECT content FROM attachments WHERE digest = ? AND name = ?"
        with self._transaction() as database:
            row = database.execute(query, (record.digest, name)).fetchone()
        return row[0] if row else None

    def attachment_names(self, record: Record) -> Collection[str]:
        with self._transaction() as database:
            return _names(database, record.digest)

    def last_cursor(self) -> int:
        """It changes with every record and attachment, and is 0 while there is none."""
        with self._transaction() as database:
            return _last_cursor(database)

    def page(self, after: int, shared_only: bool) -> wire.RecordPage:
        query = "SELECT cursor, digest, shared FROM records WHERE cursor > ? ORDER BY cursor LIMIT ?"
        with self._transaction() as database:
            last = _last_cursor(database)
            after = after if generation_of(after) == generation_of(last) and after <= last else 0
            rows = database.execute(query, (after, limits.RECORD_PAGE_MAX)).fetchall()
            listed = [
                wire.ListedRecord(digest=digest, attachments=_names(database, digest))
                for _, digest, is_shared in rows
                if is_shared or not shared_only
            ]
        return wire.RecordPage(records=listed, cursor=rows[-1][0] if rows else after)

    def cursor_of(self, source: str) -> int:
        """How far another store has been read."""
        with self._transaction() as database:
            row = database.execute("SELECT cursor FROM cursors WHERE source = ?", (source,)).fetchone()
        return row[0] if row else 0

    def set_cursor(self, source: str, cursor: int) -> None:
        with self._transaction(writes=True) as database:
            database.execute("REPLACE INTO cursors VALUES (?, ?)", (source, cursor % 2**63))

    @contextmanager
    def _transaction(self, writes: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            if writes:
                # It holds the addresses of alerts' destinations. Closing an existing file would drop SQLite's locks.
                with suppress(FileExistsError):
                    os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            is_stored = writes or (self.path.exists() and self.path.stat().st_size)
            with closing(
                sqlite3.connect(self.path if is_stored else ":memory:", _BUSY_TIMEOUT_S)
            ) as database:
                (found,) = database.execute("PRAGMA user_version").fetchone()
                refuse_newer(found, str(self.path), FORMAT, EdgenodeError)
                if not found:
                    database.executescript(_SCHEMA)
                database.execute("PRAGMA foreign_keys = ON")
                database.execute("PRAGMA synchronous = EXTRA")
                with database:
                    database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                    yield database
        except (sqlite3.OperationalError, OSError) as cause:
            raise EdgenodeError(
                f"{self.path} cannot be {'written' if writes else 'read'}: {cause}."
            ) from None
        except sqlite3.DatabaseError as cause:
            with suppress(OSError):
                self.path.replace(self.path.with_suffix(".damaged"))
            sentence = f"{self.path} is damaged ({cause}). It is set aside, and copied again from the nodes."
            _log.error("%s", sentence)
            raise EdgenodeError(sentence) from None


def generation_of(cursor: int) -> int:
    """It differs between a store and the one that is begun when that is lost."""
    return cursor // _CURSORS


def _last_cursor(database: sqlite3.Connection) -> int:
    return database.execute("SELECT max(cursor) FROM records").fetchone()[0] or 0


def _names(database: sqlite3.Connection, digest: bytes) -> list[str]:
    return [name for (name,) in database.execute("SELECT name FROM attachments WHERE digest = ?", (digest,))]


def _add(database: sqlite3.Connection, record: Record, files: Mapping[str, bytes]) -> bool:
    """Whether anything changed."""
    body, cursor = record.body, (_last_cursor(database) or (1 + secrets.randbelow(2**24)) * _CURSORS) + 1
    row = database.execute(_FIND, record.key).fetchone()
    stored = Record(row[0]) if row else None
    if stored and _precedence(stored) > _precedence(record):
        return False
    held = _names(database, record.digest)
    new = {
        name: each for name, each in files.items() if name not in held and record.is_attachment(name, each)
    }
    if stored and stored.digest == record.digest:
        if not new:
            return False
        database.execute("UPDATE records SET cursor = ? WHERE digest = ?", (cursor, record.digest))
    else:
        if stored:
            database.execute("DELETE FROM records WHERE digest = ?", (stored.digest,))
        priority = _PRIORITIES.get(body.kind, 0) if body.content else 0
        values = (
            cursor,
            record.digest,
            body.owner,
            body.subject,
            body.kind,
            priority,
            body.shared,
            record.signed,
        )
        database.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)
    rows = [(record.digest, name, body.owner, len(each), each) for name, each in new.items()]
    database.executemany("INSERT INTO attachments VALUES (?, ?, ?, ?, ?)", rows)
    return True


def _precedence(record: Record) -> tuple[int, int, bytes]:
    """The epoch comes first, so that a removed device's key overrules nothing that was written since."""
    return record.body.epoch, record.body.version, record.digest


def _trim(database: sqlite3.Connection, owner: str) -> None:
    """A subject goes whole, so that no start is left without its end."""
    (count,) = database.execute("SELECT count(*) FROM records WHERE owner = ?", (owner,)).fetchone()
    size_query = "SELECT total(size) FROM attachments WHERE owner = ?"
    is_full = database.execute(size_query, (owner,)).fetchone()[0] > limits.ATTACHMENTS_MAX_BYTES
    if count <= limits.RECORDS_MAX and not is_full:
        return
    starts = "SELECT subject FROM records WHERE kind = ? AND owner = ? ORDER BY cursor DESC LIMIT ?"
    recent = {subject for (subject,) in database.execute(starts, (START, owner, limits.RECENT_EVENTS))}
    subjects = "SELECT max(priority), max(cursor), subject FROM records WHERE owner = ? GROUP BY subject"
    rows = database.execute(subjects, (owner,)).fetchall()
    rows.sort(key=lambda row: (max(row[0], _RECENT_PRIORITY * (row[2] in recent)), row[1]))
    for *_, subject in rows:
        if count > limits.RECORDS_MAX:
            changed = database.execute(f"DELETE {_OF_SUBJECT}", (owner, subject)).rowcount
            count -= changed
        elif is_full:
            pictures = f"DELETE FROM attachments WHERE digest IN (SELECT digest {_OF_SUBJECT})"
            changed = database.execute(pictures, (owner, subject)).rowcount
        else:
            return
        if changed and is_full:
            is_full = database.execute(size_query, (owner,)).fetchone()[0] > limits.ATTACHMENTS_MAX_BYTES
