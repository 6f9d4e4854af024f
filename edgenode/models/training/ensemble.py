"""`model train`: from one data set to a folder of diverse int8 models."""

import logging
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from edgenode.errors import ModelError
from edgenode.images.dataset import Dataset, Indices
from edgenode.models.export import export_content
from edgenode.models.extras import require_extra
from edgenode.models.modelfile import save
from edgenode.models.normalization import Normalization
from edgenode.models.quantization.search import BudgetError, images_wanted, quantize
from edgenode.models.training import architectures
from edgenode.models.training.examples import Examples, load_examples
from edgenode.models.training.loop import Schedule, Trainer
from edgenode.models.training.plan import Member, Settings, members
from edgenode.models.training.workspace import Workspace, open_workspace
from edgenode.progress import Progress, silent
from edgenode.serving.card import Card
from edgenode.serving.model import Model, read_card, read_model_file

_log = logging.getLogger(__name__)
_FINE_TUNING_SIDE = 128
_SCRATCH_SIDE_MAX = 64
# Early layers see edges and textures, which differ little between tasks and cost the most to train.
_FROZEN_SHARE = 0.4
# A small data set needs more passes than the usual number to settle.
_STEPS_MIN = {"fine-tuning": 100, "scratch": 500}
_EPOCHS = {"fine-tuning": 3, "scratch": 10}
_EPOCHS_MAX = 40


@dataclass(frozen=True)
class Trained:
    file: str
    network: str
    # On the held-out images, as fractions.
    float_accuracy: float
    accuracy: float
    bytes: int
    macs: int
    quantization: str | None


@dataclass(frozen=True)
class Outcome:
    classes: tuple[str, ...]
    training_images: int
    held_out_images: int
    models: tuple[Trained, ...]
    # Of the mean of the models' probabilities, on the held-out images.
    ensemble_accuracy: float


def train_ensemble(dataset: Dataset, out: Path, settings: Settings, progress: Progress = silent) -> Outcome:
    """Called again with the same data and settings, it goes on from the last finished epoch."""
    if settings.pretrained:
        require_extra("hub", "Fine-tuning a hub model")
    for name in settings.architectures:
        architectures.check_architecture(name)
    planned = members(settings)
    examples = load_examples(
        dataset, settings.size or _default_side(dataset, settings), settings.seed, progress
    )
    with open_workspace(out, {"data": examples.digest(), **asdict(settings)}) as workspace:
        run = _Run(examples, settings, workspace, progress)
        # A mistyped hub name should fail now, not after the models before it have trained.
        untrained = {each.network: each for each in planned if not workspace.float_file(each.name).exists()}
        for member in untrained.values():
            run.start(member)
        for member in planned:
            if not workspace.float_file(member.name).exists():
                run.train(member)
            if not workspace.model_file(member.name).exists():
                run.quantize(member)
        workspace.drop_checkpoints()
        return run.score(planned)


def _default_side(dataset: Dataset, settings: Settings) -> int:
    if settings.pretrained:
        return _FINE_TUNING_SIDE
    images = dataset.images
    return (
        min(max(*images.shape[1:3], 8), _SCRATCH_SIDE_MAX)
        if isinstance(images, np.ndarray)
        else _SCRATCH_SIDE_MAX
    )


def _schedule(settings: Settings, images: int) -> Schedule:
    kind = "fine-tuning" if settings.pretrained else "scratch"
    batch_size = 32 if settings.pretrained or images < 10_000 else 128
    enough = math.ceil(_STEPS_MIN[kind] / math.ceil(images / batch_size))
    epochs = settings.epochs or min(max(_EPOCHS[kind], enough), _EPOCHS_MAX)
    learning_rate = settings.learning_rate or (1e-3 if settings.pretrained else 5e-3)
    return Schedule(epochs, batch_size, learning_rate, flip=settings.flip)


