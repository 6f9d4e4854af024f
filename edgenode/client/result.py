"""What `classify` gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgenode.errors import EdgenodeError
from edgenode.options import CONSENSUS


class Score(NamedTuple):
    label: str
    probability: float


@dataclass(slots=True)
class Result:
    # The path, if the image was given as one.
    file: str | None
    mode: str
    label: str = ""
    confidence: float = 0.0
    top: list[Score] = field(default_factory=list)
    # Those whose answers were used, and those asked in vain.
    nodes: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    stages: int = 0
    latency_ms: float = 0.0
    stage_ends: Sequence[int] = field(default=(), repr=False, compare=False)
    # With probabilities=True: one for each of `Client.classes`.
    probabilities: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)
    # Consensus only.
    request_id: str | None = None
    height: int | None = None
    contested: bool | None = None
    rule: str | None = None
    # The voters whose own label it is.
    backers: list[str] | None = None
    certificate: str | None = field(default=None, repr=False)
    # From `classify_many` only: what `classify` would have raised.
    exception: EdgenodeError | None = None

    @property
    def error(self) -> str | None:
        return None if self.exception is None else str(self.exception)

    @property
    def nodes_by_stage(self) -> list[list[str]]:
        ends = [*self.stage_ends[: self.stages - 1], len(self.nodes)]
        return [self.nodes[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def to_json(self) -> dict[str, Any]:
        """The object that `edgenode classify --json` prints."""
        if self.exception is not None:
            retry = {"request_id": self.request_id} if self.exception.request_id else {}
            return {"file": self.file, "error": self.error, **retry}
        document = {
            "file": self.file,
            "label": self.label,
            "confidence": round(self.confidence, 6),
            "top": [{"label": label, "probability": round(value, 6)} for label, value in self.top],
            "mode": self.mode,
            "nodes": self.nodes,
            "missing": self.missing,
            "stages": self.stages,
            "latency_ms": round(self.latency_ms, 2),
        }
        if self.mode == CONSENSUS:
            document |= {
                key: getattr(self, key)
                for key in ("request_id", "height", "contested", "rule", "backers", "certificate")
            }
        return document
