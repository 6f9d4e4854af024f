"""Runs every scheme of a scenario from the same first weights, on the same partitions."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from coordinator.costs import STAKEHOLDERS
from coordinator.initial_model import initial_model
from coordinator.job import lesson_for
from coordinator.rounds import GlobalState, Policy, run_rounds
from coordinator.study.scenario import Scenario
from coordinator.study.simulation import SimulatedFederation
from coordinator.study.summary import CurvePoint, SchemeRun, StudyResult, summarize
from coordinator.study.trace import Trace
from edgenode import builtin, limits
from edgenode.errors import SettingsError
from edgenode.images.dataset import open_dataset
from edgenode.learning.samples import Samples
from edgenode.learning.weights import ModelWeights
from edgenode.progress import Progress, silent

_BUILTIN_TEST_IMAGES = 150


def run_study(scenario: Scenario, trace: Trace, progress: Progress = silent) -> StudyResult:
    experiment = _StudyRunner(scenario, trace, progress)
    runs = {
        scheme: [experiment.run(scheme, hour * 3600) for hour in scenario.mobility.start_hours]
        for scheme in scenario.schemes
    }
    return summarize(scenario, runs, experiment.notes())


class _StudyRunner:
    def __init__(self, scenario: Scenario, trace: Trace, progress: Progress) -> None:
        self._scenario, self._trace, self._progress = scenario, trace, progress
        data, source = scenario.data, scenario.data.train or builtin.SAMPLES
        round_images = min(scenario.rounds.learners, data.partitions) * data.trained_images
        if round_images * 3 * scenario.model.size**2 > limits.UPLOADS_MAX_BYTES:
            raise SettingsError(
                f"A round would train on {round_images:,} images at once: lower data.subsample."
            )
        self._model = initial_model(scenario.model, open_dataset(source).classes, scenario.seed)
        self._first_weights = self._model.weights()
        self._config = lesson_for(scenario.training, scenario.aggregation)
        if data.test:
            self._train = Samples.read(source, self._model.spec, data.partitions * data.trained_images)
            self._test = Samples.read(data.test, self._model.spec)
        else:
            samples = Samples.read(source, self._model.spec)
            self._test, self._train = map(
                samples.at, np.split(np.arange(len(samples)), [_BUILTIN_TEST_IMAGES])
            )
        self._order = np.random.default_rng(scenario.seed).permutation(len(self._train))

    def run(self, scheme: str, start_s: float) -> SchemeRun:
        scenario, rounds = self._scenario, self._scenario.rounds
        federation = SimulatedFederation(scenario, scheme, self._trace, start_s, self._learn)
        deadline_s = rounds.deadline_s or math.inf
        policy = Policy(
            scheme,
            rounds.learners,
            rounds.min_replies,
            deadline_s,
            scenario.aggregation,
            scenario.power,
            scenario.seed,
        )
        score = partial(self._model.accuracy, samples=self._test)
        rounds_run = run_rounds(federation, GlobalState(self._first_weights), policy, score)
        points, energy_j = (
            [CurvePoint(0.0, score(self._first_weights), 0.0)],
            dict.fromkeys(STAKEHOLDERS, 0.0),
        )
        while federation.can_go_on():
            self._progress(
                f"{scheme.upper()} from hour {start_s / 3600:g}",
                federation.partitions_used,
                scenario.data.partitions,
            )
            _, record = next(rounds_run)
            traffic = points[-1].traffic + record.bytes / (scenario.data.gigabytes * 1e9)
            points.append(CurvePoint(federation.now(), record.accuracy or 0.0, traffic))
            energy_j = {name: joules + record.energy_j[name] for name, joules in energy_j.items()}
        if len(points) == 1:
            raise SettingsError(
                f"Nobody is online within rounds.time_limit_s of hour {start_s / 3600:g}: change mobility.start_hours."
            )
        return SchemeRun(
            points, energy_j, federation.partitions_learned, federation.handovers, federation.dropouts
        )

    def notes(self) -> list[str]:
        data, trace = self._scenario.data, self._trace
        notes = [
            f"Costs are charged for {data.gigabytes:g} GB in {data.partitions:,} partitions of "
            f"{data.partition_images:,.0f} images, and a model of {data.model_megabytes:g} MB.",
            f"Accuracy comes from really training on {data.trained_images:,} images of each partition, drawn from "
            f"{len(self._train):,} different ones, and scoring on {len(self._test):,} others.",
            f"There are {trace.devices:,} devices and {trace.cells:,} cells.",
        ]
        if trace.rows_skipped:
            notes.append(f"{trace.rows_skipped:,} rows of the trace have no location, and count as offline.")
        return notes

    def _learn(self, weights: ModelWeights, partitions: Sequence[int], seed: int) -> ModelWeights:
        """A small data set is gone through again and again, as the paper replicates its own."""
        size = self._scenario.data.trained_images
        places = (np.array(partitions)[:, None] * size + np.arange(size)).ravel()
        return self._model.train(
            weights, self._train.at(self._order[places % len(self._order)]), self._config, seed
        )
