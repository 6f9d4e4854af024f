import asyncio
import shutil
import sqlite3
import threading
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from edgenode.consensus.committee import COMMIT, Committee, Statement
from edgenode.consensus.effects import Decided, RoundState
from edgenode.errors import ClusterError
from edgenode.limits import HISTORY_MAX_BYTES, LAZY_STORE_MS
from edgenode.voting.ledger import FILE_NAME, Ledger, create_ledger
from edgenode.wire import consensus_pb2 as wire
from tests.consensus import clusters
from tests.voting.cluster import in_cluster, request, until, whole_history


def edit(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def replace_with_another_clusters(path):
    path.unlink()
    create_ledger(path.parent, clusters.founding(4, cluster_id=b"other"))


def signed_by(cluster, name):
    kinds = (
        wire.ConsensusMessage.FromString(each).WhichOneof("kind") for who, each in cluster.sent if who == name
    )
    return set(kinds) & {"vote", "proposal", "statement", "relay", "view_change"}


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: path.write_bytes(b"garbage" * 1000), "is damaged"),
        (lambda path: edit(path, "DELETE FROM decided_keys"), "is damaged"),
        (lambda path: edit(path, "UPDATE facts SET value = x'' WHERE name = 'accepted'"), "is damaged"),
        (lambda path: edit(path, "UPDATE facts SET value = x'ff' WHERE name = 'checkpoint'"), "is damaged"),
        (lambda path: edit(path, "PRAGMA user_version = 3"), "has format 3, and this release reads up to 2"),
        (replace_with_another_clusters, "belongs to another cluster"),
    ],
)
def test_a_node_that_cannot_trust_its_ledger_follows_but_never_signs(spoil, reason, tmp_path):
    async def check(cluster):
        await cluster.decide(0, request(1))
        await cluster.stop("node-0")
        spoil(tmp_path / "node-0" / FILE_NAME)
        cluster.sent.clear()
        await cluster.start("node-0")
        (decision,) = await cluster.decide(0, request(2))
        assert decision.omissions == ("node-0",)
        assert not cluster[0].status().voting and reason in cluster[0].status().reason
        assert not signed_by(cluster, "node-0")

    in_cluster(4)(check)(tmp_path)


@in_cluster(3)
async def test_a_ledger_restored_from_a_backup_retires_the_key_for_good(cluster):
    path, backup = cluster.folder / "node-1" / FILE_NAME, cluster.folder / "backup"
    await cluster.stop("node-1")
    shutil.copy(path, backup)
    await cluster.start("node-1")
    await cluster.stop("node-2")
    await cluster.decide(1, request(1))
    await cluster.converge()
    await cluster.stop("node-1")
    shutil.copy(backup, path)
    await cluster.start("node-1")
    await until(lambda: not cluster[1].status().voting)
    await cluster.stop("node-0")
    await cluster.stop("node-1")
    await cluster.start("node-1")
    assert "older than what its key has signed" in cluster[1].status().reason


@in_cluster(4)
async def test_a_node_that_cannot_write_sends_no_promise_until_the_disk_has_room(cluster):
    await cluster.decide(0, request(1))
    await cluster.converge()
    with mock.patch("edgenode.voting.recovery.has_room", return_value=False):
        await cluster[2]._writer.read(lambda ledger: ledger._database.execute("PRAGMA query_only = ON"))
        cluster.sent.clear()
        await cluster.decide(0, request(2))
        await until(lambda: not cluster[2].status().voting)
        assert "cannot write its ledger" in cluster[2].status().reason
        assert signed_by(cluster, "node-2") <= {"vote"}
        assert (await cluster.decide(2, request(3)))[0].label == "fire"
    await until(lambda: cluster[2].status().voting)
    await cluster.stop("node-3")
    assert "node-2" in (await cluster.decide(0, request(4)))[0].counted


@pytest.mark.parametrize("size", [1, 2])
def test_nothing_is_promised_or_answered_while_the_disk_is_busy(size, tmp_path):
    async def check(cluster):
        disk_is_free = threading.Event()
        blocking = asyncio.ensure_future(cluster[0]._writer.read(lambda _: disk_is_free.wait()))
        deciding = asyncio.ensure_future(cluster.decide(0, request(1)))
        try:
            await until(lambda: cluster[0]._writer._writing)
            await asyncio.sleep(0.05)
            # A proposal is not signed, and binds its leader to nothing.
            assert not deciding.done() and signed_by(cluster, "node-0") <= {"proposal"}
        finally:
            disk_is_free.set()
        await asyncio.gather(blocking, deciding)

    in_cluster(size)(check)(tmp_path)


@pytest.mark.parametrize(("size", "each_costs"), [(2, 1), (3, 2)], ids=["all prepare", "one is down"])
def test_a_block_costs_one_or_two_commits_and_an_idle_node_none(size, each_costs, tmp_path, monkeypatch):
    # So that a busy machine cannot make a voter late.
    for timer in ("PREPARE_WINDOW_MS", "VIEW_TIMEOUT_MS"):
        monkeypatch.setattr(f"edgenode.limits.{timer}", 60_000)
    commits, write = [], Ledger.write
    monkeypatch.setattr(
        Ledger, "write", lambda ledger, writes: (commits.append(writes), write(ledger, writes))
    )

    async def check(cluster):
        if size == 3:
            await cluster.stop("node-2")
        await cluster.decide(1, request(1))
        await until(lambda: sum(isinstance(each, Decided) for writes in commits for each in writes) == 2)
        assert (
            sum(any(isinstance(each, RoundState) for each in writes) for writes in commits) <= 2 * each_costs
        )
        commits.clear()
        await asyncio.sleep(3 * LAZY_STORE_MS / 1000)
        assert commits == []

    in_cluster(size)(check)(tmp_path)


