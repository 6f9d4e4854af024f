"""A job from start to end: resume, play the rounds, export, and roll out."""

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
from coordinator.fleet import LiveFleet
from coordinator.job import Job
from coordinator.rounds import Policy, Record, Round, State, run_rounds
from coordinator.start import first_student
from coordinator.store import Store
from coordinator.switchboard import Switchboard
from coordinator.versions import Versions
from edgenode.client.session import Session
from edgenode.client.status import describe
from edgenode.errors import EdgenodeError, UnavailableError
from edgenode.files import write_atomically
from edgenode.learning.samples import Samples
from edgenode.learning.weights import Weights
from edgenode.membership import COORDINATOR

_MEMBERSHIP_POLL_S = 2.0
# At the full rate, a node with few images forgets much of what the others taught the model.
_FINE_TUNING_RATE_SHARE = 0.25


def run_job(
    job: Job,
    directory: str | os.PathLike[str] | None,
    on_round: Callable[[Record], None] = lambda record: None,
    *,
    restart: bool = False,
) -> dict[str, Any]:
    """Gives what `run --json` prints. `on_round` is called once a round is safely on disk."""
    with contextlib.closing(Session(directory, roles=(COORDINATOR,))) as session:
        return _Run(job, session, on_round).run(restart)


class _Run:
    def __init__(self, job: Job, session: Session, on_round: Callable[[Record], None]) -> None:
        self._job, self._session, self._on_round = job, session, on_round
        # Asking the nodes how they are also brings the session up to their newest membership list.
        describe(session)
        if job.rollout:
            rollout.check_possible(job.rollout, session)
        self._student = first_student(job.model, session.membership.classes, job.seed)
        self._held_out = Samples.read(job.held_out, self._student.network) if job.held_out else None
        self._store = Store(session.folder.path, job, self._student.network)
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
        self._records: list[Record] = []

    def run(self, restart: bool) -> dict[str, Any]:
        job, store, session = self._job, self._store, self._session
        with store.locked():
            fresh = self._student.weights()
            state, self._records, rolled = (State(fresh), [], None) if restart else store.load(fresh)
            resumed_after = state.rounds_done
            versions = Versions(state.weights, job.rounds.compress)
            switchboard = Switchboard(versions, store.folder)
            store.progress("running", self._records)
            try:
                with (
                    switchboard.serving(job.listen, session.identity, session.membership),
                    _following_membership(session, switchboard),
                ):
                    fleet = LiveFleet(
                        job, self._student, versions, switchboard, len(session.membership.nodes)
                    )
                    if state.rounds_done < job.rounds.count:
                        state, rolled = self._train(fleet, state), None
                    model = store.folder / "model.onnx"
                    write_atomically(model, rollout.export(self._student, state.weights, job.name))
                    if job.rollout and not (rolled and rolled["pushed"]):
                        rolled = self._roll_out(fleet, state)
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
                model=str(model),
                declined=sorted(fleet.declined),
                left_out=fleet.left_out,
                rollout=rolled,
            )

    def _train(self, fleet: LiveFleet, state: State) -> State:
        played = run_rounds(fleet, state, self._policy, self._score)
        saving: Future[None] | None = None
        # A round's checkpoint is written while the next round is played.
        with ThreadPoolExecutor(1) as disk:
            for state, record in islice(played, self._job.rounds.count - state.rounds_done):  # noqa: B020
                if saving:
                    saving.result()
                if record.failed:
                    reasons = " ".join(f"{name}: {why}" for name, why in sorted(record.problems.items()))
                    raise UnavailableError(
                        f"Round {record.round} had {record.learners} replies, and rounds.min_replies is "
                        f"{self._policy.min_replies}. {reasons} Run the job again to go on from the last good round."
                    )
                saving = disk.submit(
                    self._keep, state, replace(record, problems=fleet.left_out | record.problems)
                )
            if saving:
                saving.result()
        return state

    def _keep(self, state: State, record: Record) -> None:
        self._store.save(state, [*self._records, record])
        self._records.append(record)
        self._store.progress("running", self._records)
        self._on_round(record)

    def _score(self, weights: Weights) -> float | None:
        return self._student.accuracy(weights, self._held_out) if self._held_out else None

    def _roll_out(self, fleet: LiveFleet, state: State) -> dict[str, Any]:
        job = self._job
        assert job.rollout and job.held_out
        nodes = job.rollout.nodes or self._session.node_names()
        tuning = Round(state, list(dict.fromkeys(nodes)), self._policy, fleet.now())
        if epochs := job.rollout.fine_tune_epochs:
            rate = job.rollout.fine_tune_learning_rate or job.training.learning_rate * _FINE_TUNING_RATE_SHARE
            lesson = msgspec.structs.replace(job.training, epochs=epochs, learning_rate=rate, proximal_mu=0)
            versions = fleet.fine_tune(tuning, lesson)
        else:
            versions = ((node, state.weights) for node in tuning.chosen)
        outcome = rollout.roll_out(
            job, self._session.folder.path, self._store.folder, self._student, versions
        )
        return asdict(replace(outcome, skipped=outcome.skipped | tuning.problems))


@contextlib.contextmanager
def _following_membership(session: Session, switchboard: Switchboard) -> Iterator[None]:
    stop = threading.Event()

    def follow() -> None:
        while not stop.wait(_MEMBERSHIP_POLL_S):
            # A full disk must not end the watch, or a removed learner would keep its place.
            with contextlib.suppress(EdgenodeError, OSError):
                describe(session)
            switchboard.admit(session.membership)

    thread = threading.Thread(target=follow, name="membership", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
