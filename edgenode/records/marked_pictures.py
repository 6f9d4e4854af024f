"""What a marked event teaches: its class, and its pictures."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from PIL import Image

from edgenode.errors import DataError, ImageError
from edgenode.images.decode import decode
from edgenode.records.events import MarkedEvent

# The key of a start that says whether its pictures are of four panels.
PANELS_KEY = "panels"


class _RankedClass(msgspec.Struct):
    """One entry of an alert's `top`."""

    label: str


@dataclass(frozen=True)
class MarkedPicture:
    """One view of an event's place, as the models saw it."""

    jpeg: bytes
    is_panels: bool

    def photo(self) -> Image.Image:
        """What an ordinary classifier may learn from. Of four panels, that is the last, which shows the present."""
        picture = decode(self.jpeg)
        width, height = picture.size
        return picture.crop((width // 2, height // 2, width, height)) if self.is_panels else picture


def class_of(event: MarkedEvent, classes: Sequence[str]) -> str:
    """`classes` are the cluster's."""
    alerted = event.start["label"]
    label = alerted if event.is_true else event.label or _other_class(event, classes)
    if not label or (label == alerted and not event.is_true):
        raise DataError("It is not known what it really was: mark it again with --as and a class.")
    return str(label)


def pictures_of(event: MarkedEvent) -> list[MarkedPicture]:
    """The one that was voted on is first. There is at least one, and each can be read."""
    pictures = []
    for jpeg in dict.fromkeys(filter(None, [event.frame, *event.examples])):
        with suppress(ImageError):
            pictures.append(MarkedPicture(jpeg, _is_panels(event, decode(jpeg))))
    if not pictures:
        raise DataError(
            "No picture of it can be had: its device is away, does not share them, or no longer keeps any."
        )
    return pictures


def _is_panels(event: MarkedEvent, picture: Image.Image) -> bool:
    start = event.start
    if PANELS_KEY not in start and "found_by" in start and picture.width == picture.height:
        raise DataError(
            "An earlier release raised it, and did not record whether its picture is four panels."
        )
    return bool(start.get(PANELS_KEY))


def _other_class(event: MarkedEvent, classes: Sequence[str]) -> str | None:
    alerted = event.start["label"]
    if alerted in classes and len(classes) == 2:
        return next(each for each in classes if each != alerted)
    try:
        top = msgspec.convert(event.start.get("top"), list[_RankedClass])
    except msgspec.ValidationError:
        return None
    return next((each.label for each in top if each.label != alerted), None)
