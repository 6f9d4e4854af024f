"""A video file, sampled by its own clock."""

import math
import threading
from collections.abc import Iterator
from pathlib import Path

from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch.sources.decoding import LENIENT, Decoder, av, translating_errors, upright
from edgenode.watch.sources.frames import Frame, FrameSampler, SourceError

_VIDEO = "video"
_ASSUMED_FRAME_S = 1 / 25


def file_frames(
    path: Path, settings: WatchSettings, problems: Problems, stopping: threading.Event
) -> Iterator[Frame]:
    """As fast as the cluster answers, so no frame that is due is missed."""
    sampler, time_s, stamp_s, skipped_s = FrameSampler(settings.every_s), 0.0, math.inf, 0.0
    with (
        translating_errors(str(path), f"{path} cannot be read in time."),
        av.open(f"file:{path}", "r", **LENIENT) as container,
    ):
        # A recording may leave out frames on purpose.
        decoder = Decoder(container, gaps_are_losses=False)
        for packet in container.demux(decoder.stream):
            if stopping.is_set():
                return
            for frame in decoder.decode(packet):
                # Stamps may be missing, and they start again where recordings were joined.
                before_s, stamp_s = stamp_s, math.inf if frame.time is None else frame.time
                time_s += (
                    stamp_s - before_s if before_s < stamp_s < math.inf else skipped_s + _ASSUMED_FRAME_S
                )
                skipped_s = 0.0
                if sampler.takes(time_s):
                    problems.clear(_VIDEO)
                    yield Frame(upright(frame), time_s)
            if decoder.is_damaged:
                skipped_s += float((packet.duration or 0) * (packet.time_base or 0)) or _ASSUMED_FRAME_S
                if skipped_s > settings.every_s:
                    problems.report(
                        _VIDEO, f"{path} is damaged after {time_s:.0f} s: that part is passed over."
                    )
    if not time_s:
        raise SourceError(f"{path} holds no frame that can be decoded.")
