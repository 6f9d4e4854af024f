"""A round over real learners, in each of the four schemes."""

import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import asdict

from coordinator.job import TrainingJob, lesson_for
from coordinator.rounds import TrainingRound
from coordinator.server import TaskAssignment, TrainingServer
from coordinator.versions import WeightVersions
from edgenode import limits
from edgenode.errors import DataError, UnavailableError
from edgenode.learning.array_file import HEADER_MAX_BYTES
from edgenode.learning.config import TrainingConfig
from edgenode.learning.samples import Samples
from edgenode.learning.torch_model import TorchModel
from edgenode.learning.weights import ModelWeights, decode
from edgenode.wire import training_pb2 as wire

Task = wire.TrainingTask

_RECIPIENTS = {"ael": "edge", "rel": "edge", "cl": "coordinator"}
_EDGE_KEYS = {"ael": "access_edge", "rel": "regional_edge"}
_log = logging.getLogger(__name__)


class LiveFederation:
    def __init__(
        self,
        job: TrainingJob,
        model: TorchModel,
        versions: WeightVersions,
        server: TrainingServer,
        nodes: int,
    ) -> None:
        self._nodes = nodes
        # Those that would not share their images, and those left out for any reason.
        self.declined: set[str] = set()
        self.left_out: dict[str, str] = {}
        self._job, self._model, self._versions, self._server = job, model, versions, server
        self._config = lesson_for(job.training, job.aggregation)
        self._run = secrets.token_bytes(16)
        self._connected: dict[str, wire.LearnerInfo] = {}
        self._settled_at = time.monotonic() + job.rounds.grace_s

    def now(self) -> float:
        return time.monotonic()

    def online(self) -> Sequence[str]:
        """At the start, every node has `grace_s` to enlist, so that the quickest are not favoured."""
        rounds, started, announced = self._job.rounds, self.now(), False
        while True:
            self._connected = self._server.connected()
            able = self._able()
            if self.now() >= self._settled_at or len(self._connected) >= self._nodes:
                self._settled_at = 0
                if len(able) >= rounds.min_replies:
                    return able
                # Waiting cannot help when the learners are there, and say no.
                refused = len(able) + len(self.declined & self._connected.keys()) >= rounds.min_replies
                if refused or self.now() >= started + rounds.deadline_s:
                    raise UnavailableError(self._describe_shortage(len(able)))
                if not announced:
                    announced = True
                    _log.warning("Waiting. %s", self._describe_shortage(len(able)))
            self._server.wait_for_change()

    def run_round(self, current: TrainingRound) -> None:
        if self._job.scheme == "fl":
            self._train_on_devices(current)
        elif self._job.scheme == "cl":
            self._train_here(current)
        else:
            self._train_on_edges(current)

    def apply_update(self, weights: ModelWeights, update: ModelWeights) -> ModelWeights:
        return self._versions.advance(update)

    def fine_tune(self, current: TrainingRound, config: TrainingConfig) -> Iterator[tuple[str, ModelWeights]]:
        """Each chosen node's own version of the model. `current.problems` says why any has none."""
        while self.now() < self._settled_at and not set(current.chosen) <= self._server.connected().keys():
            self._server.wait_for_change()
        able = {name for name, info in self._server.connected().items() if info.has_images}
        current.problems |= dict.fromkeys(
            set(current.chosen) - able, "It is not an online learner with images."
        )
        names = [name for name in current.chosen if name in able]
        tasks = {name: self._task(current, name, Task.TRAIN_ON_OWN_IMAGES, config) for name in names}
        for done in self._exchange(current, tasks, current.deadline, lambda: True):
            try:
                yield done.learner, current.weights.after(current.aggregate.bounded(_update_in(done)))
            except DataError as error:
                current.problems[done.learner] = f"Its update was rejected. {error}"

    def _describe_shortage(self, able: int) -> str:
        reasons = " ".join(f"{name}: {reason}" for name, reason in sorted(self.left_out.items()))
        advice = reasons or f"Give nodes a [learner] table whose coordinator reaches {self._job.listen}."
        return f"{able} of the {self._job.rounds.min_replies} learners that a round needs can take part. {advice}"

    def _able(self) -> list[str]:
        able = []
        for name, info in self._connected.items():
            if not info.has_images:
                continue
            if (reason := self._obstacle(name, info)) is None:
                able.append(name)
                self.left_out.pop(name, None)
            else:
                self.left_out[name] = reason
        return able

    def _obstacle(self, name: str, info: wire.LearnerInfo) -> str | None:
        recipient, key = _RECIPIENTS.get(self._job.scheme), _EDGE_KEYS.get(self._job.scheme)
        if recipient and recipient not in info.share_images_with:
            self.declined.add(name)
            return f'It declined to share its images: its owner may add "{recipient}" to learner.share_images_with.'
        self.declined.discard(name)
        if key is None:
            return None
        edge = getattr(info, key)
        if edge not in self._connected or not self._connected[edge].edge_port:
            return f"Its learner.{key}, {edge!r:.70}, is not an online learner with an edge_port."
        return None

    def _train_on_devices(self, current: TrainingRound) -> None:
        tasks = {name: self._task(current, name, Task.TRAIN_ON_OWN_IMAGES) for name in current.chosen}
        for done in self._exchange(current, tasks, current.deadline, lambda: current.has_minimum):
            self._accept(current, done, devices=1)

    def _train_here(self, current: TrainingRound) -> None:
        tasks = {name: self._task(current, name, Task.UPLOAD_TO_COORDINATOR) for name in current.chosen}
        parts: dict[str, Samples] = {}
        minimum = self._job.rounds.min_replies
        for done in self._exchange(current, tasks, current.deadline, lambda: len(parts) >= minimum):
            try:
                content = done.take_reply()
                if (
                    len(content) + sum(part.pixels.nbytes for part in parts.values())
                    > limits.UPLOADS_MAX_BYTES
                ):
                    raise DataError(
                        "The round holds all the images that it may: set rounds.images_per_round."
                    )
                parts[done.learner] = Samples.decode(content, self._model.spec)
            except DataError as error:
                current.problems[done.learner] = f"Its images were rejected. {error}"
        if parts:
            devices, started = len(parts), self.now()
            samples = Samples.merged([parts.pop(name) for name in sorted(parts)])
            update = self._model.train(current.weights, samples, self._config, current.seed_for(""))
            current.usage.cloud_train_s += self.now() - started
            current.accept("coordinator", lambda: update, len(samples), devices)

    def _train_on_edges(self, current: TrainingRound) -> None:
        upload_id, tasks = secrets.token_bytes(16), {}
        for name in current.chosen:
            edge = getattr(self._connected[name], _EDGE_KEYS[self._job.scheme])
            port = self._connected[edge].edge_port
            tasks[name] = self._task(
                current, name, Task.UPLOAD_TO_EDGE, id=upload_id, edge=edge, edge_port=port
            )
        served: dict[str, list[str]] = defaultdict(list)

        def enough_uploaded() -> bool:
            return sum(map(len, served.values())) >= self._job.rounds.min_replies

        # Half of the time is kept for the edges, so that one slow upload cannot spoil the round.
        for done in self._exchange(current, tasks, (current.started + current.deadline) / 2, enough_uploaded):
            served[done.task.edge].append(done.learner)
        tasks = {
            edge: self._task(
                current, edge, Task.TRAIN_ON_UPLOADS, upload_task=upload_id, devices=sorted(devices)
            )
            for edge, devices in served.items()
        }
        for done in self._exchange(current, tasks, current.deadline, lambda: current.has_minimum):
            self._accept(current, done, min(done.report.devices, len(served[done.learner])))

    def _accept(self, current: TrainingRound, done: TaskAssignment, devices: int) -> None:
        started = self.now()
        current.accept(done.learner, partial(_update_in, done), done.report.examples, devices)
        current.usage.cloud_aggregate_s += self.now() - started

    def _task(
        self,
        current: TrainingRound,
        learner: str,
        kind: Any,
        config: TrainingConfig | None = None,
        **more: Any,
    ) -> Task:
        return Task(
            id=more.pop("id", secrets.token_bytes(16)),
            kind=kind,
            run=self._run,
            spec=asdict(self._model.spec),
            config=asdict(config or self._config),
            weights_version=self._versions.current,
            compress=self._job.rounds.compress,
            seed=current.seed_for(learner),
            round=current.number,
            images_max=self._job.rounds.images_per_round,
            **more,
        )

    def _exchange(
        self,
        current: TrainingRound,
        tasks: Mapping[str, Task],
        deadline: float,
        has_minimum: Callable[[], bool],
    ) -> Iterator[TaskAssignment]:
        """Yields the tasks that were done. The others go into `current.problems`, and all into its usage."""
        allowances = {Task.UPLOAD_TO_EDGE: 0, Task.UPLOAD_TO_COORDINATOR: limits.UPLOAD_MAX_BYTES}
        update_max_bytes = current.weights.nbytes + HEADER_MAX_BYTES
        assignments = [
            TaskAssignment(name, task, deadline, allowances.get(task.kind, update_max_bytes))
            for name, task in tasks.items()
        ]
        for done in self._server.exchange(assignments, self._job.rounds.grace_s, has_minimum):
            _charge(current, done, self.now() - current.started)
            if done.report.problem:
                current.problems[done.learner] = done.report.problem
            else:
                yield done


def _update_in(done: TaskAssignment) -> ModelWeights:
    return decode(done.take_reply())[0]


def _charge(current: TrainingRound, done: TaskAssignment, elapsed_s: float) -> None:
    def believable(seconds: float) -> float:
        return min(seconds, elapsed_s) if seconds > 0 else 0.0

    usage, report = current.usage, done.report
    if done.task.kind == Task.TRAIN_ON_UPLOADS:
        usage.edge_cloud_bytes += done.carried_bytes
        usage.edge_train_s += believable(report.train_s)
        return
    usage.device_cloud_bytes += done.carried_bytes
    usage.device_edge_bytes += min(report.sent_bytes, limits.UPLOAD_MAX_BYTES)
    usage.device_send_s += done.send_s + believable(report.send_s)
    usage.device_receive_s += believable(report.receive_s)
    usage.device_train_s += believable(report.train_s)
