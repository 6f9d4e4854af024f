"""The demo: seven real nodes on the built-in models, put through every mode, two liars and two crashes."""

import os
import signal
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edgenode import builtin
from edgenode.client.sync_client import Client
from edgenode.inference.modes import MODES
from edgenode.local.cluster import LocalCluster

LIARS = ("node-2", "node-4")
_TIMED_IMAGES = 30


@dataclass(frozen=True)
class ModeMeasurement:
    """How one mode did on the sample images. `latency_ms` is the median, with one image in flight."""

    mode: str
    images: int
    answered: int
    accuracy: float
    models_asked: float
    latency_ms: float
    missing: list[str]


@dataclass(frozen=True)
class DemoStep:
    """One state of the cluster, such as with a node killed, and how some modes did in it."""

    name: str
    story: str
    measurements: list[ModeMeasurement]
    # From the kill to the next answer.
    resumed_ms: float | None = None


class Demo:
    """Puts a running cluster of the built-in models through the demo's steps, killing and restarting its nodes."""

    def __init__(self, cluster: LocalCluster) -> None:
        self._cluster = cluster
        with np.load(builtin.SAMPLES) as samples:
            self._images = list(samples["images"])
            self._labels = [str(name) for name in samples["classes"][samples["labels"]]]

    def steps(self) -> Iterator[DemoStep]:
        with Client(self._cluster.folder.path) as client:
            modes = tuple(MODES)
            story = (
                f"Seven nodes, seven different int8 models, {len(self._images)} Fashion-MNIST test images."
            )
            yield DemoStep("healthy", story, [self._measure(client, mode) for mode in modes])

            story = "node-0, which the client was calling, is killed. The client turns to another node."
            yield self._kill(client, "node_killed", story, "node-0", ("ensemble", "cascade"))

            self.restart(LIARS)
            story = f"node-0 is back, but {' and '.join(LIARS)} are hijacked: they agree on made-up labels."
            yield DemoStep(
                "liars", story, [self._measure(client, mode) for mode in ("ensemble", "consensus")]
            )

            leader = client.status().leader
            assert leader is not None
            story = f"The consensus leader, {leader}, is killed. The others elect a new one."
            yield self._kill(client, "leader_killed", story, leader, ("consensus",))

    def restart(self, liars: tuple[str, ...] = ()) -> None:
        """Brings back all seven nodes, honest but for `liars`."""
        self._cluster.down(LIARS)
        self._cluster.up(liars=liars)

    def _kill(self, client: Client, name: str, story: str, node: str, modes: tuple[str, ...]) -> DemoStep:
        os.kill(self._cluster.pids()[node], signal.SIGKILL)
        killed_at = time.monotonic()
        client.classify(self._images[0], mode=modes[0])
        resumed_ms = round((time.monotonic() - killed_at) * 1000, 1)
        return DemoStep(name, story, [self._measure(client, mode) for mode in modes], resumed_ms)

    def _measure(self, client: Client, mode: str) -> ModeMeasurement:
        results = list(client.classify_many(self._images, mode=mode))
        answered = [result for result in results if result.error is None]
        right = sum(result.label == label for result, label in zip(results, self._labels, strict=True))
        latencies = [client.classify(image, mode=mode).latency_ms for image in self._images[:_TIMED_IMAGES]]
        return ModeMeasurement(
            mode=mode,
            images=len(results),
            answered=len(answered),
            accuracy=right / len(results),
            models_asked=round(sum(len(result.nodes) for result in answered) / max(1, len(answered)), 2),
            latency_ms=round(statistics.median(latencies), 2),
            missing=sorted({name for result in answered for name in result.missing}),
        )
