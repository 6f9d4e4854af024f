"""The demo: seven real nodes on the built-in models, put through every mode, two liars and two crashes."""

import contextlib
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edgenode import builtin
from edgenode.client.result import Result
from edgenode.client.sync_client import Client
from edgenode.local.cluster import LocalCluster
from edgenode.options import CASCADE, CONSENSUS, ENSEMBLE, IMSP, LOCAL

LIARS = ("node-2", "node-4")
_TIMED_IMAGES = 30


@dataclass(frozen=True)
class Measurement:
    mode: str
    images: int
    answered: int
    accuracy: float
    models_asked: float
    # The median, with one image in flight.
    latency_ms: float
    missing: list[str]


@dataclass(frozen=True)
class Act:
    name: str
    story: str
    measurements: list[Measurement]
    # From the kill to the next answer.
    resumed_ms: float | None = None


@contextlib.contextmanager
def temporary_cluster() -> Iterator[LocalCluster]:
    with tempfile.TemporaryDirectory(prefix="edgenode-demo-") as directory:
        cluster = LocalCluster(directory)
        cluster.up()
        try:
            yield cluster
        finally:
            cluster.down()


class Demo:
    def __init__(self, cluster: LocalCluster) -> None:
        self._cluster = cluster
        with np.load(builtin.SAMPLES) as samples:
            self._images = list(samples["images"])
            self._labels = [str(name) for name in samples["classes"][samples["labels"]]]

    def acts(self) -> Iterator[Act]:
        with Client(self._cluster.folder.path) as client:
            modes = (LOCAL, ENSEMBLE, CASCADE, IMSP, CONSENSUS)
            story = (
                f"Seven nodes, seven different int8 models, {len(self._images)} Fashion-MNIST test images."
            )
            yield Act("healthy", story, [self._measure(client, mode) for mode in modes])

            story = "node-0, which the client was calling, is killed. The client turns to another node."
            yield self._kill(client, "node_killed", story, "node-0", (ENSEMBLE, CASCADE))

            self._cluster.down(LIARS)
            self._cluster.up(liars=LIARS)
            story = f"node-0 is back, but {' and '.join(LIARS)} are hijacked: they agree on made-up labels."
            yield Act("liars", story, [self._measure(client, mode) for mode in (ENSEMBLE, CONSENSUS)])

            leader = client.status().leader
            assert leader is not None
            story = f"The consensus leader, {leader}, is killed. The others elect a new one."
            yield self._kill(client, "leader_killed", story, leader, (CONSENSUS,))

    def recover(self) -> None:
        """Back to seven honest nodes."""
        self._cluster.down(LIARS)
        self._cluster.up()

    def _kill(self, client: Client, name: str, story: str, victim: str, modes: tuple[str, ...]) -> Act:
        os.kill(self._cluster.pids()[victim], signal.SIGKILL)
        killed_at = time.monotonic()
        client.classify(self._images[0], mode=modes[0])
        resumed_ms = round((time.monotonic() - killed_at) * 1000, 1)
        return Act(name, story, [self._measure(client, mode) for mode in modes], resumed_ms)

    def _measure(self, client: Client, mode: str) -> Measurement:
        results = list(client.classify_many(self._images, mode=mode))
        answered: list[Result] = [result for result in results if result.error is None]
        right = sum(result.label == label for result, label in zip(results, self._labels, strict=True))
        latencies = [client.classify(image, mode=mode).latency_ms for image in self._images[:_TIMED_IMAGES]]
        return Measurement(
            mode=mode,
            images=len(results),
            answered=len(answered),
            accuracy=right / len(results),
            models_asked=round(sum(len(result.nodes) for result in answered) / max(1, len(answered)), 2),
            latency_ms=round(statistics.median(latencies), 2),
            missing=sorted({name for result in answered for name in result.missing}),
        )
