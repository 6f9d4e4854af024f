"""When to stop, for one order of asking: the stages that best trade accuracy against work and waiting.

This is optimal stopping, solved backwards from the last node. Values are in units of accuracy: an image is
worth the probability that its label is right, less the price of the stages that it went through.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from edgenode.fusion.fitting.likelihood import Doubles
from edgenode.fusion.fitting.loss import Judge
from edgenode.fusion.fitting.outputs import Labels
from edgenode.fusion.plan import MEASURES, NEVER, Stage
from edgenode.fusion.weights import Floats

# The search looks at this many classes of each image: those to which some model gives the most.
_SHORTLIST = 8
# A stage may end after this many nodes, or after all. One more node matters less and less.
_ENDS = (1, 2, 3, 4, 5, 7, 10, 16, 32)
# Thresholds are tried at this many quantiles of confidence.
_STEPS = 100
# Giving up must be worth this many right answers, so that it is not fitted to a handful of images.
_GIVE_UP_MIN_GAIN = 0.5


class Shortlist:
    """The outputs cut down to a few classes an image, so that the search does not grow with the classes."""

    def __init__(self, judge: Judge) -> None:
        answers = judge.outputs.answers
        kept = min(_SHORTLIST, answers.shape[2])
        self.classes = np.argpartition(answers.max(axis=0), -kept, axis=1)[:, -kept:]
        self.images = np.arange(answers.shape[1])
        self.worths = np.take_along_axis(judge.posterior, self.classes, axis=1)
        self.answers = np.ascontiguousarray(answers[:, self.images[:, None], self.classes])

    def worth(self, scores: Floats) -> Floats:
        worths: Floats = self.worths[self.images, scores.argmax(axis=1)]
        return worths


class _Stop:
    """Where every image stands once the first `count` nodes have answered."""

    def __init__(self, count: int, fused: Floats, shortlist: Shortlist) -> None:
        self.count = count
        self.labels = shortlist.classes[shortlist.images, fused.argmax(axis=1)]
        self.worths = shortlist.worth(fused)
        self.second, self.first = np.sort(fused, axis=1)[:, -2:].T.copy()
        self.confidences = np.array([measure(self.first, self.second) for measure in MEASURES.values()])
        self.ranking = np.argsort(self.confidences, axis=1)
        ranked = np.take_along_axis(self.confidences, self.ranking, axis=1)
        self.steps = np.unique(np.linspace(0, len(fused), _STEPS, endpoint=False).astype(np.intp))
        # Midway between neighbours, so that no rounding on a live node moves a fitted image across.
        between = (ranked[:, self.steps] + ranked[:, self.steps - 1]) / 2
        between[:, 0] = 0
        self.thresholds = np.concatenate([between, np.full((len(MEASURES), 1), NEVER, np.float32)], axis=1)

    def best_rule(self, gains: Floats) -> tuple[int, Stage]:
        """`gains` holds what each image gains by each way of going on. Gives the best way, and for whom."""
        totals = np.add.reduceat(gains.take(self.ranking, axis=1), self.steps, axis=2).cumsum(axis=2)
        way, measure, step = np.unravel_index(totals.argmax(), totals.shape)
        threshold = self.thresholds[measure, step + 1] if totals[way, measure, step] > 0 else 0
        return int(way), Stage(0, list(MEASURES)[measure], float(threshold))

    def with_give_up(self, rule: Stage, gains: Floats) -> Stage:
        ranking = self.ranking[list(MEASURES).index("top")]
        saved = -np.add.reduceat((gains * ~self.stops(rule))[ranking], self.steps).cumsum()[:-1]
        if not len(saved) or saved.max() < _GIVE_UP_MIN_GAIN:
            return rule
        give_up = float(self.first[ranking[self.steps[saved.argmax() + 1]]])
        return Stage(0, rule.measure, rule.threshold, min(give_up, 1.0))

    def stops(self, rule: Stage) -> NDArray[np.bool_]:
        return rule.stops(self.first, self.second)


@dataclass(frozen=True, eq=False)
class Proposal:
    route: "Route"
    stages: tuple[Stage, ...]
    labels: Labels
    # Means over the images. The cost leaves out the price of stages.
    cost: float
    stage_count: float


class Route:
    """The origin and its peers in one order, with one weight for each."""

    def __init__(
        self, judge: Judge, shortlist: Shortlist, order: Sequence[int], weights: Floats, latency_price: float
    ) -> None:
        self.order, self.weights = list(order), weights[list(order)]
        counts = [count for count in _ENDS if count < len(order)] + [len(order)]
        totals = np.cumsum(shortlist.answers[self.order] * self.weights[:, None, None], axis=0)
        self._stops = [
            _Stop(count, totals[count - 1] / self.weights[:count].sum(), shortlist) for count in counts
        ]
        # What it costs to go from one stop to a later one.
        outputs = judge.outputs
        self._costs: Doubles = np.zeros((len(counts), len(counts)))
        for start, end in zip(*np.triu_indices(len(counts), 1), strict=True):
            peers = self.order[counts[start] : counts[end]]
            waiting = latency_price * outputs.stage_seconds(self.order[0], peers)
            self._costs[start, end] = outputs.compute_shares[peers].sum() + waiting

    def solve(self, price: float, stage_cost: float) -> Proposal:
        """`price` is the accuracy that one unit of cost must buy, and each stage costs `stage_cost` more."""
        stops, prices = self._stops, (price * (self._costs + stage_cost)).astype(np.float32)
        values = np.array([stop.worths for stop in stops])
        moves: dict[int, tuple[int, Stage]] = {}
        for at in reversed(range(len(stops) - 1)):
            gains = values[at + 1 :] - prices[at, at + 1 :, None] - stops[at].worths
            way, rule = stops[at].best_rule(gains)
            if rule.threshold:
                moves[at] = (at + 1 + way, rule)
                values[at] += gains[way] * ~stops[at].stops(rule)

        path = [0]
        while path[-1] in moves:
            path.append(moves[path[-1]][0])
        rules = [moves[at][1] for at in path[:-1]] + [Stage(0)]
        # So far each rule was fitted to all images. Now it is fitted to those that get as far as its stage.
        arrivals = self._arrivals(path, rules)
        value = stops[path[-1]].worths
        for step in reversed(range(len(path) - 1)):
            stop = stops[path[step]]
            gains = (value - prices[path[step], path[step + 1]] - stop.worths) * arrivals[step]
            rules[step] = stop.with_give_up(stop.best_rule(gains[None])[1], gains)
            value = stop.worths + gains * ~stop.stops(rules[step])
        return self._proposal(path, rules)

    def _arrivals(self, path: list[int], rules: list[Stage]) -> list[NDArray[np.bool_]]:
        arrivals = [np.ones(len(self._stops[0].labels), np.bool_)]
        for at, rule in zip(path[:-1], rules, strict=False):
            arrivals.append(arrivals[-1] & ~self._stops[at].stops(rule))
        return arrivals

    def _proposal(self, path: list[int], rules: list[Stage]) -> Proposal:
        arrivals = [arrived for arrived in self._arrivals(path, rules) if arrived.any()]
        path, rules = path[: len(arrivals)], [*rules[: len(arrivals) - 1], Stage(0)]
        labels = self._stops[0].labels
        for at, arrived in zip(path, arrivals, strict=True):
            labels = np.where(arrived, self._stops[at].labels, labels)
        shares = np.mean(arrivals, axis=1)
        sizes = np.diff([0] + [self._stops[at].count for at in path])
        stages = tuple(
            Stage(int(size), rule.measure, rule.threshold, rule.give_up)
            for size, rule in zip(sizes, rules, strict=True)
        )
        cost = sum(share * self._costs[move] for share, move in zip(shares[1:], pairwise(path), strict=True))
        return Proposal(self, stages, labels, float(cost), float(shares.sum()))
