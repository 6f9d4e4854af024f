"""Stored outputs, paired with calibrations that were fitted to other images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgenode.fusion.calibration import Calibration
from edgenode.fusion.cascade import CascadePolicy
from edgenode.fusion.combine import Probabilities
from edgenode.fusion.fitting import weighting
from edgenode.fusion.fitting.fit import FitOptions, fit_calibration
from edgenode.fusion.fitting.outputs import Labels, Outputs
from edgenode.fusion.fitting.replay import Outcome, replay


@dataclass(frozen=True, eq=False)
class Part:
    calibration: Calibration
    images: Labels
    outputs: Outputs
    augmented: Outputs | None


class Bench:
    """With no calibration, each half of the images is judged by one that is fitted to the other half.

    A given calibration must have the nodes and classes of `outputs`, in their order.
    """

    def __init__(
        self,
        outputs: Outputs,
        calibration: Calibration | None,
        augmented: Probabilities | None = None,
        views: Sequence[int] = (),
    ) -> None:
        """`augmented` holds the answers with TTA, and `views` how many views each node averaged."""
        assert outputs.labels is not None
        self.outputs, self.labels, self.views = outputs, outputs.labels, np.array(views)
        self.augmented = None if augmented is None else replace(outputs, answers=augmented)
        if calibration:
            self.parts = [Part(calibration, np.arange(outputs.image_count), outputs, self.augmented)]
            return
        self.parts = [
            Part(
                fit_calibration(outputs.select(fit), FitOptions()).calibration,
                held,
                outputs.select(held),
                self.augmented.select(held) if self.augmented else None,
            )
            for fit, held in outputs.folds(2)
        ]

    def predict(self, labels_of: Callable[[Part], Labels]) -> Labels:
        return self._in_order([labels_of(part) for part in self.parts])

    def weighted(self, name: str, tta: bool = False) -> Labels:
        return self.predict(
            lambda part: weighting.predict(
                part.calibration.weightings[name], part.augmented if tta and part.augmented else part.outputs
            )
        )

    def replay(self, policy_of: Callable[[Calibration, str], CascadePolicy], origin: int) -> Outcome:
        name = self.outputs.names[origin]
        outcomes = [replay(policy_of(part.calibration, name), part.outputs, origin) for part in self.parts]
        columns = ([getattr(outcome, field.name) for outcome in outcomes] for field in fields(Outcome))
        return Outcome(*map(self._in_order, columns))

    def _in_order(self, pieces: list[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate(pieces)[np.concatenate([part.images for part in self.parts]).argsort()]
