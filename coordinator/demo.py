"""`edgenode-coordinator demo`: a real cluster learns the built-in sample images, from nothing."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from coordinator.job import ModelSettings, RolloutSettings, RoundSettings, Scheme, TrainingJob
from coordinator.rounds import RoundSummary
from coordinator.run import run_job
from coordinator.testbed import running_testbed, save_dataset, split_evenly, untrained_model
from edgenode import builtin
from edgenode.images.dataset import open_dataset
from edgenode.learning.config import TrainingConfig

LEARNERS = 3
_HELD_OUT_IMAGES = 140
_MODEL = ModelSettings("cnn", size=28)


def run_demo(scheme: Scheme, on_round: Callable[[RoundSummary], None]) -> dict[str, Any]:
    samples = open_dataset(builtin.SAMPLES)
    held_out, training = map(samples.subset, np.split(np.arange(len(samples)), [_HELD_OUT_IMAGES]))
    with tempfile.TemporaryDirectory(prefix="edgenode-demo-") as scratch:
        folder = Path(scratch)
        untrained = untrained_model(_MODEL, samples.classes, folder / "untrained.onnx")
        with running_testbed(
            folder / "cluster", [untrained] * LEARNERS, split_evenly(training, LEARNERS)
        ) as testbed:
            job = TrainingJob(
                "demo",
                scheme,
                testbed.address,
                save_dataset(held_out, folder / "held-out.npz"),
                model=_MODEL,
                training=TrainingConfig(epochs=2, batch_size=16),
                rounds=RoundSettings(count=6, learners=LEARNERS, min_replies=LEARNERS, compress=True),
                # So few held-out images cannot show that int8 loses nothing.
                rollout=RolloutSettings(quantize=False),
            )
            outcome = run_job(job, testbed.directory, on_round)
    # The files have gone with the cluster.
    outcome["rollout"]["models"] = dict.fromkeys(outcome["rollout"]["models"])
    return outcome | {"model": None}
