"""Consensus between real daemons."""

import base64
import json
import os
import random
import signal
import threading

import numpy as np
import pytest
from PIL import Image

from edgenode import Client, DeadlineError
from edgenode.client.verify import verify_results
from edgenode.wire import consensus_pb2 as wire
from tests.support import edgenode, eventually, flat, json_lines

GREEN = flat((0, 200, 0))


def agreed_history(client):
    def settled():
        nodes = client.status().nodes
        return (
            all(node.up for node in nodes)
            and len({(node.height, node.head) for node in nodes}) == 1
            and nodes
        )

    first, *others = (list(client.history(node=node.name)) for node in eventually(settled))
    assert all(other == first for other in others)
    return first


@pytest.mark.parametrize("rule", ["robust", "qoi", "qoi-median", "qoi-imsp"])
def test_each_rule_gives_a_certified_answer_and_a_retry_gives_the_first(four_nodes, rule):
    with Client(four_nodes) as client:
        options = {"mode": "consensus", "rule": rule, "request_id": f"retry-{rule}"}
        first, again = (client.classify(GREEN, node=node, **options) for node in ("node-1", "node-2"))
        assert (first.label, first.rule, first.contested) == ("green", rule, False)
        assert (again.height, again.top) == (first.height, first.top)
        assert [entry.request_id for entry in agreed_history(client)].count(f"retry-{rule}") == 1


def test_a_liar_sways_the_mean_but_not_the_certified_answer(start_cluster):
    cluster = start_cluster(liars=["node-0"])
    images = [flat((0, 5 + index, 0)) for index in range(40)]
    with Client(cluster.folder.path) as client:
        assert {result.label for result in client.classify_many(images, mode="ensemble")} != {"green"}
        assert {result.label for result in client.classify_many(images, mode="consensus")} == {"green"}
        agreed_history(client)
        liar, *honest = client.status().nodes
        assert liar.standing < 0.8 < min(node.standing for node in honest)


def test_kills_under_load_lose_and_double_nothing(start_cluster):
    cluster, results, enough, chance = start_cluster(), [], threading.Event(), random.Random(1)
    with Client(cluster.folder.path) as client:
        images = iter(
            lambda: None if enough.is_set() else GREEN.tobytes().join([b"P6\n8 8\n255\n", b""]), None
        )
        load = threading.Thread(
            target=lambda: results.extend(client.classify_many(images, mode="consensus", timeout=30))
        )
        load.start()
        try:
            for turn in range(4):
                victim = client.status().leader if turn % 2 == 0 else f"node-{chance.randrange(4)}"
                os.kill(cluster.pids()[victim], signal.SIGKILL)
                goal = len(results) + 300
                eventually(lambda: len(results) > goal)  # noqa: B023
                cluster.up()
        finally:
            enough.set()
            load.join()
        history = agreed_history(client)
    assert {result.error for result in results} == {None}
    assert sorted((each.request_id, each.height) for each in history) == sorted(
        (each.request_id, each.height) for each in results
    )


def test_without_a_quorum_consensus_fails_clearly_and_then_recovers(start_cluster):
    cluster = start_cluster()
    cluster.down(["node-0", "node-1"])
    with Client(cluster.folder.path) as client:
        with pytest.raises(DeadlineError, match="outcome is unknown") as failure:
            client.classify(GREEN, mode="consensus", timeout=2)
        assert client.classify(GREEN, mode="ensemble").label == "green"
        assert "consensus mode will fail" in edgenode("status", "--dir", cluster.folder.path).stdout
        cluster.up()
        assert client.classify(GREEN, mode="consensus", request_id=failure.value.request_id).label == "green"
        assert [entry.request_id for entry in agreed_history(client)] == [failure.value.request_id]


def test_a_node_whose_ledger_is_lost_serves_but_never_signs_again(start_cluster):
    cluster = start_cluster()
    cluster.down(["node-3"])
    for file in cluster.node_folders()["node-3"].path.glob("ledger*"):
        file.unlink()
    report = cluster.up()
    assert [node.voting for node in report.nodes] == [True, True, True, False]
    with Client(cluster.folder.path) as client:
        assert client.classify(GREEN, mode="consensus").missing == ["node-3"]
        assert client.classify(GREEN, mode="ensemble", node="node-3").missing == []


@pytest.fixture(scope="module")
def signed(four_nodes, tmp_path_factory):
    photo = tmp_path_factory.mktemp("signed") / "photo.png"
    Image.fromarray(np.random.default_rng(0).integers(0, (60, 255, 60), (400, 600, 3), np.uint8)).save(photo)
    (printed,) = json_lines(edgenode("classify", photo, "--mode", "consensus", "--json", "--dir", four_nodes))
    return photo, printed


def test_verify_says_which_image_matched_and_refuses_another(four_nodes, signed, tmp_path):
    photo, printed = signed
    arguments = ("verify", "-", "--cluster", four_nodes / "cluster.json", "--json", "--image")
    (verdict,) = json_lines(edgenode(*arguments, photo, input=json.dumps(printed, indent=2)))
    assert (verdict["valid"], verdict["label"], verdict["image"]) == (True, "green", "original")
    Image.fromarray(GREEN).save(tmp_path / "other.png")
    assert (
        "another image"
        in edgenode(*arguments, tmp_path / "other.png", input=json.dumps(printed), status=1).stdout
    )
    assert "no result" in edgenode(*arguments, photo, input="", status=1).stderr


def test_any_edit_of_a_signed_field_fails(four_nodes, signed):
    def error(**edits):
        return verify_results(json.dumps(signed[1] | edits), four_nodes / "cluster.json")[0].error

    def read(certificate):
        parsed = wire.DecisionCertificate.FromString(certificate)
        parsed.certified = wire.CertifiedHeader.FromString(parsed.certified).SerializeToString()
        return parsed

    assert error() is None
    top = signed[1]["top"]
    edits = {
        "label": "red",
        "confidence": 0.5,
        "top": top[::-1],
        "mode": "local",
        "nodes": ["node-0"],
        "stages": 2,
    }
    edits |= {
        "missing": ["node-9"],
        "request_id": "x",
        "height": 10**6,
        "contested": True,
        "backers": [],
        "rule": "qoi",
    }
    for key, value in edits.items():
        assert error(**{key: value}).startswith(key)
    certificate = base64.b64decode(signed[1]["certificate"])
    for place in range(len(certificate)):
        edited = certificate[:place] + bytes([certificate[place] ^ 1 << place % 8]) + certificate[place + 1 :]
        # Protobuf reads any number but 0 as true.
        assert error(certificate=base64.b64encode(edited).decode()) or read(edited) == read(certificate), (
            place
        )


def test_another_clusters_file_verifies_nothing(signed, start_cluster, tmp_path):
    other = start_cluster()
    assert "does not hold" in verify_results(json.dumps(signed[1]), other.folder.cluster_file)[0].error
