"""`model train` on boxes: from labelled sequences to diverse int8 models that carry their own thresholds."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from edgenode.errors import DataError, UsageError
from edgenode.images.dataset import Dataset, Indices
from edgenode.images.preprocess import PANELS, Geometry, Pixels
from edgenode.models.export import export_content
from edgenode.models.model_file import save
from edgenode.models.quantization.search import images_wanted
from edgenode.models.training.loop import Schedule
from edgenode.models.training.options import PlannedModel, TrainingOptions, plan_models
from edgenode.models.training.quantizing import quantized_or_float
from edgenode.models.training.regions.augmentation import PanelAugmentation, StillAugmentation
from edgenode.models.training.regions.examples import (
    CLEAR,
    NO_SEQUENCE,
    ExampleSet,
    RegionExamples,
    collect_examples,
)
from edgenode.models.training.regions.fitting import (
    NORMALIZATION,
    ExampleDraw,
    Fitting,
    probabilities,
    run_all,
    single_threaded,
)
from edgenode.models.training.regions.marked_examples import add_marked_events
from edgenode.models.training.regions.network import ChangeNetwork, PanelNetwork, StillNetwork
from edgenode.models.training.regions.thresholds import HeldOutResult, choose_thresholds
from edgenode.models.training.workspace import Workspace, open_workspace
from edgenode.progress import Progress, silent
from edgenode.scene.scene import DEFAULT_INTERVAL_S
from edgenode.scene.sequences import LabelledSequences
from edgenode.serving.card import Card
from edgenode.serving.model import read_card, read_model_file

_NETWORK = "panels"
_SIDE = 80
# Each panel is then whole JPEG blocks, and equal panels stay equal.
_SIDE_MULTIPLE = 16
# Each model leaves out one of at least this many groups of cameras.
_FOLDS_MIN = 4
_SCHEDULE = Schedule(0, batch_size=64, learning_rate=4e-3, smoothing=0.05)
_CHANGE_STEPS, _STILL_STEPS = 100, 20
# An epoch for every so many examples of things, within bounds that keep the time under a quarter of an hour.
_THINGS_AN_EPOCH, _EPOCHS_MIN, _EPOCHS_MAX = 140, 3, 30

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedRegionModel:
    """One finished model, and the cameras that it has not learnt from."""

    file: str
    held_out_cameras: tuple[str, ...]
    bytes: int
    macs: int
    quantization: str | None


@dataclass(frozen=True)
class RegionTrainingReport:
    """What `model train` made from boxes. Its fields are the keys of `--json`."""

    classes: tuple[str, ...]
    cameras: tuple[str, ...]
    frames: int
    interval_s: float
    models: tuple[TrainedRegionModel, ...]
    # For each class but the clear one. Its thresholds were chosen on these very figures.
    held_out: tuple[HeldOutResult, ...]
    marked_events: int
    # Those of `cameras` that have marked events. Every model has seen some of them, so `held_out` leaves them out.
    marked_cameras: tuple[str, ...]


def train_from_boxes(
    data: LabelledSequences,
    out: Path,
    options: TrainingOptions,
    interval_s: float | None = None,
    progress: Progress = silent,
    marks: Sequence[Dataset] = (),
) -> RegionTrainingReport:
    """`interval_s` is the time between the frames, and `marks` are folders of marked events.

    Called again alike, it goes on from the last finished epoch.
    """
    if options.pretrained or options.architectures or options.recipe != TrainingOptions().recipe:
        raise UsageError("Boxes train a network of their own: leave out --from, --architecture and --recipe.")
    if (side := options.size or _SIDE) % _SIDE_MULTIPLE:
        raise UsageError(f"With boxes, --size is a multiple of {_SIDE_MULTIPLE}.")
    _check_data(data)
    geometry = Geometry(side, side, PANELS, interval_s=interval_s or DEFAULT_INTERVAL_S)
    # A bad interval should fail now, and not after the training.
    draft = Card(_NETWORK, (data.clear, *data.labels), geometry, 0)
    planned = plan_models(replace(options, architectures=(_NETWORK,)))
    found = collect_examples(data, geometry, options.seed, progress)
    marked, folds = add_marked_events(found, marks), _held_out_cameras(data, len(planned))
    cameras = tuple(dict.fromkeys(each.camera for each in data.sequences))
    seen = tuple(camera for camera in cameras if any(_is_of(each.camera, camera) for each in marked))
    with (
        single_threaded(),
        open_workspace(out, {"data": _digest(found, folds), **asdict(options)}) as workspace,
    ):
        run = _RegionTrainer(data, found, options, workspace, progress)
        if (results := workspace.read_results()) and all(
            workspace.model_file(each.name).exists() for each in planned
        ):
            held_out = tuple(HeldOutResult(**each) for each in results)
        else:
            networks, fittings = run.prepare(planned, folds)
            run_all(fittings, workspace, partial(progress, "Training"))
            held_out = run.thresholds(networks, folds, seen)
            if marked:
                second = [each.with_marks() for each in fittings if each.found.marked]
                run_all(second, workspace, partial(progress, "Learning the marks"))
                # Chosen afresh, a threshold would fall until the false alerts were as many as before the marks.
                held_out = run.thresholds(networks, folds, seen, kept=held_out)
            workspace.write_results([asdict(each) for each in held_out])
            for spec, pair, fold in zip(planned, networks, folds, strict=True):
                run.export(replace(draft, name=spec.name), spec, pair, held_out, fold)
        workspace.drop_checkpoints()
        models = [
            _describe(workspace.model_file(spec.name), held)
            for spec, held in zip(planned, folds, strict=True)
        ]
    frames = sum(map(len, found.frames))
    return RegionTrainingReport(
        found.classes, cameras, frames, geometry.interval_s, tuple(models), held_out, len(marked), seen
    )


def _is_of(watcher: str, camera: str) -> bool:
    """Whether a watcher's name is a camera's, or begins with it as the names of the camera's folders do."""
    return f"{watcher}-".replace("_", "-").casefold().startswith(f"{camera}-".replace("_", "-").casefold())


