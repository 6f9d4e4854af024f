"""What every task must say about its predictions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgenode.fusion.combine import FusionRule
from edgenode.fusion.decision_rules import DecisionRule

# One model's output, with a row for each image. The task says what a row holds.
Predictions = NDArray[np.float32]


class Score(NamedTuple):
    """One class in a result, and how likely it is."""

    label: str
    probability: float


class Task(ABC):
    """One kind of prediction, and how it is checked, fused, voted on and printed. Modes ask it, and never guess."""

    # As a model's card and the membership list spell it.
    name: str
    # The rules of the ensemble, imsp and consensus modes. The first of each is its default.
    ensemble_rules: Mapping[str, FusionRule]
    imsp_rules: Mapping[str, FusionRule]
    decision_rules: Mapping[str, DecisionRule]

    @abstractmethod
    def shape(self, images: int, classes: int) -> tuple[int, ...]: ...

    @abstractmethod
    def is_valid(self, predictions: Predictions, tolerance: float) -> bool:
        """Whether a model of this task could have given these, up to rounding."""

    @abstractmethod
    def reorder(self, predictions: Predictions, columns: Sequence[int]) -> Predictions:
        """With the model's class `columns[i]` as class i."""

    @abstractmethod
    def confidence(self, predictions: Predictions) -> NDArray[np.float32]:
        """How sure each row is, from 0 to 1. A cascade stops when this reaches its threshold."""

    @abstractmethod
    def top(self, predictions: Predictions, count: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """Each row's likeliest classes and their probabilities."""

    @abstractmethod
    def to_votes(self, rows: Sequence[Predictions] | Predictions) -> list[bytes]:
        """Each row as the integers that a voter signs and `decision_rules` read. An empty vote abstains."""

    def to_json(self, top: Sequence[Score]) -> dict[str, Any]:
        """The keys of a printed result that say what was found. Add to them: `verify` reads `top`."""
        return {
            "label": top[0].label,
            "confidence": round(top[0].probability, 6),
            "top": [{"label": label, "probability": round(value, 6)} for label, value in top],
        }

    @abstractmethod
    def to_text(self, top: Sequence[Score]) -> tuple[str, str]:
        """The same for a person: the answer, and what else was likely."""
