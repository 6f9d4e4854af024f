"""Turning labelled sequences into examples, through the scene and the views that a watcher uses."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgenode import limits
from edgenode.errors import DataError, ImageError
from edgenode.images.decode import decode_frame, read_file, reduction
from edgenode.images.preprocess import Geometry, Pixels
from edgenode.progress import Progress
from edgenode.scene.boxes import Box
from edgenode.scene.scene import Look, Scene
from edgenode.scene.sequences import FrameSequence, LabelledBox, LabelledSequences
from edgenode.scene.views import PanelViews, View

CLEAR, UNKNOWN = 0, -1
# The sequence of a marked event's examples.
NO_SEQUENCE = -1
# The most examples that a frame usually gives.
_EXAMPLES_A_FRAME = 18
# Of each box and each clear frame, beside the proposals.
_EXTRA_VIEWS = 2
# A region shows a box if this share of it lies in the box, or if it covers so much of a box that is not far smaller.
_INSIDE_SHARE, _COVERED_SHARE, _LARGER_MAX = 0.4, 0.5, 6
# An alert is wanted in an event's first frames, so these count for more.
_EARLY_FRAMES, _EARLY_WEIGHT, _USUAL_STRENGTH = 8, 5.0, 8.0
# The share of a still picture that its box fills.
_STILL_SHARES = (0.08, 0.6)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Example:
    """One picture's class, where it is from, and how much it counts among its class."""

    label: int
    sequence: int
    weight: float = 1.0
    # Where its middle is in the frame, from 0 at the top to 1.
    height: float = 0.5
    # The box within a panel, as shares of its side.
    outline: tuple[float, float, float, float] = (0, 0, 1, 1)
    # Whether it is a clear place picked at random, on which a thing can be pasted.
    is_quiet: bool = False


@dataclass
class ExampleSet:
    """Pictures of one kind, each with its example."""

    examples: list[Example] = field(default_factory=list)
    pictures: list[Pixels] = field(default_factory=list)
    # The indices of each marked event's examples.
    marked: list[list[int]] = field(default_factory=list)

    def add(self, picture: Pixels, example: Example) -> int:
        self.examples.append(example)
        self.pictures.append(picture)
        return len(self.examples) - 1


@dataclass(frozen=True)
class RecordedFrame:
    """What a watcher would ask about one frame: its proposals and its whole view, by their examples' indices."""

    boxes: list[LabelledBox] | None
    size: tuple[int, int]
    step_s: float
    proposals: list[tuple[Box, int]]
    whole: int


@dataclass
class RegionExamples:
    """All that is learnt from: panels of changes, still pictures, and each sequence's frames. None is a blind one."""

    classes: tuple[str, ...]
    geometry: Geometry
    changes: ExampleSet = field(default_factory=ExampleSet)
    stills: ExampleSet = field(default_factory=ExampleSet)
    frames: list[list[RecordedFrame | None]] = field(default_factory=list)


