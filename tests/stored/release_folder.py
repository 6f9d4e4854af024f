"""`python -m tests.stored.release_folder OUT.tar.gz` saves one of everything that this release stores.

Run it once for each release that changes a format, and keep the older archives: every one must still open.
The keys in an archive are throwaway.
"""

import contextlib
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from edgenode import Client
from edgenode.images.dataset import open_dataset
from edgenode.local.folders import free_address
from edgenode.models.training.options import TrainingOptions
from tests.conftest import running_cluster
from tests.support import COLOURS, EDGENODE, colour_model, edgenode, flat

COORDINATOR = str(Path(sys.executable).with_name("edgenode-coordinator"))


def train(root, rounds):
    """Runs the job with both nodes as learners, and gives its rounds."""
    address = free_address(())
    for home in (root / "cluster" / "nodes").iterdir():
        (home / "node.toml").write_text(
            f'[learner]\ndata = "../../../colours.npz"\ncoordinator = "{address}"\n'
        )
    model = '{ architecture = "mlp", size = 8, width = 0.02 }'
    job = f'listen = "{address}"\nrounds.count = {rounds}\nmodel = {model}\naggregation.method = "fedadam"\n'
    (root / "job.toml").write_text(job)
    with running_cluster(root / "cluster", ()):
        command = [COORDINATOR, "run", root / "job.toml", "--json", "--dir", root / "cluster"]
        return json.loads(subprocess.check_output(command))["rounds"]


def train_models(root, progress):
    """`model train`, into root/trained."""
    from edgenode.models.training.ensemble import train_ensemble

    settings = TrainingOptions(count=2, architectures=("mlp",), width=0.02, epochs=4)
    return train_ensemble(open_dataset(root / "colours.npz"), root / "trained", settings, progress)


def interrupt_the_second_model(step, done, total):
    if step == "m01-mlp: Training" and done > total // 2:
        raise InterruptedError


def fill(root):
    folder, labels = root / "cluster", np.arange(90) % 3
    images = np.stack([flat(np.eye(3)[label] * (100 + index)) for index, label in enumerate(labels)])
    np.savez_compressed(root / "colours.npz", images=images, labels=labels, classes=COLOURS)
    (root / "camera").mkdir()
    Image.fromarray(flat((255, 0, 0))).save(photo := root / "camera" / "red.png")
    with running_cluster(folder, [colour_model(root / f"{name}.onnx") for name in ("first", "second")]):
        signed = edgenode(
            "classify", photo.relative_to(root), "--mode", "consensus", "--json", "--dir", folder, cwd=root
        )
        (root / "result.json").write_text(signed.stdout)
        edgenode("remove", "client", "--dir", folder)
        for file in folder.glob("keys/client.*"):
            file.unlink()
        edgenode(
            "model",
            "push",
            colour_model(root / "third.onnx", sharpness=9),
            "--node",
            "node-1",
            "--dir",
            folder,
        )
        edgenode("calibrate", root / "colours.npz", "--dir", folder)
        with Client(folder) as client:
            client.classify(images[1], mode="consensus", rule="qoi")
        (root / "history.jsonl").write_text(edgenode("history", "--json", "--dir", folder).stdout)
        leave_an_alert(root)
    (root / "rounds.json").write_text(json.dumps(train(root, 1)))
    with contextlib.suppress(InterruptedError):
        train_models(root, interrupt_the_second_model)
    for litter in (*folder.glob("nodes/*/node.*"), root / "job.toml"):
        litter.unlink()


def leave_an_alert(root):
    flags = [
        "--name",
        "camera",
        "--alert-on",
        "red",
        "--hits",
        "1",
        "--webhook",
        "http://127.0.0.1:9",
        "--json",
    ]
    command = [EDGENODE, "watch", "camera", *flags, "--dir", "cluster"]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as watcher:
        (root / "alert.json").write_text(watcher.stdout.readline())
        watcher.terminate()


def _anonymous(entry):
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:gz") as archive:
        fill(Path(scratch))
        archive.add(scratch, ".", filter=_anonymous)
