"""The problem of a camera that has stopped uploading to its folder."""

import time
from collections.abc import Iterable, Mapping

from edgenode import limits
from edgenode.problems import Problems
from edgenode.watch.delivery.outbox import PAUSES, Outbox
from edgenode.watch.sources.listing import FileVersion
from edgenode.watch.sources.pace import PhotoPace

_CAMERA = "camera"
# Files that arrive closer together than this were copied in, and tell nothing of the camera's pace.
_BATCH_GAP_S = 1.0
# The pauses are saved when the longest of them or the limit has changed by this factor.
_NOTABLE_CHANGE = 1.5


class SilenceMonitor:
    """Sees each scan of a folder, and reports when no file has come for much longer than is usual there."""

    def __init__(
        self, found: Mapping[str, FileVersion], interval_s: float | None, outbox: Outbox, problems: Problems
    ) -> None:
        """`found` is what the folder holds at the start."""
        self._outbox, self._problems = outbox, problems
        # Setting the device's clock, as happens soon after a boot, must not look like a pause.
        self._epoch_s = time.time() - time.monotonic()
        now_s = self._watched_since_s = self._saved_s = self._now_s()
        pace = self._pace = PhotoPace(interval_s, outbox.note(PAUSES, ()))
        self._saved = self._summary()
        arrivals = _batch_times(found.values())
        # Where nothing has been learnt yet, the files that are there tell the camera's past.
        for arrived_s in arrivals[-1:] if pace.pauses else arrivals[-limits.PAUSE_HISTORY_MAX_PHOTOS :]:
            pace.add_photo(min(arrived_s, now_s))
        # A problem that was open at the last stop is over if a photo has come since.
        if arrivals and now_s - arrivals[-1] < pace.limit_s:
            problems.clear(_CAMERA)

    def scanned(self, before: Mapping[str, FileVersion], found: Mapping[str, FileVersion] | None) -> None:
        """`found` is None for a folder that is gone, which is a problem of its own."""
        now_s, pace = self._now_s(), self._pace
        if found is None:
            self._watched_since_s = now_s
        elif arrivals := _batch_times(
            each for name, each in found.items() if _is_new(each, before.get(name))
        ):
            # Only their distances count, since a network folder has its own clock.
            for arrived_s in arrivals[-limits.PAUSE_HISTORY_MAX_PHOTOS :]:
                pace.add_photo(now_s - (arrivals[-1] - arrived_s))
            self._problems.clear(_CAMERA)
            self._save(now_s)
        elif pace.is_overdue(now_s, self._watched_since_s):
            sentence = (
                f"No new photo has come for over {_in_words(pace.limit_s)}: check the camera and its uploads."
            )
            self._problems.report(_CAMERA, sentence)

    def _save(self, now_s: float) -> None:
        summary = self._summary()
        pairs = zip(summary, self._saved, strict=True)
        has_changed = any(max(pair) >= _NOTABLE_CHANGE * min(pair) for pair in pairs)
        if has_changed or now_s - self._saved_s >= limits.PAUSES_SAVE_EVERY_S:
            self._saved, self._saved_s = summary, now_s
            self._outbox.set_note(PAUSES, [list(pause) for pause in self._pace.pauses])

    def _summary(self) -> list[float]:
        """The limit and the longest pauses. All that are too short to raise the limit count as equal."""
        least_s = limits.SILENCE_MIN_S / limits.SILENCE_PAUSES
        lengths = [length_s for _, length_s in self._pace.pauses] + [least_s] * limits.PAUSE_REPEATS
        return [self._pace.limit_s, *sorted(lengths)[-limits.PAUSE_REPEATS :]]

    def _now_s(self) -> float:
        return self._epoch_s + time.monotonic()


def _is_new(version: FileVersion, earlier: FileVersion | None) -> bool:
    """A change of a file's owner or mode renews only its time of arrival."""
    return earlier is None or (version.modified_ns, version.size) != (earlier.modified_ns, earlier.size)


def _batch_times(versions: Iterable[FileVersion]) -> list[float]:
    """When the files arrived, oldest first, with those of one batch as one."""
    times: list[float] = []
    for arrived_s in sorted((version.arrived_ns / 1e9 for version in versions), reverse=True):
        if not times or times[-1] - arrived_s >= _BATCH_GAP_S:
            times.append(arrived_s)
    return times[::-1]


def _in_words(seconds: float) -> str:
    for unit, unit_s in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds // unit_s:.0f} {unit}"
    return f"{seconds // 1:.0f} s"
