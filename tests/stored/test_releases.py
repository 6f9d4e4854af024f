"""What users stored with any release opens whole, and what a newer release stored is refused by name."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from edgenode import Client, Fleet
from edgenode.errors import ModelError
from edgenode.learning.config import ModelSpec
from edgenode.watch.delivery.outbox import read_alert
from tests.conftest import running_cluster
from tests.stored.release_folder import train, train_models
from tests.support import COLOURS, edgenode, flat, json_lines

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.gz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def root(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_there_is_an_archive():
    assert ARCHIVES


def test_keys_history_models_calibration_and_alerts_open(root):
    folder = root / "cluster"
    edgenode("verify", root / "result.json", "--image", root / "camera" / "red.png", "--dir", folder)
    alert = json.loads((root / "alert.json").read_text())
    assert read_alert(folder / "watch" / "camera.sqlite", 1)["id"] == alert["id"]
    with running_cluster(folder, ()), Client(folder) as client:
        nodes = client.status().nodes
        assert [(node.model, node.voting, node.stale, node.problems) for node in nodes] == [
            (name, True, False, []) for name in ("first", "third")
        ]
        with Fleet(folder) as fleet:
            assert fleet.alert(alert["event"]).items() >= alert.items()
        assert all("90 labelled images" in node.calibration for node in nodes)
        stored = [json.loads(line) for line in (root / "history.jsonl").read_text().splitlines()]
        now = json_lines(edgenode("history", "--json", "--dir", folder))
        assert len(stored) == 2
        assert [{key: entry[key] for key in old} for old, entry in zip(stored, now, strict=False)] == stored
        assert client.classify(flat((0, 0, 255)), mode="consensus").height > now[-1]["height"]
        edgenode("model", "rollback", "--node", "node-1", "--dir", folder)
        assert client.status().nodes[1].model == "second"


def test_a_training_job_resumes(root):
    pytest.importorskip("torch")
    first, second = train(root, 2)
    (stored,) = json.loads((root / "rounds.json").read_text())
    assert (first["seconds"], second["round"]) == (stored["seconds"], 2)


def test_an_interrupted_model_train_resumes(root):
    pytest.importorskip("torch")
    finished, reports = (root / "trained" / "m00-mlp.onnx").read_bytes(), []
    outcome = train_models(root, lambda *report: reports.append(report))
    assert next(report for report in reports if "Training" in report[0]) == ("m01-mlp: Training", 7, 12)
    assert [model.accuracy for model in outcome.models] == [1, 1]
    assert (root / "trained" / "m00-mlp.onnx").read_bytes() == finished


def bump(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 999}))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_newer_checkpoints_are_refused_and_left_as_they_are(root):
    pytest.importorskip("torch")
    from coordinator.job import TrainingJob
    from coordinator.store import JobStore

    bump(root / "trained" / "training.json")
    checkpoint = root / "cluster" / "training" / "job" / "checkpoint.safetensors"
    checkpoint.write_bytes(checkpoint.read_bytes().replace(b'format\\": 1', b'format\\": 9'))
    before = contents(root)
    with pytest.raises(ModelError, match=r"has format 999, .* upgrade edgenode"):
        train_models(root, lambda *report: None)
    with pytest.raises(ModelError, match=r"has format 9, .* upgrade edgenode"):
        JobStore(root / "cluster", TrainingJob("job"), ModelSpec("mlp", COLOURS, 8)).load(None)
    assert contents(root) == before


def test_a_newer_model_file_is_refused(root):
    path = root / "trained" / "m00-mlp.onnx"
    path.write_bytes(path.read_bytes().replace(b'"format": 1', b'"format": 9'))
    assert "upgrade edgenode" in edgenode("model", "info", path, status=1).stderr


def test_newer_formats_are_refused_and_left_as_they_are(root):
    folder = root / "cluster"
    home = folder / "nodes" / "node-0"
    bump(home / "calibration.json")
    bump(folder / "calibration.json")
    with closing(sqlite3.connect(home / "ledger.sqlite")) as ledger:
        ledger.execute("PRAGMA user_version = 999")
    before = [(home / name).read_bytes() for name in ("calibration.json", "ledger.sqlite")]
    with running_cluster(folder, ()), Client(folder) as client:
        assert ["upgrade edgenode" in problem for problem in client.status().nodes[0].problems] == [
            True,
            True,
        ]
        refusal = edgenode("calibrate", root / "colours.npz", "--dir", folder, status=1).stderr
        assert "has format 999" in refusal
    assert [(home / name).read_bytes() for name in ("calibration.json", "ledger.sqlite")] == before
    for path in (home / "models" / "index.json", home / "cluster.json"):
        bump(path)
        assert f"{path.name} has format 999" in edgenode("run", "--dir", home, status=1).stderr