class _Run:
    def __init__(
        self, examples: Examples, settings: Settings, workspace: Workspace, progress: Progress
    ) -> None:
        self._examples, self._settings, self._workspace, self._progress = (
            examples,
            settings,
            workspace,
            progress,
        )
        self._schedule = _schedule(settings, len(examples.training))

    def start(self, member: Member) -> tuple[nn.Module, Normalization]:
        """The member's network before any training."""
        classes, side = len(self._examples.classes), self._examples.geometry.width
        torch.manual_seed(member.seed)
        if not self._settings.pretrained:
            return architectures.build(
                member.network, classes, side, member.width
            ), self._examples.normalization()
        from edgenode.models import hub

        self._progress(f"Fetching {member.network}", 0, 1)
        module = hub.load_for_tuning(member.network, classes, side, _FROZEN_SHARE)
        return module, hub.normalization_of(module)

    def train(self, member: Member) -> None:
        examples, settings = self._examples, self._settings
        module, normalization = self.start(member)
        indices, schedule = examples.training, replace(self._schedule, seed=member.seed)
        if settings.recipe == "hoe2":
            # The common model takes half the epochs on half the data. Each member then takes the other half
            # of the epochs on its own bootstrap sample of all the data.
            common = replace(schedule, epochs=max(1, schedule.epochs // 2), seed=settings.seed)
            half = indices[: max(2, len(indices) // 2)]
            self._fit(
                f"common-{settings.networks.index(member.network)}", module, normalization, half, common
            )
            indices = np.random.default_rng(member.seed).choice(indices, len(indices))
            schedule = replace(schedule, epochs=max(1, schedule.epochs - common.epochs))
        self._fit(member.name, module, normalization, indices, schedule)
        notes = {
            "source": member.network,
            "recipe": settings.recipe,
            "epochs": self._schedule.epochs,
            "seed": member.seed,
        }
        draft = Card(member.name, examples.classes, examples.geometry, 0, notes=notes)
        content, _ = export_content(module, draft, normalization)
        save(content, self._workspace.float_file(member.name), overwrite=False)
        self._workspace.drop_checkpoint(member.name)

    def quantize(self, member: Member) -> None:
        examples = self._examples
        content = read_model_file(self._workspace.float_file(member.name))
        calibrating, judging = images_wanted(read_card(content, member.name))
        held_out = examples.held_out[:judging]
        try:
            content, _ = quantize(
                content,
                examples.pixels[examples.training[:calibrating]],
                examples.pixels[held_out],
                examples.labels[held_out],
                progress=lambda step, done, total: self._progress(f"{member.name}: {step}", done, total),
            )
        except BudgetError:
            _log.warning("%s loses too much accuracy in int8, so it stays in float.", member.name)
        save(content, self._workspace.model_file(member.name), overwrite=False)

    def score(self, planned: list[Member]) -> Outcome:
        examples = self._examples
        pixels, labels = examples.pixels[examples.held_out], examples.labels[examples.held_out]
        total = np.zeros((len(labels), len(examples.classes)))
        trained = []
        for done, member in enumerate(planned):
            self._progress("Scoring", done, len(planned))
            path = self._workspace.model_file(member.name)
            model = Model.load(path)
            answers = model.run(pixels)
            total += answers
            original = Model.load(self._workspace.float_file(member.name)).run(pixels)
            before, after = (float(np.mean(each.argmax(axis=1) == labels)) for each in (original, answers))
            size, card = path.stat().st_size, model.card
            trained.append(
                Trained(
                    str(path), member.network, before, after, size, card.macs, card.notes.get("quantization")
                )
            )
        together = float(np.mean(total.argmax(axis=1) == labels))
        return Outcome(examples.classes, len(examples.training), len(labels), tuple(trained), together)

    def _fit(
        self, name: str, module: nn.Module, normalization: Normalization, indices: Indices, schedule: Schedule
    ) -> None:
        examples = self._examples
        trainer = Trainer(module, examples.pixels, examples.labels, indices, normalization, schedule)
        if checkpoint := self._workspace.load_checkpoint(name):
            try:
                trainer.restore(checkpoint)
            except (KeyError, RuntimeError):
                raise ModelError(
                    f"The checkpoint of {name} in {self._workspace.out} does not fit its network: "
                    "delete it, and that model starts again."
                ) from None
        steps = schedule.epochs * trainer.steps_per_epoch
        while trainer.epoch < schedule.epochs:
            trainer.run_epoch(lambda step: self._progress(f"{name}: Training", step, steps))
            self._workspace.save_checkpoint(name, trainer.state())
