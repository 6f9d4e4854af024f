"""Training one network on the examples of some cameras, with rare things and hard negatives drawn more often."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from edgenode.images.dataset import Indices
from edgenode.models.export import normalized
from edgenode.models.normalization import PRESETS
from edgenode.models.training.loop import Augmentation, Schedule, Trainer
from edgenode.models.training.regions.examples import CLEAR, UNKNOWN, ExampleSet
from edgenode.models.training.workspace import Workspace

NORMALIZATION = PRESETS["unit"]
_THINGS_SHARE = 0.3
# In the second half of training, this share of the clear examples is drawn by how much each fools the network,
# among so many.
_HARD_SHARE, _MINED_MAX = 0.5, 6000
_SCORING_BATCH = 256


@dataclass(frozen=True)
class ExampleDraw:
    """The examples that one network learns from, and the chance of each thing among them."""

    clear: Indices
    things: Indices
    chances: NDArray[np.float64]

    @classmethod
    def of(cls, found: ExampleSet, sequences: Collection[int]) -> "ExampleDraw":
        """Each class counts alike, and a long event less than its frames would make it."""
        known = [
            at
            for at, each in enumerate(found.examples)
            if each.sequence in sequences and each.label != UNKNOWN
        ]
        things = [found.examples[at] for at in known if found.examples[at].label != CLEAR]
        is_clear = np.array([found.examples[at].label == CLEAR for at in known], bool)
        counts, labels = (
            Counter(each.sequence for each in things),
            np.array([each.label for each in things], np.intp),
        )
        weights = np.array([each.weight / counts[each.sequence] ** 0.5 for each in things])
        weights = weights / np.bincount(labels, weights)[labels]
        return cls(
            np.array(known, np.intp)[is_clear], np.array(known, np.intp)[~is_clear], weights / weights.sum()
        )


def fit(
    name: str,
    network: nn.Module,
    found: ExampleSet,
    draw: ExampleDraw,
    augmentation: Augmentation,
    schedule: Schedule,
    steps_per_epoch: int,
    workspace: Workspace,
    on_step: Callable[[int], None],
) -> None:
    """Each epoch draws its examples afresh. It goes on from the checkpoint of this name, if there is one."""
    count, labels = (
        steps_per_epoch * schedule.batch_size,
        np.array([each.label for each in found.examples], np.intp),
    )
    trainer = Trainer(network, augmentation, labels, np.zeros(count, np.intp), NORMALIZATION, schedule)
    workspace.resume(name, trainer)
    while trainer.epoch < schedule.epochs:
        random = np.random.default_rng([schedule.seed, trainer.epoch, 1])
        parts = [random.choice(draw.things, round(_THINGS_SHARE * count), p=draw.chances)]
        if 2 * trainer.epoch >= schedule.epochs:
            mined = random.permutation(draw.clear)[:_MINED_MAX]
            fooled = 1 - probabilities(network, found, mined)[:, CLEAR] + 1e-9
            parts.append(
                random.choice(mined, round(_HARD_SHARE * (count - len(parts[0]))), p=fooled / fooled.sum())
            )
        trainer.indices = np.concatenate([*parts, random.choice(draw.clear, count - sum(map(len, parts)))])
        trainer.run_epoch(on_step)
        workspace.save_checkpoint(name, trainer.state())


def probabilities(network: nn.Module, found: ExampleSet, indices: Indices) -> NDArray[np.float64]:
    network.eval()
    device, parts = next(network.parameters()).device, []
    with torch.no_grad():
        for batch in np.array_split(indices, len(indices) // _SCORING_BATCH + 1):
            pixels = torch.from_numpy(np.stack([found.pictures[index] for index in batch])).to(device)
            parts.append(network(normalized(pixels, NORMALIZATION)).cpu().double().softmax(1).numpy())
    return np.concatenate(parts)
