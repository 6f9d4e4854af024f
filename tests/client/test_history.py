import asyncio
import json
import sqlite3
from contextlib import closing

from edgenode import AsyncClient, Client
from edgenode.client.history import HistoryGap
from edgenode.voting.ledger import FILE_NAME
from tests.support import colour_model, edgenode, flat, json_lines


def test_each_gap_is_told_once_and_in_its_place(start_cluster, tmp_path):
    cluster = start_cluster([colour_model(tmp_path / "a.onnx")])
    folder = cluster.folder.path
    with Client(folder) as client:
        for _ in range(7):
            client.classify(flat((200, 0, 0)), mode="consensus")
    cluster.down()
    with closing(sqlite3.connect(cluster.node_folders()["node-0"].path / FILE_NAME)) as ledger, ledger:
        ledger.execute("DELETE FROM blocks WHERE height NOT IN (3, 5)")
    cluster.up()
    gaps = [HistoryGap("node-0", *each) for each in ((1, 2, "pruned"), (4, 4, "skipped"), (6, 7, "skipped"))]

    async def read(seen):
        async with AsyncClient(folder) as client:
            async for entry in client.history(on_gap=seen.append):
                seen.append(entry.height)
        return seen

    assert asyncio.run(read([])) == [gaps[0], 3, gaps[1], 5, gaps[2]]
    for_programs = edgenode("history", "--json", "--dir", folder)
    assert [line["height"] for line in json_lines(for_programs)] == [3, 5]
    assert [HistoryGap(**json.loads(line)["gap"]) for line in for_programs.stderr.splitlines()] == gaps
    lines = edgenode("history", "--dir", folder).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["gap", "3", "gap", "5", "gap"]
    assert (
        "lacks heights 1 to 2, which it dropped" in lines[0]
        and "lacks height 4, which it skipped" in lines[2]
    )
    assert "Nothing has been decided" not in edgenode("history", "--after", 5, "--dir", folder).stdout
