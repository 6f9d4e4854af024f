"""ledger.sqlite.

Flash wears by the page and by the flush. A decision changes a few bytes in each of several tables, so pages are small,
and a commit is flushed only if something depends on it.
"""

import logging
import math
import shutil
import sqlite3
import struct
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from google.protobuf.message import DecodeError

from edgenode.consensus import window
from edgenode.consensus.blocks import digest_of
from edgenode.consensus.committee import Rejected, Statement
from edgenode.consensus.effects import (
    Backfilled,
    Decided,
    Evidence,
    Installed,
    RoundState,
    SigningDisabled,
    Write,
)
from edgenode.consensus.replica import SavedState
from edgenode.errors import CertificateError, ClusterError
from edgenode.files import refuse_newer, write_atomically
from edgenode.limits import (
    DECISION_TIME_MAX_DELAY_S,
    EVIDENCE_MAX,
    HISTORY_GAPS_MAX,
    LEDGER_ROOM_MIN_BYTES,
    MIB,
)
from edgenode.membership import Membership
from edgenode.wire import consensus_pb2 as wire

_log = logging.getLogger(__name__)

FILE_NAME = "ledger.sqlite"
# 2 may hold blocks of version 2. The tables are the same, so a ledger of format 1 only changes its number.
FORMAT = 2
# What reading a damaged ledger can raise.
DAMAGE = (
    sqlite3.Error,
    OSError,
    DecodeError,
    Rejected,
    CertificateError,
    struct.error,
    TypeError,
    ValueError,
)

_PAGE_BYTES = 1024
_LOG_MAX_BYTES = 4 * MIB

_SCHEMA = f"""
PRAGMA page_size = {_PAGE_BYTES};
PRAGMA user_version = {FORMAT};
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE blocks (height INTEGER PRIMARY KEY, stored BLOB NOT NULL);
CREATE TABLE decided_keys (height INTEGER PRIMARY KEY, entries BLOB NOT NULL);
CREATE TABLE epochs (epoch INTEGER PRIMARY KEY, proof BLOB NOT NULL);
CREATE TABLE evidence (node TEXT NOT NULL, epoch INTEGER NOT NULL, first BLOB NOT NULL, second BLOB NOT NULL);
"""
# Made with its first row. A release that does not know it ignores it, so it needs no format of its own.
_TIMES_SCHEMA = "CREATE TABLE block_times (height INTEGER PRIMARY KEY, unix_s INTEGER NOT NULL)"
_PAIR = struct.Struct(">QQ")
_GAP = struct.Struct(">Q32s")
_ROUND_PARTS = ("accepted", "prepared", "prepared_block")


class Gap(NamedTuple):
    """The newest of some blocks that a snapshot has skipped."""

    height: int
    digest: bytes


def needs_flush(write: Write) -> bool:
    """A decided block does not: if it is lost, what the voters have flushed leads to the same decision again."""
    return not isinstance(write, Decided) or bool(write.proof)


def create_ledger(folder: Path, founding: Membership) -> None:
    """Call once, when the node's keys are made: an empty ledger says that they have never signed."""
    path = folder / FILE_NAME
    if path.exists():
        raise ClusterError(f"{path} already exists, and a ledger is never replaced: use an empty folder.")
    with TemporaryDirectory(dir=folder, prefix=".ledger.") as drafts:
        draft = Path(drafts) / FILE_NAME
        with closing(sqlite3.connect(draft)) as database:
            database.execute("PRAGMA synchronous = OFF")
            _initialize(database, founding)
            database.execute("PRAGMA journal_mode = WAL")
        for leftover in ("-wal", "-shm"):
            Path(f"{path}{leftover}").unlink(missing_ok=True)
        write_atomically(path, draft.read_bytes())


def _initialize(database: sqlite3.Connection, founding: Membership) -> None:
    database.executescript(_SCHEMA)
    with database:
        database.execute("INSERT INTO facts VALUES ('founding', ?)", (founding.digest,))


def _shrink_pages(database: sqlite3.Connection, path: Path) -> None:
    """Rewrites a ledger that was made with larger pages, all or nothing. If it cannot, the next start tries."""
    # The rewrite makes a copy and a rollback journal.
    if shutil.disk_usage(path.parent).free < 3 * path.stat().st_size + LEDGER_ROOM_MIN_BYTES:
        return
    _log.info("Rewriting the ledger once, so that a decision writes less.")
    with suppress(sqlite3.DatabaseError):
        database.executescript(f"PRAGMA journal_mode = DELETE; PRAGMA page_size = {_PAGE_BYTES}; VACUUM")


def _prepare_log(database: sqlite3.Connection, path: Path) -> None:
    if database.execute("PRAGMA page_size").fetchone() != (_PAGE_BYTES,):
        _shrink_pages(database, path)
    # A full disk is reported by the first write, after which the ledger is opened again.
    with suppress(sqlite3.OperationalError):
        database.execute("PRAGMA journal_mode = WAL").fetchall()
        # This flushes a round that was written just before a crash, since its statement is about to be sent.
        database.execute("PRAGMA wal_checkpoint").fetchall()
    (page_bytes,) = database.execute("PRAGMA page_size").fetchone()
    database.execute(f"PRAGMA wal_autocheckpoint = {_LOG_MAX_BYTES // page_bytes}").fetchall()


