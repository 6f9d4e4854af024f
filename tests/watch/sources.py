"""A source's frames, read as the watcher reads them."""

import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch.delivery.outbox import Outbox
from edgenode.watch.sources.source import FrameSource


class Reading:
    """An open source, with every problem that it has reported."""

    def __init__(self, source, outbox, stopping):
        self.source, self.problems, self.reported = source, Problems("test"), []
        report = self.problems.report
        self.problems.report = lambda subject, sentence: (
            self.reported.append(sentence),
            report(subject, sentence),
        )
        self.frames = source.frames(outbox, self.problems, stopping)

    def until(self, condition):
        """The frames that come before `condition(frames)` holds. The deadline only ends a hang."""
        frames, deadline = [], time.monotonic() + 60
        while not condition(frames):
            assert time.monotonic() < deadline, (frames[-3:], self.reported[-3:])
            if frame := next(self.frames):
                frames.append(frame)
        return frames

    def take(self, count):
        return self.until(lambda frames: len(frames) == count)

    def expect(self, words):
        return self.until(lambda _: any(words in sentence for sentence in self.reported))

    def idle(self, times=2):
        """The frames that come before the source has said so many times that it has nothing new."""
        return [frame for _ in range(times) for frame in iter(self.frames.__next__, None)]


@contextmanager
def reading(source, home, every_s=0.05, **keys):
    stopping = threading.Event()
    opened = FrameSource(WatchSettings(str(source), ("red",), every_s=every_s, **keys), Path(home))
    with closing(Outbox(home / "outbox.sqlite", Problems("outbox"))) as outbox:
        try:
            yield (result := Reading(opened, outbox, stopping))
        finally:
            stopping.set()
        list(result.frames)


def read_once(source, home, **keys):
    with reading(source, home, once=True, **keys) as opened:
        return list(opened.frames)


def is_red(frame):
    return frame.picture.getpixel((9, 9))[0] > 200
