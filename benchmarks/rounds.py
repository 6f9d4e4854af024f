"""What a training round itself costs, beside Flower: time, bytes on the wire, memory, and accuracy.

The model is the 3072-512-10 network, 6.3 MB. For cost and memory the learners train nothing. edgenode runs
with mutual TLS and writes a checkpoint each round; Flower does neither. The bytes are the loopback interface's count.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np

from benchmarks.environments import python_of
from benchmarks.ratios import COMPRESSED, FLOWER, PLAIN
from coordinator.job import ModelSettings
from coordinator.testbed import Testbed, running_testbed, save_dataset, split_evenly, untrained_model
from edgenode.cluster.addresses import is_listening
from edgenode.local.folders import free_address
from edgenode.models.builtin_recipe import read_fashion_mnist

_HERE = Path(__file__).resolve().parent
_LEARNERS, _MANY_LEARNERS = 4, 12
_COST_ROUNDS, _MEMORY_ROUNDS, _TRAINING_ROUNDS = 20, 5, 12
_IDLE = "training.epochs = 0\n"
_TRAINING = 'held_out = "test.npz"\ntraining.learning_rate = 0.001\nrounds.images_per_round = 1000\n'


@dataclass(frozen=True)
class Measured:
    round_s: float
    round_mb: float
    peak_mb: float
    accuracy: float | None


def watch(server: subprocess.Popen[str], rounds: int) -> Measured:
    """Both servers print a line for each round. Time is the median gap between lines; bytes are the mean."""
    assert server.stdout
    started, times, peak_mb, accuracy = _loopback_bytes(), [], 0.0, None
    for line in server.stdout:
        if line.startswith("Round "):
            times.append(time.perf_counter())
            accuracy = float(found[1]) if (found := re.search(r"([\d.]+)% right", line)) else None
            if len(times) == rounds - 1:
                status = Path(f"/proc/{server.pid}/status").read_text()
                peak_mb = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    if server.wait() or len(times) != rounds:
        sys.exit(f"{server.args!r} ended after {len(times)} rounds.")
    gaps = [later - earlier for earlier, later in pairwise(times)]
    return Measured(median(gaps), (_loopback_bytes() - started) / rounds / 1e6, peak_mb, accuracy)


def run_flower(learners: int, rounds: int, *setup: str) -> Measured:
    address = free_address(())

    def start(role: object, **streams: int) -> subprocess.Popen[str]:
        arguments = [
            python_of("flower"),
            _HERE / "rounds_flower.py",
            role,
            address,
            learners,
            rounds,
            *setup,
        ]
        process = subprocess.Popen(list(map(str, arguments)), text=True, **streams)
        running.enter_context(process)
        running.callback(process.kill)
        return process

    with contextlib.ExitStack() as running:
        server = start("server", stdout=subprocess.PIPE)
        while server.poll() is None and not is_listening(address):
            time.sleep(0.05)
        for index in range(learners):
            start(index)
        return watch(server, rounds)


def write_job(testbed: Testbed, learners: int, rounds: int, compress: bool, more: str) -> Path:
    job = testbed.directory.parent / "rounds.toml"
    job.write_text(
        f'listen = "{testbed.address}"\nmodel.architecture = "mlp"\nrounds.count = {rounds}\n'
        f"rounds.learners = {learners}\nrounds.min_replies = {learners}\n"
        f"rounds.compress = {json.dumps(compress)}\n{more}"
    )
    return job


def run_edgenode(testbed: Testbed, learners: int, rounds: int, compress: bool, more: str = _IDLE) -> Measured:
    job, program = (
        write_job(testbed, learners, rounds, compress, more),
        Path(sys.executable).with_name("edgenode-coordinator"),
    )
    command = [str(program), "run", str(job), "--restart", "--dir", str(testbed.directory)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        return watch(server, rounds)


Figures = dict[str, dict[str, float]]
Start = Callable[..., contextlib.AbstractContextManager[Testbed]]


def compare_cost(start: Start, repeats: int) -> Figures:
    runs = defaultdict(list)
    with start(_LEARNERS) as testbed:
        for _ in range(repeats):
            runs[FLOWER].append(run_flower(_LEARNERS, _COST_ROUNDS))
            for name, compress in ((PLAIN, False), (COMPRESSED, True)):
                runs[name].append(run_edgenode(testbed, _LEARNERS, _COST_ROUNDS, compress))
    return {
        name: {
            "round s": median(run.round_s for run in each),
            "round MB": median(run.round_mb for run in each),
        }
        for name, each in runs.items()
    }


def compare_memory(start: Start, repeats: int) -> Figures:
    def peaks(run: Callable[[int, int], Measured]) -> dict[str, float]:
        few, many = (
            median(run(count, _MEMORY_ROUNDS).peak_mb for _ in range(repeats))
            for count in (_LEARNERS, _MANY_LEARNERS)
        )
        return {"peak MB": few, "MB a further learner": (many - few) / (_MANY_LEARNERS - _LEARNERS)}

    theirs = peaks(run_flower)
    with start(_MANY_LEARNERS) as testbed:
        return {FLOWER: theirs, PLAIN: peaks(partial(run_edgenode, testbed, compress=False))}


def compare_accuracy(start: Start, repeats: int) -> Figures:
    with start(_LEARNERS, images=12_000) as testbed:
        ours = [run_edgenode(testbed, _LEARNERS, _TRAINING_ROUNDS, True, _TRAINING) for _ in range(repeats)]
        setup = {
            "packages": sysconfig.get_path("purelib"),
            "job": str(write_job(testbed, _LEARNERS, _TRAINING_ROUNDS, False, _TRAINING)),
            "classes": testbed.cluster.folder.read_cluster().membership.classes,
            "shares": [str(home.path / "images.npz") for home in testbed.cluster.node_folders().values()],
        }
    theirs = [run_flower(_LEARNERS, _TRAINING_ROUNDS, json.dumps(setup)) for _ in range(repeats)]
    return {
        name: {
            "accuracy %": median(run.accuracy for run in runs),
            "MB a trained round": median(run.round_mb for run in runs),
        }
        for name, runs in ((FLOWER, theirs), (COMPRESSED, ours))
    }


def _loopback_bytes() -> int:
    return int(Path("/proc/self/net/dev").read_text().partition("lo:")[2].split()[0])


def compare(data: Path, repeats: int) -> Figures:
    """`data` is the folder of Fashion-MNIST."""
    train, test = (read_fashion_mnist(data, split) for split in ("train", "t10k"))
    figures: Figures = defaultdict(dict)
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.dict(os.environ, FLWR_HOME=scratch, OMP_NUM_THREADS="1"),
    ):
        model = untrained_model(ModelSettings(size=28), train.classes, Path(scratch, "untrained.onnx"))

        @contextlib.contextmanager
        def start(learners: int, images: int = 100) -> Iterator[Testbed]:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            shares = split_evenly(train.subset(np.arange(learners * images)), learners)
            save_dataset(test, folder / "test.npz")
            with running_testbed(folder / "cluster", [model] * learners, shares) as testbed:
                yield testbed

        for comparison in (compare_cost, compare_memory, compare_accuracy):
            for name, found in comparison(start, repeats).items():
                figures[name] |= found
    return figures
