"""The data sets that `model train` is given, which decide the kind of model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgenode.errors import DataError
from edgenode.images.dataset import Dataset, open_dataset
from edgenode.records.marked_data import is_export, picture_origins
from edgenode.scene.sequences import LabelledSequences, has_boxes, read_sequences

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BoxData:
    """Every CSV of boxes as one, and the folders of marked events."""

    sequences: LabelledSequences
    marks: list[Dataset]


def open_training_data(paths: Sequence[Path]) -> BoxData | list[Dataset]:
    # One that is given twice would be both learnt from and scored on.
    paths = list({path.resolve(): path for path in paths}.values())
    tables = [path for path in paths if has_boxes(path)]
    others = [
        open_dataset(path, is_share=len(paths) > 1 or is_export(path)) for path in paths if path not in tables
    ]
    if not tables:
        _check_photos(others)
        return others
    for each in others:
        if not is_export(each.path):
            raise DataError(
                f"{each.path} has no boxes, as {tables[0]} does: "
                "beside boxes, give only other CSVs of boxes and folders from `edgenode alerts export`."
            )
    return BoxData(_joined([read_sequences(path) for path in tables]), others)


def _joined(tables: list[LabelledSequences]) -> LabelledSequences:
    labels = tuple(sorted({label for each in tables for label in each.labels}))
    first = next((each for each in tables if any(one.has_clear_frames for one in each.sequences)), tables[0])
    if len(tables) > 1 and first.clear in labels:
        raise DataError(
            f"{first.clear!r} names the clear frames of {first.path} and another CSV's boxes: rename one."
        )
    sequences = [sequence for each in tables for sequence in each.sequences]
    return replace(first, sequences=sequences, labels=labels)


def _check_photos(datasets: list[Dataset]) -> None:
    exports = [each for each in datasets if is_export(each.path)]
    of_boxes = [each for each in exports if any(one.has_panels for one in picture_origins(each) or ())]
    classes = {name for each in datasets for name in each.classes}
    if len(classes) < 2:
        data, paths = "LABELS.csv" if of_boxes else "PHOTOS", " ".join(str(each.path) for each in datasets)
        raise DataError(
            f"Every image in {paths} is of the class {min(classes)!r}: also give what the models learnt from, "
            f"as in `edgenode model train {data} {paths} --out DIR`."
        )
    for each in of_boxes:
        _log.warning(
            "The alerts in %s came from models that were trained from boxes. This makes ordinary classifiers, "
            "which cannot replace those: for that, run `edgenode model train LABELS.csv %s --out DIR`.",
            each.path,
            each.path,
        )
    known = {name for each in datasets if each not in exports for name in each.classes}
    for name in sorted(classes - known) if known else ():
        _log.warning("Only marked events have the class %r, so the models get it as a new one.", name)
