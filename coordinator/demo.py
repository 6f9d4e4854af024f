"""`edgenode-coordinator demo`: a real cluster learns the built-in sample images, from nothing."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from coordinator.job import ModelSettings, RolloutSettings, RoundSettings, Scheme, TrainingJob
from coordinator.run import OnRound, run_job
from coordinator.testbed import running_testbed, save_dataset, split_evenly, untrained_model
from edgenode import builtin
from edgenode.images.dataset import open_dataset
from edgenode.learning.config import TrainingConfig

LEARNERS = 3
_HELD_OUT_IMAGES = 140
_MODEL = ModelSettings("cnn", size=28)


def run_demo(scheme: Scheme, on_round: OnRound) -> dict[str, Any]:
    samples = open_dataset(builtin.SAMPLES)
    held_out, training = map(samples.subset, np.split(np.arange(len(samples)), [_HELD_OUT_IMAGES]))
    with tempfile.TemporaryDirectory(prefix="edgenode-demo-") as scratch:
        folder = Path(scratch)
        untrained = untrained_model(_MODEL, samples.classes, folder / "untrained.onnx")
        shares = split_evenly(training, LEARNERS)
        with running_testbed(folder / "cluster", [untrained] * LEARNERS, shares) as testbed:
            job = TrainingJob(
                "demo",
                scheme=scheme,
                listen=testbed.address,
                held_out=save_dataset(held_out, folder / "held-out.npz"),
                model=_MODEL,
                training=TrainingConfig(epochs=2, batch_size=16),
                rounds=RoundSettings(count=6, learners=LEARNERS, min_replies=LEARNERS, compress=True),
                # So few held-out images cannot show that int8 loses nothing.
                rollout=RolloutSettings(quantize=False),
            )
            progress = run_job(job, testbed.directory, on_round)
    # The files have gone with the cluster.
    progress["rollout"]["models"] = dict.fromkeys(progress["rollout"]["models"])
    return progress | {"model": None}
