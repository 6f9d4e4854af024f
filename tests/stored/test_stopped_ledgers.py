"""Four voters of the first release were stopped in the middle of a height, and all start again with this one.

The archive has a folder for each way of stopping. It holds the four ledgers, whose keys are those of
`tests.consensus.clusters`, and in seen.json each node's head and history as that release showed them. Heights 1 to 4
are the same everywhere, and hold decisions with four backers, with two and with one. After them:

- decided: all four prepared a block, but only node-1 was given the commits.
- decided-change: the same, with a block that ends the epoch.
- accepted: all four accepted a proposal, and none was given the others' prepares.
- behind: node-3 was down for five blocks, one of which ended the epoch.
"""

import asyncio
import base64
import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from edgenode.membership import Membership
from edgenode.voting.ledger import FILE_NAME, FORMAT
from tests.consensus import clusters
from tests.voting.cluster import Cluster, request, until, whole_history

ARCHIVE = Path(__file__).parent / "ledgers" / "0.1.0.tar.gz"
NAMES = clusters.names(4)


@pytest.fixture
def upgrade(tmp_path):
    """`upgrade(case, check)` runs an async check, which takes a cluster with no node started and what each saw."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")

    async def run(folder, check):
        seen = json.loads((folder / "seen.json").read_text())
        cluster = Cluster(folder, Membership.first(base64.b64decode(seen["founding"])), {})
        try:
            await check(cluster, seen["nodes"])
        finally:
            for name in list(cluster.voters):
                await cluster.stop(name)

    return lambda case, check: asyncio.run(run(tmp_path / case, check))


async def as_shown(voter):
    fields = ("request_id", "height", "label", "confidence", "rule", "contested", "backers")
    entries = [
        {field: getattr(each.decision, field) for field in fields} | {"votes": each.votes}
        for each in await whole_history(voter)
    ]
    return json.loads(json.dumps(entries))


async def goes_on_with_one_history(cluster, seen):
    await cluster.converge()
    await until(lambda: len({voter.membership for voter in cluster.voters.values()}) == 1)
    cluster.verifier.follow(await cluster[0].epoch_proofs(0))
    for origin in range(4):
        (decision,) = await cluster.decide(origin, request(f"upgraded-{origin}", "fog"))
        assert decision.label == "fog"
    await cluster.converge()
    for name in NAMES:
        await cluster.stop(name)
        with closing(sqlite3.connect(cluster.folder / name / FILE_NAME)) as ledger:
            assert ledger.execute("PRAGMA user_version").fetchone() == (FORMAT,)
        await cluster.start(name)
    await cluster.decide(0, request("restarted"))
    await cluster.converge()

    first, *others = [await as_shown(voter) for voter in cluster.voters.values()]
    assert all(other == first for other in others)
    for name, voter in cluster.voters.items():
        assert first[: len(seen[name]["history"])] == seen[name]["history"]
        assert voter.status().voting and not voter.status().evidence
    # Two backers of four would be contested in a new block.
    assert [(len(each["backers"]), each["contested"]) for each in first[2:4]] == [(2, False), (1, True)]


@pytest.mark.parametrize("case", ["decided", "decided-change"])
@pytest.mark.parametrize("late", ["node-1", "node-0"], ids=["without its decider", "without its leader"])
def test_a_block_that_one_node_had_decided_is_decided_everywhere(upgrade, case, late):
    async def check(cluster, seen):
        assert [seen[name]["height"] for name in NAMES] == [4, 5, 4, 4]
        for name in sorted(NAMES, key=late.__eq__):
            if name == late:
                await until(lambda: all(voter.height == 5 for voter in cluster.voters.values()))
            await cluster.start(name)
        await cluster.converge()
        assert cluster[0].status().head.hex() == seen["node-1"]["head"]
        await goes_on_with_one_history(cluster, seen)

    upgrade(case, check)


def test_a_prepared_block_is_repeated_by_the_next_leader_and_not_replaced(upgrade):
    async def check(cluster, seen):
        cluster.passes = lambda sender, receiver, message: (
            message.statement.view > 0 or message.WhichOneof("kind") != "statement"
        )
        for name in ("node-0", "node-2", "node-3"):
            await cluster.start(name)
        deciding = asyncio.ensure_future(cluster.decide(2, request("rival")))
        await until(lambda: cluster[2].height >= 5)
        cluster.passes = lambda sender, receiver, message: True
        assert (await deciding)[0].height == 6
        await cluster.start("node-1")
        await goes_on_with_one_history(cluster, seen)

    upgrade("decided", check)


@pytest.mark.parametrize("case", ["accepted", "behind"])
@pytest.mark.parametrize("late", ["node-0", "node-3"])
def test_three_nodes_go_on_deciding_and_the_fourth_catches_up(upgrade, case, late):
    async def check(cluster, seen):
        for name in NAMES:
            if name != late:
                await cluster.start(name)
        cluster.verifier.follow(await cluster[1].epoch_proofs(0))
        (decision,) = await cluster.decide(1, request("first"))
        assert decision.omissions == (late,)
        await cluster.start(late)
        await goes_on_with_one_history(cluster, seen)

    upgrade(case, check)