@in_cluster(4)
async def test_evidence_of_double_signing_outlives_a_restart(cluster):
    committee, messages = Committee(cluster.founding), []
    for digest in (b"a" * 32, b"b" * 32):
        commit = Statement(3, COMMIT, 1, 0, digest)
        signature = clusters.private_key("node-3").sign(committee.statement_content(commit))
        messages.append(wire.ConsensusMessage(statement=commit._replace(signature=signature).write()))
    cluster[0].receive("node-3", [each.SerializeToString() for each in messages])
    await until(lambda: cluster[0].status().evidence)
    await cluster.stop("node-0")
    await cluster.start("node-0")
    (evidence,) = cluster[0].status().evidence
    assert (evidence.node, evidence.phase, evidence.height) == ("node-3", "commit", 1)
    assert wire.Statement.FromString(bytes.fromhex(evidence.second)) == messages[1].statement


def test_a_ledger_is_durable_is_never_replaced_and_has_one_user(tmp_path):
    founding = clusters.founding(1)
    create_ledger(tmp_path, founding)
    assert [each.name for each in tmp_path.iterdir()] == [FILE_NAME]
    with pytest.raises(ClusterError, match="never replaced"):
        create_ledger(tmp_path, founding)
    with closing(Ledger.open(tmp_path, founding, HISTORY_MAX_BYTES)) as ledger:
        assert ledger._database.execute("PRAGMA synchronous").fetchone() == (2,)
        with pytest.raises(ClusterError, match="in use by another process"):
            Ledger.open(tmp_path, founding, HISTORY_MAX_BYTES)


@pytest.mark.parametrize(("running", "flushes"), [(4, 1), (3, 2)], ids=["all prepare", "one is down"])
def test_a_lone_decision_writes_little_and_outlasts_a_power_cut_everywhere(
    running, flushes, tmp_path, monkeypatch
):
    for timer in ("PREPARE_WINDOW_MS", "VIEW_TIMEOUT_MS"):
        monkeypatch.setattr(f"edgenode.limits.{timer}", 60_000)
    on_flash, stored, write = defaultdict(list), set(), Ledger.write

    def write_and_note_flush(ledger, writes):
        write(ledger, writes)
        folder = Path(ledger._database.execute("PRAGMA database_list").fetchone()[2]).parent
        if ledger._database.execute("PRAGMA synchronous").fetchone() == (2,):
            on_flash[folder].append({path: path.read_bytes() for path in folder.iterdir()})
        if ledger.height:
            stored.add(folder)

    async def check(cluster):
        names = clusters.names(running)
        for name in set(cluster.voters) - set(names):
            await cluster.stop(name)
        with mock.patch.object(Ledger, "write", write_and_note_flush):
            await cluster.decide(1, request(1))
            await until(lambda: len(stored) == running)
        head = cluster[1].status().head
        for name in names:
            assert (tmp_path / name / f"{FILE_NAME}-wal").stat().st_size < 16_000
            await cluster.stop(name)
        assert max(map(len, on_flash.values())) == flushes
        for states in on_flash.values():
            for path, content in states[-1].items():
                path.write_bytes(content)
        for name in names:
            await cluster.start(name)
        await until(lambda: all(voter.status().head == head for voter in cluster.voters.values()))
        assert all(voter.status().voting for voter in cluster.voters.values())

    in_cluster(4)(check)(tmp_path)


@pytest.mark.parametrize(
    ("journal", "free", "page_bytes"),
    [("WAL", 2**40, 1024), ("DELETE", 2**40, 1024), ("WAL", 0, 4096)],
    ids=["as it was", "after a rewrite was cut short", "on a full disk"],
)
def test_a_ledger_with_large_pages_opens_whole(journal, free, page_bytes, tmp_path, monkeypatch):
    async def check(cluster):
        await cluster.decide(0, request(1), request(2, "fog"))
        before = await whole_history(cluster[0])
        await cluster.stop("node-0")
        with closing(sqlite3.connect(tmp_path / "node-0" / FILE_NAME)) as database:
            database.executescript(
                f"PRAGMA journal_mode = DELETE; PRAGMA page_size = 4096; VACUUM; PRAGMA journal_mode = {journal}"
            )
        monkeypatch.setattr(shutil, "disk_usage", lambda _: mock.Mock(free=free))
        await cluster.start("node-0")
        assert len(before) == 2 and await whole_history(cluster[0]) == before
        with pytest.raises(ClusterError, match="in use by another process"):
            Ledger.open(tmp_path / "node-0", cluster.founding, HISTORY_MAX_BYTES)
        await cluster.decide(0, request(3))
        await cluster.stop("node-0")
        with closing(sqlite3.connect(tmp_path / "node-0" / FILE_NAME)) as database:
            layout = [
                database.execute(f"PRAGMA {each}").fetchone()[0] for each in ("page_size", "journal_mode")
            ]
        assert layout == [page_bytes, "wal"]

    in_cluster(1)(check)(tmp_path)
