"""The aggregation strategies, by the name that a job gives as `aggregation.method`."""

from coordinator.strategies.averaging import FedAdam, FedAvg, FedProx
from coordinator.strategies.base import Strategy
from coordinator.strategies.robust import Median, TrimmedMean

STRATEGIES: dict[str, type[Strategy]] = {
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "fedadam": FedAdam,
    "median": Median,
    "trimmed-mean": TrimmedMean,
}
__all__ = ["STRATEGIES", "FedAdam", "FedAvg", "FedProx", "Median", "Strategy", "TrimmedMean"]
