import contextlib
import json
import os
import signal
import threading

import numpy as np
import onnx
import pytest

from edgenode import Client, EdgenodeError, limits
from edgenode.client.admin import Admin
from tests.support import colour_model, colour_probabilities, edgenode, eventually, flat

RED = flat((200, 0, 0))


@contextlib.contextmanager
def load(folder, modes=("ensemble", "consensus")):
    """Gives the results so far. Every request has to succeed."""
    results, enough = [], threading.Event()

    def run():
        with Client(folder) as client:
            while not enough.is_set():
                for mode in modes:
                    results.extend(client.classify_many([RED] * 8, mode=mode, timeout=30))

    thread = threading.Thread(target=run)
    thread.start()
    try:
        eventually(lambda: results)
        yield results
    finally:
        enough.set()
        thread.join()
    assert {result.error for result in results} == {None}


def models(folder):
    return [
        node["model"] for node in json.loads(edgenode("status", "--json", "--dir", folder).stdout)["nodes"]
    ]


def test_a_push_and_a_rollback_under_load_fail_no_request_and_outlast_a_restart(start_cluster, tmp_path):
    cluster = start_cluster()
    folder, new = cluster.folder.path, colour_model(tmp_path / "new.onnx", size=20, sharpness=2)
    with load(folder):
        edgenode("model", "push", new, "--all", "--dir", folder)
        edgenode("model", "rollback", "--node", "node-1", "--dir", folder)
    cluster.down()
    cluster.up()
    assert models(folder) == ["new", "m1", "new", "new"]
    with Client(folder) as client:
        assert client.classify(RED, mode="local").confidence == pytest.approx(
            colour_probabilities((200, 0, 0), 2)[0]
        )


def test_a_bad_push_changes_nothing(start_cluster, tmp_path):
    folder = start_cluster([colour_model(tmp_path / "old.onnx")]).folder.path

    def refused(*arguments, status=1):
        return edgenode("model", *arguments, "--dir", folder, status=status).stderr

    (tmp_path / "junk.onnx").write_bytes(b"junk")
    assert "not an ONNX file" in refused("push", tmp_path / "junk.onnx", "--all")
    drifted = colour_model(tmp_path / "drifted.onnx", sharpness=0, fingerprint=(((0, 1.0),),) * 4)
    assert "self-test failed" in refused("push", drifted, "--all")
    pets = colour_model(tmp_path / "pets.onnx", labels=("cat", "dog"), channels=[0, 1])
    assert "--replace-classes" in refused("push", pets, "--all")
    assert "--node NAME or --all" in refused("push", pets, status=2)
    assert "no earlier model" in refused("rollback", "--all")
    assert (
        "holds no admin key"
        in edgenode("model", "rollback", "--all", "--dir", folder / "nodes" / "node-0", status=1).stderr
    )
    assert models(folder) == ["old"]


def test_a_cluster_moves_to_new_classes_under_load_and_back(start_cluster, tmp_path):
    cluster = start_cluster()
    folder = cluster.folder.path
    for index, labels in enumerate([("fire", "calm"), ("calm", "fire")] * 2):
        colour_model(
            tmp_path / "new" / f"f{index}.onnx",
            labels=labels,
            channels=[int(each == "calm") for each in labels],
        )
    with load(folder) as results:
        edgenode("model", "push", tmp_path / "new", "--replace-classes", "--dir", folder)
        eventually(lambda: results[-1].label == "fire")
    assert {result.label for result in results} == {"red", "fire"}
    cluster.down()
    cluster.up()
    with Client(folder) as client:
        assert client.classes == ("fire", "calm")
        assert len(client.classify(RED, mode="ensemble").nodes) == 4
        assert (
            "only with --all"
            in edgenode("model", "rollback", "--node", "node-0", "--dir", folder, status=1).stderr
        )
        edgenode("model", "rollback", "--all", "--dir", folder)
        assert client.classify(RED, mode="consensus").label == "red"


def test_a_kill_at_any_point_of_a_push_leaves_a_whole_model(start_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MODEL_CUT_MAX_S", 0)
    paths = [colour_model(tmp_path / f"v{index}.onnx", sharpness=3 + index) for index in range(2)]
    cluster = start_cluster(paths[:1])
    for delay_s in np.random.default_rng(0).uniform(0.02, 0.2, int(os.environ.get("EDGENODE_TEST_KILLS", 6))):
        killer = threading.Timer(delay_s, os.kill, (cluster.pids()["node-0"], signal.SIGKILL))
        with Admin(cluster.folder.path) as admin, pytest.raises(EdgenodeError):
            killer.start()
            while True:
                for path in paths:
                    admin.push_models({"node-0": path})
        killer.join()
        eventually(lambda: not cluster.pids())
        (node,) = cluster.up().nodes
        assert (node.model, node.problems) in [("v0", []), ("v1", [])]


def test_a_model_past_grpcs_default_size_arrives_and_the_owners_files_stay(start_cluster, tmp_path):
    cluster = start_cluster([colour_model(tmp_path / "first.onnx")])
    store = cluster.node_folders()["node-0"].path / "models"
    (store / "drafts").mkdir()
    large = colour_model(store / "large.onnx")
    model = onnx.load(large)
    model.doc_string = "x" * 5 * 2**20
    onnx.save(model, large)
    for path in (colour_model(tmp_path / "second.onnx"), large):
        edgenode("model", "push", path, "--all", "--dir", cluster.folder.path)
    with Client(cluster.folder.path) as client:
        assert client.status().nodes[0].model == "large"
    stored = {path.name for path in store.iterdir()}
    assert len(stored - {"drafts", "large.onnx", "index.json"}) == 2 and len(stored) == 5
