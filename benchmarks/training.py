"""Accuracy on Fashion-MNIST over real processes: the four schemes, and training through faults.

    python benchmarks/training.py schemes|faults [--data FOLDER] [--only NAME ...]
    python benchmarks/training.py export --out FOLDER      train.npz and test.npz, for a placement study

Learners hold equal shares of the 60,000 training images. Accuracy is on the 10,000 test images.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from coordinator.job import ModelSettings
from coordinator.testbed import Testbed, running_testbed, save_dataset, split_evenly, untrained_model
from edgenode.models.builtin_recipe import read_fashion_mnist

_COORDINATOR = str(Path(sys.executable).with_name("edgenode-coordinator"))
_JOB = """
scheme = "{scheme}"
listen = "{address}"
held_out = "test.npz"
model = {{ architecture = "cnn", size = 28 }}
training = {{ batch_size = 128, learning_rate = 0.005 }}
aggregation = {{ method = "{method}" }}
rounds = {{ count = {count}, learners = {learners}, images_per_round = {images}, compress = {compress}, grace_s = 60 }}
"""
_SCHEMES = {
    "fl": {"scheme": "fl"},
    "fl-int8": {"scheme": "fl", "compress": "true"},
    "ael": {"scheme": "ael"},
    "rel": {"scheme": "rel"},
    "cl": {"scheme": "cl"},
}
# In these, node-4 sends its change reversed and ten times as long.
_POISONED = {f"poison-{method}": {"method": method} for method in ("fedavg", "median", "trimmed-mean")}
_HONEST = ("no-fault", "coordinator-killed", "learners-killed")


class Job:
    def __init__(self, testbed: Testbed, name: str, **keys: object) -> None:
        self._testbed, self._name = testbed, name
        self._file = testbed.directory.parent / f"{name}.toml"
        usual = {"scheme": "fl", "method": "fedavg", "compress": "false", "address": testbed.address}
        self._file.write_text(_JOB.format(**usual | keys))

    def run(self, fault: Callable[[subprocess.Popen[bytes]], None] | None = None) -> None:
        """`fault` strikes during the third round. If it ends the coordinator, that is started again."""
        command = [_COORDINATOR, "run", str(self._file), "--dir", str(self._testbed.directory), "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            if fault:
                while self._rounds_done() < 2 and process.poll() is None:
                    time.sleep(0.02)
                fault(process)
            output = process.communicate()[0]
        result = json.loads(output or subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        rounds = result["rounds"]
        print(
            f"{self._name:20} {result['accuracy']:.2%}  {sum(each['bytes'] for each in rounds) / 1e6:7.1f} MB  "
            f"replies {[each['learners'] for each in rounds]}  resumed after {result['resumed_after']}",
            flush=True,
        )

    def _rounds_done(self) -> int:
        path = self._testbed.directory / "training" / "progress.json"
        progress = json.loads(path.read_text()) if path.exists() else {}
        return len(progress["rounds"]) if progress.get("job") == self._name else 0


def _kill_two_nodes(testbed: Testbed) -> None:
    for pid in list(testbed.cluster.pids().values())[-2:]:
        daemon = psutil.Process(pid)
        for process in (daemon, *daemon.children()):
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("schemes", "faults", "export"))
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--only", nargs="+", default=[*_SCHEMES, *_POISONED, *_HONEST])
    parser.add_argument("--out", type=Path, default=Path())
    arguments = parser.parse_args()
    train, test = (read_fashion_mnist(arguments.data, split) for split in ("train", "t10k"))
    if arguments.what == "export":
        save_dataset(train, arguments.out / "train.npz")
        save_dataset(test, arguments.out / "test.npz")
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save_dataset(test, folder / "test.npz")
        model = untrained_model(ModelSettings(size=28), train.classes, folder / "untrained.onnx")
        if arguments.what == "schemes":
            with running_testbed(folder / "cluster", [model] * 4, split_evenly(train, 4)) as testbed:
                for name in filter(arguments.only.__contains__, _SCHEMES):
                    Job(testbed, name, count=6, learners=4, images=7500, **_SCHEMES[name]).run()
            return
        size = {"count": 5, "learners": 5, "images": 2000}
        with running_testbed(folder / "honest", [model] * 5, split_evenly(train, 5)) as testbed:
            faults = (None, subprocess.Popen.kill, lambda _: _kill_two_nodes(testbed))
            for name, fault in zip(_HONEST, faults, strict=True):
                if name in arguments.only:
                    Job(testbed, name, **size).run(fault)
        with running_testbed(
            folder / "poisoned", [model] * 5, split_evenly(train, 5), liars=["node-4"]
        ) as testbed:
            for name in filter(arguments.only.__contains__, _POISONED):
                Job(testbed, name, **size, **_POISONED[name]).run()


if __name__ == "__main__":
    main()