def _check_data(data: LabelledSequences) -> None:
    if not data.labels:
        raise DataError(
            f"{data.path} has no box, so there is nothing to learn: give some frames their corners."
        )
    if not any(each.has_clear_frames for each in data.sequences):
        raise DataError(
            f"{data.path} has no clear frame: add rows with empty corners for frames that show nothing."
        )


def _held_out_cameras(data: LabelledSequences, count: int) -> list[tuple[str, ...]]:
    """For each model. Cameras with boxes are dealt out first, and none is left out that a model cannot do without."""
    with_boxes = {each.camera for each in data.sequences if each.labels}
    cameras = sorted(
        {each.camera for each in data.sequences}, key=lambda each: (each not in with_boxes, each)
    )
    groups, folds = min(max(count, _FOLDS_MIN), len(cameras)), []
    for model in range(count):
        fold: list[str] = []
        for camera in cameras[model % groups :: groups]:
            rest = [each for each in data.sequences if each.camera not in (*fold, camera)]
            has_labels = set().union(*(each.labels for each in rest)) == set(data.labels)
            if has_labels and any(each.has_clear_frames for each in rest):
                fold.append(camera)
        folds.append(tuple(fold))
    return folds


def _digest(found: RegionExamples, folds: list[tuple[str, ...]]) -> str:
    digest = hashlib.sha256(repr((found.classes, found.geometry, folds, found.changes.examples)).encode())
    marked = (found.changes.pictures[index] for event in found.changes.marked for index in event)
    for picture in (*found.stills.pictures, *marked):
        digest.update(picture.data)
    return digest.hexdigest()


def _describe(path: Path, cameras: tuple[str, ...]) -> TrainedRegionModel:
    content = read_model_file(path)
    card = read_card(content, str(path))
    return TrainedRegionModel(str(path), cameras, len(content), card.macs, card.notes.get("quantization"))