class Ledger:
    """What a voter has signed, its state and its history. It blocks: use one thread, off the event loop."""

    def __init__(self, database: sqlite3.Connection, history_max_bytes: int) -> None:
        self._database = database
        self._history_max_bytes = history_max_bytes
        # A copy of the small table, so that an unchanged value is not written again.
        self._facts: dict[str, bytes] = dict(database.execute("SELECT name, value FROM facts"))
        self.height: int
        self.height, self._history_bytes = _PAIR.unpack(self._facts.get("extent", bytes(_PAIR.size)))
        self.gaps = list(map(Gap._make, _GAP.iter_unpack(self._facts.get("gaps", b""))))
        self._has_times = bool(database.execute("PRAGMA table_info(block_times)").fetchall())
        # The height at which this voter last accepted a proposal, and when, by the monotonic clock.
        self._accepted = (0, 0.0)

    @classmethod
    def open(cls, folder: Path, founding: Membership, history_max_bytes: int) -> "Ledger":
        path = folder.absolute() / FILE_NAME
        if not path.is_file():
            raise ClusterError(f"its ledger {path} is missing: remove the node and let it join again")
        database = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=0, check_same_thread=False)
        try:
            # Holding the lock also keeps a second daemon from signing with the same key.
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            database.execute("PRAGMA synchronous = FULL")
            (found,) = database.execute("PRAGMA user_version").fetchone()
            refuse_newer(found, "its ledger", FORMAT, ClusterError)
            ledger = cls(database, history_max_bytes)
            if ledger._facts.get("founding") != founding.digest:
                raise ClusterError(f"its ledger {path} belongs to another cluster")
            if found < FORMAT:
                database.execute(f"PRAGMA user_version = {FORMAT}")
            _prepare_log(database, path)
        except BaseException as error:
            database.close()
            if "database is locked" in str(error):
                raise ClusterError(f"its ledger {path} is in use by another process") from None
            raise
        return ledger

    @classmethod
    def volatile(cls, founding: Membership, history_max_bytes: int) -> "Ledger":
        """For a node that follows the cluster without signing."""
        database = sqlite3.connect(":memory:", check_same_thread=False)
        _initialize(database, founding)
        return cls(database, history_max_bytes)

    def close(self) -> None:
        self._database.close()

    def load(self) -> SavedState:
        saved_round = None
        if "round" in self._facts:
            height, view = _PAIR.unpack_from(self._facts["round"])
            saved_round = RoundState(height, view, *(self._facts.get(part, b"") for part in _ROUND_PARTS))
            if self._facts["round"] != _checksummed(saved_round):
                raise sqlite3.DatabaseError("the last round fails its checksum")
        refusal = self._facts["retired"].decode() if "retired" in self._facts else None
        return SavedState(self.snapshot(0) if self.height else None, saved_round, refusal)

    def write(self, writes: Sequence[Write]) -> None:
        """All or nothing, in one commit. After a failure the ledger is closed, so no later write lands."""
        facts: dict[str, bytes] = {}
        try:
            # The log is kept in order, so the next flush covers a commit that had none.
            level = "FULL" if any(map(needs_flush, writes)) else "NORMAL"
            self._database.execute(f"PRAGMA synchronous = {level}")
            with self._database:
                for each in writes:
                    self._apply(each, facts)
                self._prune()
                facts["extent"] = _PAIR.pack(self.height, self._history_bytes)
                facts["gaps"] = b"".join(_GAP.pack(*each) for each in self.gaps)
                changed = [(name, value) for name, value in facts.items() if self._facts.get(name) != value]
                self._database.executemany(
                    "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
                    changed,
                )
        except BaseException:
            self.close()
            raise
        self._facts.update(facts)

    def block(self, height: int) -> bytes | None:
        row = self._database.execute("SELECT stored FROM blocks WHERE height = ?", (height,)).fetchone()
        return row[0] if row else None

    def block_after(self, height: int) -> tuple[int, bytes] | None:
        query = "SELECT height, stored FROM blocks WHERE height > ? ORDER BY height LIMIT 1"
        row: tuple[int, bytes] | None = self._database.execute(query, (height,)).fetchone()
        return row

    def is_pruned(self, height: int) -> bool:
        """Of a block that is not held. Otherwise a snapshot skipped it, and a peer may still supply it."""
        (oldest,) = self._database.execute("SELECT min(height) FROM blocks").fetchone()
        return height < (oldest or math.inf) and all(gap.height != height for gap in self.gaps)

    def stored_at(self, height: int) -> int | None:
        """This node's Unix time when it stored the block, if it took part in deciding it."""
        query = "SELECT unix_s FROM block_times WHERE height = ?"
        row = self._database.execute(query, (height,)).fetchone() if self._has_times else None
        return row[0] if row else None

    def snapshot(self, epoch: int) -> wire.StateSnapshot:
        rows = self._database.execute("SELECT entries FROM decided_keys ORDER BY height")
        return wire.StateSnapshot(
            proofs=self.proofs(epoch),
            checkpoint=wire.Checkpoint.FromString(self._facts.get("checkpoint", b"")),
            window=b"".join(entries for (entries,) in rows),
        )

    def proofs(self, after_epoch: int) -> list[bytes]:
        # No epoch outlasts the chain, and a peer's 64-bit number may not fit SQLite's.
        query = "SELECT proof FROM epochs WHERE epoch > ? ORDER BY epoch"
        return [proof for (proof,) in self._database.execute(query, (min(after_epoch, self.height),))]

    def evidence(self) -> list[Evidence]:
        return [
            Evidence(node, epoch, *(Statement.read(wire.Statement.FromString(each)) for each in statements))
            for node, epoch, *statements in self._database.execute("SELECT * FROM evidence")
        ]

    def _apply(self, write: Write, facts: dict[str, bytes]) -> None:
        execute = self._database.execute
        match write:
            case RoundState():
                facts.update({part: getattr(write, part) for part in _ROUND_PARTS}, round=_checksummed(write))
                if write.accepted:
                    self._accepted = (write.height, time.monotonic())
            case Decided():
                execute("INSERT INTO blocks VALUES (?, ?)", (write.height, write.stored))
                self._note_time(write.height)
                entries = b"".join(window.entries(write.height, write.keys))
                execute("INSERT INTO decided_keys VALUES (?, ?)", (write.height, entries))
                execute("DELETE FROM decided_keys WHERE height < ?", (write.oldest_key_height,))
                self._add_proofs([write.proof] if write.proof else [])
                self.height, facts["checkpoint"] = write.height, write.checkpoint
                self._history_bytes += len(write.stored)
            case Installed():
                execute("DELETE FROM decided_keys")
                execute("INSERT INTO decided_keys VALUES (?, ?)", (write.height, write.snapshot.window))
                self._add_proofs(write.snapshot.proofs)
                self.height, facts["checkpoint"] = write.height, write.snapshot.checkpoint.SerializeToString()
                head = digest_of(write.snapshot.checkpoint.certified.header)
                self.gaps = [*self.gaps, Gap(write.height, head)][-HISTORY_GAPS_MAX:]
            case Backfilled():
                self._backfill(write)
            case Evidence():
                statements = [each.write().SerializeToString() for each in (write.first, write.second)]
                execute(
                    "INSERT INTO evidence SELECT ?1, ?2, ?3, ?4 WHERE (SELECT count(*) FROM evidence) < ?5"
                    " AND NOT EXISTS (SELECT 1 FROM evidence WHERE node = ?1 AND epoch = ?2)",
                    (write.node, write.epoch, *statements, EVIDENCE_MAX),
                )
            case SigningDisabled():
                facts["retired"] = write.reason.encode()

    def _note_time(self, height: int) -> None:
        """A block that was fetched from a peer may have been decided long ago, so it gets no time."""
        accepted_height, accepted_s = self._accepted
        if height != accepted_height or time.monotonic() - accepted_s > DECISION_TIME_MAX_DELAY_S:
            return
        if not self._has_times:
            self._database.execute(_TIMES_SCHEMA)
            self._has_times = True
        self._database.execute("INSERT OR REPLACE INTO block_times VALUES (?, ?)", (height, int(time.time())))

    def _backfill(self, write: Backfilled) -> None:
        others = [gap for gap in self.gaps if gap.height != write.height]
        if len(others) == len(self.gaps):
            return
        height = write.height
        for stored in write.stored:
            if not self._database.execute(
                "INSERT OR IGNORE INTO blocks VALUES (?, ?)", (height, stored)
            ).rowcount:
                break
            height, self._history_bytes = height - 1, self._history_bytes + len(stored)
        is_closed = height == 0 or self.block(height) is not None
        self.gaps = others if is_closed else sorted({*others, Gap(height, write.parent)})

    def _add_proofs(self, proofs: Sequence[bytes]) -> None:
        # Rows number themselves from 1, as the epochs that they prove do.
        for proof in proofs:
            self._database.execute("INSERT INTO epochs (proof) VALUES (?)", (proof,))

    def _prune(self) -> None:
        while self._history_bytes > self._history_max_bytes:
            oldest = "SELECT height, length(stored) FROM blocks ORDER BY height LIMIT 1"
            height, size = self._database.execute(oldest).fetchone()
            self._database.execute("DELETE FROM blocks WHERE height = ?", (height,))
            if self._has_times:
                self._database.execute("DELETE FROM block_times WHERE height <= ?", (height,))
            self._history_bytes -= size
            self.gaps = [gap for gap in self.gaps if gap.height > height]


def _checksummed(saved: RoundState) -> bytes:
    """The round's place and a checksum. The rest of the state is checked against certified headers."""
    place = _PAIR.pack(saved.height, saved.view)
    return place + sha256(place + saved.accepted + saved.prepared + saved.prepared_block).digest()
