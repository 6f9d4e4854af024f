import os
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from PIL import Image

from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch.delivery.outbox import Outbox
from edgenode.watch.sources.frames import LiveCamera, SourceError
from edgenode.watch.sources.photos import folder_frames
from edgenode.watch.sources.snapshots import snapshot_pictures
from tests.support import flat
from tests.watch.support import GREEN, RED, jpeg, motion_jpeg, web_server, write_video


def test_each_photo_is_classified_once_whatever_the_clock_says(tmp_path, monkeypatch):
    inbox, real_stat = tmp_path / "inbox", os.stat
    inbox.mkdir()

    def stat(path, **keywords):
        facts = real_stat(path, **keywords)
        in_1970 = SimpleNamespace(st_mode=facts.st_mode, st_size=facts.st_size, st_ctime_ns=1, st_mtime_ns=1)
        return in_1970 if "1970" in os.path.basename(path) else facts

    def one_run(*names):
        for name in names:
            (inbox / name).write_bytes(jpeg(RED))
        looks = iter([False, False, True])
        stopping = SimpleNamespace(wait=lambda _: next(looks), is_set=lambda: False)
        with closing(Outbox(tmp_path / "a.sqlite", Problems("a"))) as outbox:
            return [frame.file for frame in folder_frames(inbox, 0, outbox, Problems("a"), stopping)]

    monkeypatch.setattr(os, "stat", stat)
    assert one_run("a.jpg", "b\udcff.jpg") == ["a.jpg", "b\udcff.jpg"]
    assert one_run("1970.jpg") == ["1970.jpg"]
    (inbox / "a.jpg").rename(tmp_path / "unmounted")
    assert one_run() == []
    (tmp_path / "unmounted").rename(inbox / "a.jpg")
    assert one_run("c.jpg") == ["c.jpg"]


def test_the_newest_frame_wins():
    stopping, taken, produced = threading.Event(), threading.Event(), threading.Event()

    def pictures():
        yield Image.new("RGB", (1, 1))
        taken.wait()
        yield from (Image.new("RGB", (width, 1)) for width in range(2, 50))
        produced.set()
        stopping.wait()

    frames = LiveCamera(pictures, WatchSettings(".", ("fire",)), Problems("a"), stopping).frames()
    assert next(frames).picture.width == 1
    taken.set()
    produced.wait()
    assert next(frames).picture.width == 49
    stopping.set()


@pytest.mark.parametrize(("fault", "words"), [("silence", "no answer in time"), ("no end", "past the limit")])
def test_a_motion_jpeg_frame_that_never_ends_is_given_up(fault, words, capfd):
    pytest.importorskip("av")
    over = threading.Event()

    def stream():
        # Many cameras give no length.
        yield b"--cut\r\nContent-Type: image/jpeg\r\n\r\n%b\r\n" % jpeg(RED) * 3
        while not over.wait(60 if fault == "silence" else 0):
            yield bytes(65_536)

    with web_server(lambda *_: (*motion_jpeg(())[:2], stream())) as url:
        watched = WatchSettings(url, ("fire",), stall_s=2 if fault == "silence" else 60)
        pictures = snapshot_pictures(watched.source_url(), watched, over)
        try:
            assert next(pictures).size == (64, 64)
            with pytest.raises(SourceError, match=words):
                list(pictures)
        finally:
            over.set()
    assert not capfd.readouterr().err


def test_joined_recordings_and_a_title_that_is_not_utf8_are_read(tmp_path):
    pytest.importorskip("av")
    from edgenode.watch.sources import video

    green, red = (write_video(tmp_path / "a.ts", [flat(each, 32)] * 30).read_bytes() for each in (GREEN, RED))
    (tmp_path / "a.ts").write_bytes(green + red)
    frames = list(video.file_frames(tmp_path / "a.ts", 1, threading.Event()))
    assert [frame.picture.getpixel((9, 9))[0] > 200 for frame in frames] == [False] * 3 + [True] * 3

    path = write_video(tmp_path / "a.avi", [flat(RED, 32)] * 3)
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert len(list(video.file_frames(path, 0.1, threading.Event()))) == 3
