"""Counts of the queries that a node has answered as their origin."""

from bisect import bisect_left
from dataclasses import dataclass, field

LATENCY_BOUNDS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)


@dataclass(slots=True)
class ModeCounters:
    """For one mode. Everything is counted in images."""

    images: int = 0
    failed: int = 0
    seconds: float = 0.0
    # One for each of LATENCY_BOUNDS_S, and one for anything slower. Not cumulative.
    buckets: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS_S) + 1))

    def record(self, images: int, failed: int, seconds: float) -> None:
        self.images += images
        self.failed += failed
        self.seconds += seconds * images
        self.buckets[bisect_left(LATENCY_BOUNDS_S, seconds)] += images