def collect_examples(
    data: LabelledSequences, geometry: Geometry, seed: int, progress: Progress
) -> RegionExamples:
    listings = [sequence.files() for sequence in data.sequences]
    total, done = sum(map(len, listings)), 0
    if total * _EXAMPLES_A_FRAME * geometry.width * geometry.height * 3 > limits.TRAINING_MAX_PIXEL_BYTES:
        raise DataError(
            f"The examples of {total:,} frames are past the limit of "
            f"{limits.TRAINING_MAX_PIXEL_BYTES // limits.MIB:,} MiB: give a smaller --size, or fewer frames."
        )
    found = RegionExamples((data.clear, *data.labels), geometry)
    for index, (sequence, files) in enumerate(zip(data.sequences, listings, strict=True)):
        collector = _SequenceCollector(found, sequence, index, np.random.default_rng([seed, index]))
        found.frames.append([])
        for number, look, boxes in collector.looks(files):
            progress("Finding regions", done + number, total)
            found.frames[-1].append(collector.record(number, look, boxes) if look else None)
        # As a watcher sees it that starts when the event is under way.
        if boxed := [number for number, file in enumerate(files) if sequence.boxes.get(file.name)]:
            for _, look, boxes in collector.looks(files[boxed[len(boxed) // 3] : boxed[-1] + 1]):
                if look and boxes is not None:
                    collector.add_proposals(look, boxes, weight=1.0)
        done += len(files)
    return found


class _SequenceCollector:
    """Adds the examples of one sequence."""

    def __init__(
        self, found: RegionExamples, sequence: FrameSequence, index: int, random: np.random.Generator
    ) -> None:
        self._found, self._sequence, self._index, self._random = found, sequence, index, random
        self._first_boxed: int | None = None

    def looks(self, files: list[Path]) -> Iterator[tuple[int, Look | None, list[LabelledBox] | None]]:
        scene, interval_s = Scene(), self._found.geometry.interval_s
        for number, file in enumerate(files):
            try:
                picture = decode_frame(read_file(file))
            except ImageError as error:
                _log.warning("Skipped %s: %s", file, error)
                yield number, None, None
                continue
            look = scene.look(picture, number * interval_s, interval_s)
            yield (
                number,
                None if isinstance(look, str) else look,
                self._sequence.boxes_in(file.name, picture.size, reduction(picture)),
            )

    def record(self, number: int, look: Look, boxes: list[LabelledBox] | None) -> RecordedFrame:
        if boxes is not None:
            self._first_boxed = (
                (number if self._first_boxed is None else self._first_boxed) if boxes else None
            )
        is_early = self._first_boxed is not None and number - self._first_boxed < _EARLY_FRAMES
        weight, views = _EARLY_WEIGHT if is_early else 1.0, PanelViews(look, self._found.geometry)
        proposals, size = self.add_proposals(look, boxes, weight), look.picture.size
        whole = self._add_still(views, Box(0, 0, *size), self._whole_label(boxes, size))
        for each in boxes or ():
            self._add_box(look, views, each, weight)
        if boxes == []:
            self._add_clear_places(look, views)
        return RecordedFrame(boxes, size, look.comparison.step_s, proposals, whole)

    def add_proposals(
        self, look: Look, boxes: list[LabelledBox] | None, weight: float
    ) -> list[tuple[Box, int]]:
        views, added = PanelViews(look, self._found.geometry), []
        for proposal in views.proposals:
            view = views.of_change(proposal.box)
            if shown := next((each for each in boxes or () if _shows(view.region, each.box)), None):
                example = self._positive(
                    look, view, shown, weight * math.sqrt(proposal.strength / _USUAL_STRENGTH)
                )
            else:
                # Smoke drifts past its box, so what is near a box is neither.
                window = _window(look, view)
                is_near = any(window.shared_area(_neighbourhood(each.box)) for each in boxes or ())
                example = Example(
                    UNKNOWN if boxes is None or is_near else CLEAR, self._index, height=_height(look, view)
                )
            added.append((view.region, self._found.changes.add(np.asarray(view.picture), example)))
        return added

    def _add_box(self, look: Look, views: PanelViews, shown: LabelledBox, weight: float) -> None:
        size, box, random = look.picture.size, shown.box, self._random
        for _ in range(_EXTRA_VIEWS):
            if look.comparison.older:
                side = max(box.width, box.height) * random.uniform(0.5, 1.1)
                region = box.moved(*(random.uniform(-0.2, 0.2, 2) * side).astype(int).tolist())
                view = views.of_change(look.comparison.in_samples(region.square(math.ceil(side), size)))
                self._found.changes.add(np.asarray(view.picture), self._positive(look, view, shown, weight))
            side = max(math.sqrt(box.area / random.uniform(*_STILL_SHARES)), box.width, box.height)
            room = np.array([side - box.width, side - box.height]) * random.uniform(-0.5, 0.5, 2)
            region = box.moved(*room.astype(int).tolist()).square(math.ceil(side), size)
            self._add_still(views, region, self._found.classes.index(shown.label))

    def _add_clear_places(self, look: Look, views: PanelViews) -> None:
        def place(size: tuple[int, int], least: float, most: float) -> Box:
            left, top = (int(self._random.integers(side)) for side in size)
            return Box(left, top, left, top).square(
                math.ceil(max(size) * self._random.uniform(least, most)), size
            )

        self._add_still(views, place(look.picture.size, 0.1, 0.7), CLEAR)
        for _ in range(_EXTRA_VIEWS if look.comparison.older else 0):
            view = views.of_change(place(look.comparison.size, 0.05, 0.14))
            self._found.changes.add(
                np.asarray(view.picture),
                Example(CLEAR, self._index, height=_height(look, view), is_quiet=True),
            )

    def _add_still(self, views: PanelViews, region: Box, label: int) -> int:
        side = self._found.geometry.width // 2
        panel = np.array(views.still(region).picture.crop((0, 0, side, side)))
        return self._found.stills.add(panel, Example(label, self._index))

    def _whole_label(self, boxes: list[LabelledBox] | None, size: tuple[int, int]) -> int:
        if not boxes:
            return UNKNOWN if boxes is None else CLEAR
        largest = max(boxes, key=lambda each: each.box.area)
        is_large = largest.box.area >= _STILL_SHARES[0] * math.prod(size)
        return self._found.classes.index(largest.label) if is_large else UNKNOWN

    def _positive(self, look: Look, view: View, shown: LabelledBox, weight: float) -> Example:
        window = _window(look, view)
        left, top, right, bottom = shown.box.moved(-window.left, -window.top)
        outline = (left / window.width, top / window.height, right / window.width, bottom / window.height)
        return Example(
            self._found.classes.index(shown.label), self._index, weight, _height(look, view), outline
        )


def _window(look: Look, view: View) -> Box:
    assert view.backdrop
    return look.comparison.in_frame(view.backdrop.window)


def _height(look: Look, view: View) -> float:
    return (view.region.top + view.region.bottom) / 2 / look.picture.height


def _neighbourhood(box: Box) -> Box:
    return box.grown(max(box.width, box.height) // 2)


def _shows(region: Box, box: Box) -> bool:
    shared = region.shared_area(box)
    covers = shared >= _COVERED_SHARE * box.area and region.area < _LARGER_MAX * box.area
    return covers or shared >= _INSIDE_SHARE * region.area
