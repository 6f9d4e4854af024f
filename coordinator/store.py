"""What a job keeps under DIR/training: a checkpoint of its own, and the progress file that dashboards read."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
from msgspec.structs import asdict

from coordinator.job import TrainingJob
from coordinator.rounds import GlobalState, RoundSummary
from edgenode.errors import ClusterError, DataError, ModelError, SettingsError
from edgenode.files import locked, parse_versioned, write_atomically
from edgenode.learning import array_file
from edgenode.learning.config import ModelSpec
from edgenode.learning.weights import ModelWeights, from_arrays

FORMAT = 1
_METADATA_KEY = "edgenode"
_MOMENT_PREFIX = "moment."


class JobStore:
    def __init__(self, directory: Path, job: TrainingJob, spec: ModelSpec) -> None:
        self._root = directory / "training"
        self.folder = self._root / job.name
        self._checkpoint = self.folder / "checkpoint.safetensors"
        self._job = job
        # What may not change between the runs of one job. Through JSON, to compare with what is read back.
        self._identity = json.loads(json.dumps({"scheme": job.scheme, "model": asdict(spec)}))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(
            self._root, ClusterError(f"A job is already running in {self._root}: wait for it, or stop it.")
        ):
            # A coordinator that is killed while it writes leaves a draft as large as the model.
            for draft in self.folder.glob(".*.draft"):
                draft.unlink()
            yield

    def load(self, fresh: ModelWeights) -> tuple[GlobalState, list[RoundSummary], dict[str, Any] | None]:
        """The state, the rounds so far, and the rollout if it has been made."""
        if not self._checkpoint.exists():
            return GlobalState(fresh), [], None
        again = "Run it with --restart to begin again, or give it another name."
        try:
            with safetensors.safe_open(self._checkpoint, "np") as file:
                text = file.metadata()[_METADATA_KEY]
            document = parse_versioned(text, str(self._checkpoint), FORMAT, ModelError)
            arrays = safetensors.numpy.load_file(self._checkpoint)
            for key, value in self._identity.items():
                if document[key] != value:
                    raise SettingsError(f"The job {self._job.name} was begun with another {key}. {again}")
            weights, records = from_arrays(arrays), [RoundSummary(**each) for each in document["rounds"]]
            weights.check_like(fresh)
            moments = {
                key.removeprefix(_MOMENT_PREFIX): arrays[key] for key in arrays.keys() - weights.arrays.keys()
            }
            return GlobalState(weights, moments, len(records)), records, document["rollout"]
        except (safetensors.SafetensorError, DataError, KeyError, TypeError):
            raise ModelError(f"{self._checkpoint} is damaged. {again}") from None

    def save(
        self, state: GlobalState, records: Sequence[RoundSummary], rollout: dict[str, Any] | None = None
    ) -> None:
        document = {
            "format": FORMAT,
            **self._identity,
            "rounds": list(map(vars, records)),
            "rollout": rollout,
        }
        arrays = state.weights.arrays | {_MOMENT_PREFIX + key: value for key, value in state.moments.items()}
        parts = array_file.write(arrays, {_METADATA_KEY: json.dumps(document)})
        write_atomically(self._checkpoint, b"".join(parts))

    def progress(self, state: str, records: Sequence[RoundSummary], **more: Any) -> dict[str, Any]:
        """Rewrites progress.json, and gives its content."""
        document = {
            "format": FORMAT,
            "job": self._job.name,
            "scheme": self._job.scheme,
            "state": state,
            "rounds_total": self._job.rounds.count,
            "rounds": list(map(vars, records)),
            **more,
        }
        write_atomically(self._root / "progress.json", json.dumps(document).encode() + b"\n")
        return document
