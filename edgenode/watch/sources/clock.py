"""When a photo was taken, and one steady clock from such times."""

import math
import re
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from PIL import ExifTags, Image, UnidentifiedImageError

from edgenode.images.decode import read_exif, read_file

_YEAR_S = 365 * 86_400
# A clock that was never set starts in 1970, 1980 or 2000.
_EARLIEST_S = 31 * _YEAR_S


def is_plausible(posix_s: float) -> bool:
    return _EARLIEST_S < posix_s < time.time() + _YEAR_S


def exif_time_s(photo: Path | bytes) -> float | None:
    """DateTimeOriginal in seconds since 1970, if it is plausible. Without an offset it counts as local time."""
    try:
        tags = _exif(photo).get_ifd(ExifTags.IFD.Exif)
        year, month, day, hour, minute, second = map(
            int, re.findall(r"\d+", tags[ExifTags.Base.DateTimeOriginal])[:6]
        )
        offset = re.match(r"[+-]\d\d:\d\d", str(tags.get(ExifTags.Base.OffsetTimeOriginal)))
        zone = datetime.strptime(offset[0], "%z").tzinfo if offset else None
        taken_s = datetime(year, month, day, hour, minute, second, tzinfo=zone).timestamp()
    except (
        Exception
    ):  # Pillow raises a dozen types on damaged files, which are reported when they are decoded.
        return None
    if fraction := re.match(r" *([0-9]+)", str(tags.get(ExifTags.Base.SubsecTimeOriginal))):
        taken_s += float(f"0.{fraction[1]}")
    return taken_s if is_plausible(taken_s) else None


def _exif(photo: Path | bytes) -> Image.Exif:
    if isinstance(photo, bytes):
        return read_exif(photo)
    # A JPEG's tags come first, so a backlog is put in order without reading its pixels.
    with suppress(UnidentifiedImageError), Image.open(photo, "r", ("JPEG",)) as image:
        return image.getexif()
    return read_exif(read_file(photo))


class PhotoClock:
    """Follows the times of a folder's files, and neither runs backwards nor stops when they do.

    Given `interval_s`, it counts that much for each file instead.
    """

    def __init__(self, interval_s: float | None) -> None:
        self._interval_s = interval_s
        self._time_s = -math.inf
        self._stamp_s = self._modified_s = 0.0
        # The highest stamp so far, and this clock's time at it.
        self._highest = 0.0, 0.0

    def next_file(self, stamp_s: float, modified_s: float) -> float:
        highest_s, time_at_highest_s = self._highest
        if self._interval_s:
            self._time_s = max(0.0, self._time_s + self._interval_s)
        elif self._time_s == -math.inf:
            self._time_s, self._highest = stamp_s, (stamp_s, stamp_s)
        elif stamp_s > highest_s:
            # Counted from the highest, so that a late upload in between adds no time.
            self._time_s = max(self._time_s, time_at_highest_s + (stamp_s - highest_s))
            self._highest = stamp_s, self._time_s
        elif stamp_s > self._stamp_s:
            self._time_s += stamp_s - self._stamp_s
        else:
            # The camera's clock went back or stands still, so only the files tell how much time has passed.
            self._time_s += max(0.0, modified_s - self._modified_s)
        self._stamp_s, self._modified_s = stamp_s, modified_s
        return self._time_s

    def reach(self, time_s: float) -> float:
        """For the frames of a clip, which the next file must not precede."""
        self._time_s = max(self._time_s, time_s)
        return self._time_s
