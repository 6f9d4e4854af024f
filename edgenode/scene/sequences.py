"""Labelled sequences: a CSV of boxes, and beside it a folder of frames for each camera."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from edgenode.errors import DataError
from edgenode.images.decode import SUFFIXES
from edgenode.images.tables import DELIMITERS, CsvRow, check_labels, csv_rows, read_text
from edgenode.scene.boxes import Box
from edgenode.text import name_order

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FILE_HEADERS = ("file", "filename", "path", "image", "imagepath")
_LABEL_HEADERS = ("label", "class", "classname", "category")
_DEFAULT_CLEAR = "clear"
# What follows a camera's name in a folder's: a date, and perhaps a time.
_DATE = re.compile(r"[-_ /]*(?<![0-9])(19|20)[0-9]{2}[-_./]?[01][0-9][-_./]?[0-3][0-9].*")


@dataclass(frozen=True)
class LabelledBox:
    """One thing in a frame."""

    label: str
    box: Box


@dataclass(frozen=True, eq=False)
class FrameSequence:
    """One folder of a camera's frames."""

    folder: Path
    # As the CSV gives the folder.
    name: str
    camera: str
    # By file name. A clear frame has none, and a frame with no row has no entry.
    boxes: dict[str, list[LabelledBox]]

    @property
    def labels(self) -> set[str]:
        return {each.label for boxes in self.boxes.values() for each in boxes}

    @property
    def has_clear_frames(self) -> bool:
        return [] in self.boxes.values()

    def files(self) -> list[Path]:
        """Every photo in the folder, with a row or not, in the order in which `watch --interval` reads them."""
        photos = [
            each for each in self.folder.iterdir() if each.suffix.lower() in SUFFIXES and each.is_file()
        ]
        return sorted(
            (each for each in photos if each.name[0] != "."), key=lambda each: name_order(each.name)
        )

    def boxes_in(self, name: str, size: tuple[int, int], reduction: int = 1) -> list[LabelledBox] | None:
        """In a picture of the named frame that has this size and reduction. A box may stick out a little."""
        if (boxes := self.boxes.get(name)) is None:
            return None
        whole = Box(0, 0, *size).scaled(reduction)
        for each in boxes:
            if 2 * each.box.shared_area(whole) < each.box.area:
                raise DataError(
                    f"The box {tuple(each.box)} lies outside {self.folder / name}, "
                    f"which is {whole.width}x{whole.height}: give corners in the frame's own pixels."
                )
        return [LabelledBox(each.label, each.box.reduced(reduction).within(size)) for each in boxes]


@dataclass(frozen=True)
class LabelledSequences:
    """What a CSV of boxes says."""

    path: Path
    sequences: list[FrameSequence]
    # The label of the frames with nothing in them, and those of the boxes.
    clear: str
    labels: tuple[str, ...]


def has_boxes(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt") and _table(path) is not None


def read_sequences(path: Path) -> LabelledSequences:
    if not path.exists():
        raise DataError(f"{path} does not exist.")
    if not path.is_file() or not (table := _table(path)):
        raise DataError(f"{path} is no table of boxes: give a CSV headed file,label,xmin,ymin,xmax,ymax.")
    folders: dict[Path, dict[str, list[LabelledBox]]] = defaultdict(dict)
    cameras: dict[Path, str] = {}
    box_labels: list[tuple[int, str]] = []
    clear_labels: list[tuple[int, str]] = []
    for line, row in table:
        file, box = _file(path, line, row["file"]), _box(path, line, row)
        label = unicodedata.normalize("NFC", row["label"])
        boxes = folders[file.parent].get(file.name)
        if boxes is not None and bool(boxes) != bool(box):
            raise DataError(
                f"Line {line} of {path}: {row['file']} has a box and a row without one: remove one."
            )
        boxes = folders[file.parent].setdefault(file.name, [])
        if box and LabelledBox(label, box) not in boxes:
            boxes.append(LabelledBox(label, box))
        (box_labels if box else clear_labels).append((line, label))
        if row.get("camera"):
            cameras[file.parent] = row["camera"]
    labels = tuple(sorted({label for _, label in box_labels}))
    clear_labels = [(line, label) for line, label in clear_labels if label]
    check_labels(path, box_labels + clear_labels)
    for line, label in clear_labels:
        if label in labels:
            raise DataError(
                f"Line {line} of {path} has {label!r} and no box: add its corners, or remove the line."
            )
    clear = clear_labels[0][1] if clear_labels else _DEFAULT_CLEAR
    names = {folder: os.path.relpath(folder, path.parent) for folder in sorted(folders)}
    cameras = _cameras_by_name(names) | cameras
    found = [FrameSequence(folder, name, cameras[folder], folders[folder]) for folder, name in names.items()]
    return LabelledSequences(path, found, clear, labels)


def _table(path: Path) -> list[tuple[int, dict[str, str]]] | None:
    """The rows below the header that names the corners, by column. None if there is no such header."""
    text = read_text(path)
    for delimiter in DELIMITERS:
        rows = (row for row in csv_rows(path, text, delimiter) if any(row[1]))
        for _, cells in rows:
            header = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            if set(_CORNERS) <= set(header):
                return _by_column(path, header, [row for row in rows if row[1] != cells])
    return None


def _by_column(path: Path, header: list[str], rows: list[CsvRow]) -> list[tuple[int, dict[str, str]]]:
    names = [
        "file" if name in _FILE_HEADERS else "label" if name in _LABEL_HEADERS else name for name in header
    ]
    for name in ("file", "label", *_CORNERS):
        if names.count(name) != 1:
            raise DataError(f"{path} needs one column headed {name}, and has {names.count(name)}.")
    if not rows:
        raise DataError(f"{path} has no row below its header.")
    for line, cells in rows:
        if any(cells[len(names) :]):
            raise DataError(
                f"Line {line} of {path} has more cells than the header: quote text that has a comma."
            )
    return [(line, dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))) for line, cells in rows]


def _file(path: Path, line: int, cell: str) -> Path:
    file = Path(os.path.normpath(path.parent / cell.replace("\\", "/")))
    if not os.path.isfile(file) or file.suffix.lower() not in SUFFIXES:
        raise DataError(
            f"Line {line} of {path} names {cell!r}, which is no photo: paths count from the CSV's folder."
        )
    return file


def _box(path: Path, line: int, row: dict[str, str]) -> Box | None:
    if not any(row[name] for name in _CORNERS):
        return None
    try:
        left, top, right, bottom = (float(row[name].replace(",", ".")) for name in _CORNERS)
        box = Box(math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom))
    except (ValueError, OverflowError):
        raise DataError(
            f"Line {line} of {path} has a corner that is no number: give all four, or none."
        ) from None
    if not (left < right and top < bottom) or max(right, bottom) <= 1:
        raise DataError(
            f"Line {line} of {path} has no box: give whole pixels, xmin below xmax and ymin below ymax."
        )
    return box


def _cameras_by_name(names: dict[Path, str]) -> dict[Path, str]:
    """ridge_20190610 and ridge-grey_20200101 are both of the camera ridge. Folders named by date alone are apart."""
    stems = {folder: _DATE.sub("", name) or name for folder, name in names.items()}
    known = sorted(set(stems.values()), key=len)
    return {
        folder: next(each for each in known if stem == each or stem.startswith((f"{each}-", f"{each}_")))
        for folder, stem in stems.items()
    }