@dataclass(frozen=True)
class _RegionTrainer:
    """Trains the networks of one run, chooses their thresholds, and writes their files."""

    data: LabelledSequences
    found: RegionExamples
    options: TrainingOptions
    workspace: Workspace
    progress: Progress

    @property
    def epochs(self) -> int:
        things = sum(
            each.label > CLEAR and each.sequence != NO_SEQUENCE for each in self.found.changes.examples
        )
        return self.options.epochs or min(max(things // _THINGS_AN_EPOCH, _EPOCHS_MIN), _EPOCHS_MAX)

    def prepare(
        self, planned: list[PlannedModel], folds: list[tuple[str, ...]]
    ) -> tuple[list[tuple[ChangeNetwork, StillNetwork]], list[Fitting]]:
        """Each model's untrained networks, and how they are to be trained."""
        found, flip, networks, fittings = self.found, self.options.flip, [], []
        rate = self.options.learning_rate or _SCHEDULE.learning_rate
        for spec, held_out in zip(planned, folds, strict=True):
            schedule = replace(_SCHEDULE, epochs=self.epochs, learning_rate=rate, seed=spec.seed)
            torch.manual_seed(spec.seed)
            change = ChangeNetwork(len(found.classes), found.geometry.width // 2, spec.width)
            still = StillNetwork(len(found.classes), spec.width)
            networks.append((change, still))
            draw = self._draw(found.changes, held_out)
            pasting = PanelAugmentation(found.changes, draw.clear, flip)
            fittings.append(
                Fitting(f"{spec.name}-change", change, found.changes, draw, pasting, schedule, _CHANGE_STEPS)
            )
            draw, warping = self._draw(found.stills, held_out), StillAugmentation(found.stills, flip)
            fittings.append(
                Fitting(f"{spec.name}-still", still, found.stills, draw, warping, schedule, _STILL_STEPS)
            )
        return networks, fittings

    def thresholds(
        self,
        networks: list[tuple[ChangeNetwork, StillNetwork]],
        folds: list[tuple[str, ...]],
        marked_cameras: tuple[str, ...],
        kept: tuple[HeldOutResult, ...] = (),
    ) -> tuple[HeldOutResult, ...]:
        """Each camera is scored by the first model that left it out, or if no model left any out, by the first."""
        self.progress("Choosing thresholds", 0, 1)
        found, cameras = self.found, [each.camera for each in self.data.sequences]
        judges = {camera: model for model, fold in reversed(list(enumerate(folds))) for camera in fold}
        if not judges:
            _log.warning(
                "No camera can be held out, so expect more false alerts elsewhere: add other cameras' folders."
            )
            judges = dict.fromkeys(cameras, 0)
        answers, judge_by_sequence = [], {at: judges.get(each, -1) for at, each in enumerate(cameras)}
        for part, examples in enumerate((found.changes, found.stills)):
            judge_of = np.array([judge_by_sequence.get(each.sequence, -1) for each in examples.examples])
            answers.append(np.zeros((len(judge_of), len(found.classes))))
            for model in set(judge_of.tolist()) - {-1}:
                indices = np.flatnonzero(judge_of == model)
                answers[-1][indices] = probabilities(networks[model][part], examples, indices)
        judged = [frames for frames, camera in zip(found.frames, cameras, strict=True) if camera in judges]
        is_reported = [camera not in marked_cameras for camera in cameras if camera in judges]
        interval_s, earlier = found.geometry.interval_s, {each.label: each for each in kept}
        return tuple(
            choose_thresholds(
                label,
                judged,
                answers[0][:, at],
                answers[1][:, at],
                interval_s,
                is_reported,
                earlier.get(label),
            )
            for at, label in enumerate(self.data.labels, 1)
        )

    def export(
        self,
        draft: Card,
        spec: PlannedModel,
        networks: tuple[ChangeNetwork, StillNetwork],
        results: tuple[HeldOutResult, ...],
        held_out: tuple[str, ...],
    ) -> None:
        if self.workspace.model_file(spec.name).exists():
            return
        thresholds = [[0.0, 0.0], *([each.change_threshold, each.still_threshold] for each in results)]
        network = PanelNetwork(*networks, np.transpose(thresholds).tolist())
        notes = {
            "source": _NETWORK,
            "epochs": self.epochs,
            "seed": spec.seed,
            "held_out_cameras": list(held_out),
        }
        content, card = export_content(network, replace(draft, notes=notes), NORMALIZATION)
        save(content, self.workspace.float_file(spec.name), overwrite=True)
        calibrating, validating = images_wanted(card)
        pixels, labels = self._sample(calibrating + validating, spec.seed)
        content = quantized_or_float(
            spec.name,
            content,
            pixels[:calibrating],
            pixels[calibrating:],
            labels[calibrating:],
            self.progress,
        )
        save(content, self.workspace.model_file(spec.name), overwrite=False)

    def _draw(self, examples: ExampleSet, held_out: tuple[str, ...]) -> ExampleDraw:
        kept = {at for at, each in enumerate(self.data.sequences) if each.camera not in held_out}
        draw = ExampleDraw.of(examples, kept)
        if not (len(draw.things) and len(draw.clear)):
            lacking = "box" if len(draw.clear) else "clear frame"
            raise DataError(
                f"No {lacking} in {self.data.path} follows another frame of the same view: "
                "each folder has to hold one fixed camera's frames, with names in the order of time."
            )
        return draw

    def _sample(self, count: int, seed: int) -> tuple[Pixels, Indices]:
        """For the quantizer: changes, of which a quarter are things."""
        changes, random = self.found.changes, np.random.default_rng(seed)
        draw = self._draw(changes, ())
        things, clear = random.choice(draw.things, count // 4), random.choice(draw.clear, count - count // 4)
        chosen = random.permutation(np.concatenate([things, clear]))
        labels = np.array([changes.examples[index].label for index in chosen], np.intp)
        return np.stack([changes.pictures[index] for index in chosen]), labels
