"""A job from start to end: resume, run the rounds, export, and roll out."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import msgspec

from coordinator import rollout
from coordinator.federation import LiveFederation
from coordinator.initial_model import initial_model
from coordinator.job import TrainingJob
from coordinator.rounds import GlobalState, Policy, RoundSummary, TrainingRound, run_rounds
from coordinator.server import TrainingServer
from coordinator.store import JobStore
from coordinator.versions import WeightVersions
from edgenode.client.session import Session
from edgenode.client.status import describe
from edgenode.errors import EdgenodeError, UnavailableError
from edgenode.files import write_atomically
from edgenode.learning.samples import Samples
from edgenode.learning.weights import ModelWeights
from edgenode.membership import COORDINATOR

_MEMBERSHIP_POLL_S = 2.0
# At the full rate, a node with few images forgets much of what the others taught the model.
_FINE_TUNING_RATE_SHARE = 0.25


def run_job(
    job: TrainingJob,
    directory: str | os.PathLike[str] | None,
    on_round: Callable[[RoundSummary], None] = lambda record: None,
    *,
    restart: bool = False,
) -> dict[str, Any]:
    """Gives what `run --json` prints. `on_round` is called once a round is safely on disk."""
    with contextlib.closing(Session(directory, roles=(COORDINATOR,))) as session:
        return _JobRun(job, session, on_round).run(restart)


class _JobRun:
    def __init__(self, job: TrainingJob, session: Session, on_round: Callable[[RoundSummary], None]) -> None:
        self._job, self._session, self._on_round = job, session, on_round
        # Asking the nodes how they are also brings the session up to their newest membership list.
        describe(session)
        if job.rollout:
            rollout.check_possible(job.rollout, session)
        self._model = initial_model(job.model, session.membership.classes, job.seed)
        self._held_out = Samples.read(job.held_out, self._model.spec) if job.held_out else None
        self._store = JobStore(session.folder.path, job, self._model.spec)
        rounds = job.rounds
        self._policy = Policy(
            job.scheme,
            rounds.learners,
            rounds.min_replies,
            rounds.deadline_s,
            job.aggregation,
            job.power,
            job.seed,
        )
        self._records: list[RoundSummary] = []

    def run(self, restart: bool) -> dict[str, Any]:
        job, store, session = self._job, self._store, self._session
        with store.locked():
            fresh = self._model.weights()
            state, self._records, rolled = (GlobalState(fresh), [], None) if restart else store.load(fresh)
            resumed_after = state.rounds_done
            versions = WeightVersions(state.weights, job.rounds.compress)
            server = TrainingServer(versions, store.folder)
            store.progress("running", self._records)
            try:
                with (
                    server.serving(job.listen, session.identity, session.membership),
                    _following_membership(session, server),
                ):
                    federation = LiveFederation(
                        job, self._model, versions, server, len(session.membership.nodes)
                    )
                    if state.rounds_done < job.rounds.count:
                        state, rolled = self._train(federation, state), None
                    model_file = store.folder / "model.onnx"
                    write_atomically(model_file, rollout.export(self._model, state.weights, job.name))
                    if job.rollout and not (rolled and rolled["pushed"]):
                        rolled = self._roll_out(federation, state)
                        store.save(state, self._records, rolled)
            except BaseException as error:
                with contextlib.suppress(OSError):
                    store.progress("failed", self._records, error=str(error) or "It was interrupted.")
                raise
            return store.progress(
                "done",
                self._records,
                resumed_after=resumed_after,
                accuracy=self._records[-1].accuracy,
                model=str(model_file),
                declined=sorted(federation.declined),
                left_out=federation.left_out,
                rollout=rolled,
            )

    def _train(self, federation: LiveFederation, state: GlobalState) -> GlobalState:
        rounds_run = run_rounds(federation, state, self._policy, self._score)
        saving: Future[None] | None = None
        # A round's checkpoint is written while the next round runs.
        with ThreadPoolExecutor(1) as disk:
            for state, record in islice(rounds_run, self._job.rounds.count - state.rounds_done):  # noqa: B020
                if saving:
                    saving.result()
                if record.failed:
                    reasons = " ".join(f"{name}: {why}" for name, why in sorted(record.problems.items()))
                    raise UnavailableError(
                        f"Round {record.round} had {record.learners} replies, and rounds.min_replies is "
                        f"{self._policy.min_replies}. {reasons} Run the job again to go on from the last good round."
                    )
                saving = disk.submit(
                    self._keep, state, replace(record, problems=federation.left_out | record.problems)
                )
            if saving:
                saving.result()
        return state

    def _keep(self, state: GlobalState, record: RoundSummary) -> None:
        self._store.save(state, [*self._records, record])
        self._records.append(record)
        self._store.progress("running", self._records)
        self._on_round(record)

    def _score(self, weights: ModelWeights) -> float | None:
        return self._model.accuracy(weights, self._held_out) if self._held_out else None

    def _roll_out(self, federation: LiveFederation, state: GlobalState) -> dict[str, Any]:
        job = self._job
        assert job.rollout and job.held_out
        nodes = job.rollout.nodes or self._session.node_names()
        tuning = TrainingRound(state, list(dict.fromkeys(nodes)), self._policy, federation.now())
        if epochs := job.rollout.fine_tune_epochs:
            rate = job.rollout.fine_tune_learning_rate or job.training.learning_rate * _FINE_TUNING_RATE_SHARE
            config = msgspec.structs.replace(job.training, epochs=epochs, learning_rate=rate, proximal_mu=0)
            versions = federation.fine_tune(tuning, config)
        else:
            versions = ((node, state.weights) for node in tuning.chosen)
        outcome = rollout.roll_out(job, self._session.folder.path, self._store.folder, self._model, versions)
        return asdict(replace(outcome, skipped=outcome.skipped | tuning.problems))


@contextlib.contextmanager
def _following_membership(session: Session, server: TrainingServer) -> Iterator[None]:
    stop = threading.Event()

    def follow() -> None:
        while not stop.wait(_MEMBERSHIP_POLL_S):
            # A full disk must not end the watch, or a removed learner would keep its place.
            with contextlib.suppress(EdgenodeError, OSError):
                describe(session)
            server.admit(session.membership)

    thread = threading.Thread(target=follow, name="membership", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
