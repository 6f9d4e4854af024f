"""A round on a virtual clock (section II-C). Costs are charged at full size; a subsample is really trained."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from coordinator.rounds import TrainingRound
from coordinator.study.radio import Radio
from coordinator.study.scenario import Scenario
from coordinator.study.trace import Trace
from edgenode.learning.weights import ModelWeights

# From weights, the numbers of the partitions to learn from, and a seed, to the update.
TrainOnPartitions = Callable[[ModelWeights, Sequence[int], int], ModelWeights]

_DROPPED, _LATE = "It dropped out.", "It missed the deadline."


class SimulatedFederation:
    def __init__(
        self, scenario: Scenario, scheme: str, trace: Trace, start_s: float, learn: TrainOnPartitions
    ) -> None:
        self.partitions_used = self.partitions_learned = self.handovers = self.dropouts = 0
        self._scenario, self._scheme, self._trace, self._learn = scenario, scheme, trace, learn
        self._start_s = self._now_s = start_s
        self._end_s = start_s + scenario.rounds.time_limit_s
        self._random = np.random.default_rng([scenario.seed, round(start_s)])
        self._radio = Radio(scenario.network, trace, self._random)
        # Cells are dealt evenly to the regional edges, with no regard to where they are, as in the paper.
        self._regions = self._random.permutation(trace.cells) % scenario.network.regional_edges
        self._metro_s_per_byte = 1e-6 / scenario.network.metro
        self._core_s_per_byte = self._metro_s_per_byte + 1e-6 / scenario.network.backbone

    def now(self) -> float:
        return self._now_s - self._start_s

    def can_go_on(self) -> bool:
        """Waits until someone is online. False once the data or the time is used up."""
        while self._now_s < self._end_s and not self._trace.count_online(None, self._now_s):
            self._now_s += self._scenario.rounds.idle_s
        return self._now_s < self._end_s and self.partitions_used < self._scenario.data.partitions

    def online(self) -> Sequence[str]:
        """No more of them than there are partitions left."""
        devices, left = self._trace.online(self._now_s), self._scenario.data.partitions - self.partitions_used
        return [devices[index] for index in self._random.permutation(len(devices))[:left]]

    def apply_update(self, weights: ModelWeights, update: ModelWeights) -> ModelWeights:
        return weights.after(update)

    def run_round(self, current: TrainingRound) -> None:
        partitions = {device: self.partitions_used + index for index, device in enumerate(current.chosen)}
        self.partitions_used += len(partitions)
        deadline_s = self._start_s + current.deadline
        run_round = {"fl": self._on_devices, "cl": self._in_cloud}.get(self._scheme, self._on_edges)
        self._now_s = run_round(current, partitions, deadline_s) + current.usage.cloud_aggregate_s
        self.dropouts += sum(problem == _DROPPED for problem in current.problems.values())
        self.partitions_learned += current.replies if current.has_minimum else 0

    def _on_devices(self, current: TrainingRound, partitions: dict[str, int], deadline_s: float) -> float:
        model_bytes, usage, ends = self._scenario.data.model_bytes, current.usage, [self._now_s]
        wired_s = model_bytes * self._core_s_per_byte
        train_s = self._train_s(1, self._scenario.capacity.device_images_per_s)
        for device, partition in partitions.items():
            seconds, cell = self._over_radio(device, self._now_s + wired_s, model_bytes, up=False)
            usage.device_receive_s += seconds
            usage.device_cloud_bytes += model_bytes
            end_s = self._now_s + wired_s + seconds
            if cell is not None:
                usage.device_train_s += train_s
                seconds, cell = self._over_radio(device, end_s + train_s, model_bytes, up=True)
                usage.device_send_s += seconds
                usage.device_cloud_bytes += model_bytes if seconds else 0
                end_s += train_s + seconds + wired_s
            ends.append(end_s)
            if self._arrived(current, device, cell, end_s, deadline_s):
                self._train(current, device, [partition])
        return min(max(ends), deadline_s)

    def _in_cloud(self, current: TrainingRound, partitions: dict[str, int], deadline_s: float) -> float:
        arrivals, end_s = self._upload(current, partitions, deadline_s, self._core_s_per_byte)
        current.usage.device_cloud_bytes += len(partitions) * self._scenario.data.partition_bytes
        if arrivals:
            self._train(current, "cloud", [partitions[device] for device in arrivals])
        current.usage.cloud_train_s += self._train_s(
            len(arrivals), self._scenario.capacity.cloud_images_per_s
        )
        return end_s + current.usage.cloud_train_s

    def _on_edges(self, current: TrainingRound, partitions: dict[str, int], deadline_s: float) -> float:
        data, usage, regional = self._scenario.data, current.usage, self._scheme == "rel"
        before_edge = self._metro_s_per_byte if regional else 0.0
        model_s = data.model_bytes * (self._core_s_per_byte - before_edge)
        # As in a real round, the uploads have half of the time.
        arrivals, uploads_end_s = self._upload(
            current, partitions, (self._now_s + deadline_s) / 2, before_edge
        )
        usage.device_edge_bytes += len(partitions) * data.partition_bytes
        served, ends = defaultdict(list), [uploads_end_s]
        for device, cell in arrivals.items():
            served[f"edge {self._regions[cell] if regional else cell}"].append(partitions[device])
        for edge, its_partitions in served.items():
            train_s = self._train_s(len(its_partitions), self._scenario.capacity.edge_images_per_s)
            usage.edge_train_s += train_s
            usage.edge_cloud_bytes += 2 * data.model_bytes
            ends.append(max(uploads_end_s, self._now_s + model_s) + train_s + model_s)
            if self._arrived(current, edge, 0, ends[-1], deadline_s):
                self._train(current, edge, its_partitions)
        return min(max(ends), deadline_s)

    def _upload(
        self, current: TrainingRound, partitions: dict[str, int], deadline_s: float, wired_s_per_byte: float
    ) -> tuple[dict[str, int], float]:
        """The cell from which each device's partition arrived, and when the last upload ended."""
        size_bytes, arrivals, ends = self._scenario.data.partition_bytes, {}, [self._now_s]
        for device in partitions:
            seconds, cell = self._over_radio(device, self._now_s, size_bytes, up=True)
            current.usage.device_send_s += seconds
            ends.append(self._now_s + seconds + size_bytes * wired_s_per_byte)
            if self._arrived(current, device, cell, ends[-1], deadline_s) and cell is not None:
                arrivals[device] = cell
        return arrivals, min(max(ends), deadline_s)

    def _over_radio(
        self, device: str, start_s: float, size_bytes: float, up: bool
    ) -> tuple[float, int | None]:
        transfer = self._radio.transfer(device, start_s, size_bytes, up)
        if transfer is None:
            return 0.0, None
        self.handovers += transfer.handovers
        return transfer.seconds, transfer.cell

    def _arrived(
        self, current: TrainingRound, sender: str, cell: int | None, end_s: float, deadline_s: float
    ) -> bool:
        if cell is None or end_s > deadline_s:
            current.problems[sender] = _DROPPED if cell is None else _LATE
            return False
        return True

    def _train_s(self, partitions: int, images_per_s: float) -> float:
        return (
            partitions * self._scenario.data.partition_images * self._scenario.training.epochs / images_per_s
        )

    def _train(self, current: TrainingRound, trainer: str, partitions: Sequence[int]) -> None:
        update = self._learn(current.weights, partitions, current.seed_for(trainer))
        current.accept(
            trainer, lambda: update, len(partitions) * self._scenario.data.trained_images, len(partitions)
        )
        if self._scheme != "cl":
            current.usage.cloud_aggregate_s += 1 / self._scenario.capacity.cloud_updates_per_s
