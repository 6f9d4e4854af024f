"""Learners train on their own cameras' marked events, which never leave them."""

import numpy as np
import pytest
from msgspec.structs import replace

from edgenode import Fleet
from edgenode.cluster.folder import Folder
from edgenode.learning.config import ModelSpec, TrainingConfig
from edgenode.learning.marked_samples import MarkedSamples
from edgenode.learning.samples import Samples
from edgenode.local import folders
from edgenode.local.cluster import LocalCluster
from edgenode.records.events import own_marked_events
from tests.fleet.support import photo
from tests.support import colour_model, edgenode, eventually

pytest.importorskip("torch")

from coordinator.job import ModelSettings, RoundSettings, TrainingJob
from coordinator.run import run_job

RED, GREEN, BLUE = 255 * np.eye(3, dtype=np.uint8)


def save_flat(path, colours, labels):
    images = np.tile(np.array(colours)[:, None, None], (1, 8, 8, 1))
    np.savez(path, images=images, labels=labels, classes=["red", "green", "blue"])
    return path


@pytest.fixture
def learners(tmp_path):
    """Both agree to share their images. Only node-1 has other data, which is five green photos."""
    (folder := Folder(tmp_path / "cluster")).path.mkdir()
    folders.create_cluster(folder, [colour_model(tmp_path / "colours.onnx")] * 2)
    cluster = LocalCluster(folder.path)
    address = folders.free_address(list(folder.read_cluster().addresses.values()))
    table = f'[learner]\ncoordinator = "{address}"\nshare_images_with = ["coordinator"]\nniceness = 0\n'
    first, second = cluster.node_folders().values()
    (first.path / "node.toml").write_text(table)
    (second.path / "node.toml").write_text(f'{table}data = "own.npz"\n')
    save_flat(second.path / "own.npz", [GREEN] * 5, [1] * 5)
    try:
        cluster.up()
        yield cluster, address
    finally:
        cluster.down()


def raise_and_mark(cluster, node, colour, alerted, label):
    home, photos = cluster.node_folders()[node], cluster.folder.path.parent / f"{node}-{alerted}"
    photos.mkdir()
    for number in range(5):
        (photos / f"{number}.jpg").write_bytes(photo(colour))
    flags = ("--once", "--interval", "60", "--timeout", "30", "--alert-on", alerted, "--dir", home.path)
    edgenode("watch", photos, *flags)
    with Fleet(cluster.folder.path) as fleet:
        [start] = (each for each in fleet.alerts() if each["type"] == "start" and each["mark"] is None)
        fleet.mark(start["event"], False, label)
    [event] = eventually(lambda: own_marked_events(home))
    # The hit before the start, and the three frames after it.
    assert len(event.examples) == 4 and event.start["panels"] is False


def test_marks_are_learnt_on_their_device_and_never_uploaded(learners, tmp_path, monkeypatch, caplog):
    cluster, address = learners
    raise_and_mark(cluster, "node-0", RED, "red", "blue")
    raise_and_mark(cluster, "node-1", BLUE, "blue", "red")
    job = TrainingJob(
        name="marks",
        listen=address,
        held_out=save_flat(tmp_path / "held-out.npz", [RED, GREEN, BLUE], [2, 1, 0]),
        model=ModelSettings("mlp", size=8, width=0.1),
        training=TrainingConfig(epochs=2, batch_size=16, optimizer="sgd", learning_rate=0.05),
        rounds=RoundSettings(count=6, min_replies=2, grace_s=60, deadline_s=120),
    )
    assert run_job(job, cluster.folder.path)["accuracy"] == 1

    uploaded, decode = [], Samples.decode
    monkeypatch.setattr(Samples, "decode", lambda *given: uploaded.append(decode(*given)) or uploaded[-1])
    central = replace(job, name="central", scheme="cl", rounds=RoundSettings(count=1, grace_s=60))
    [summary] = run_job(central, cluster.folder.path)["rounds"]
    assert [each.labels.tolist() for each in uploaded] == [[1] * 5]
    assert "no images that may leave it" in summary["problems"]["node-0"]

    marks, spec = MarkedSamples(cluster.node_folders()["node-0"]), ModelSpec("mlp", ("red", "green"), 8)
    assert marks.read(spec, 0) is None and marks.read(spec, 0) is None
    assert caplog.text.count("The job has no class 'blue'") == 1
