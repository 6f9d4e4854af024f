import threading
import time

import pytest
from PIL import Image

from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch.sources.frames import SourceError
from edgenode.watch.sources.live import LiveCamera
from edgenode.watch.sources.snapshots import snapshot_pictures
from tests.support import flat
from tests.watch.sources import is_red, read_once, reading
from tests.watch.support import GREEN, RED, jpeg, motion_jpeg, web_server, write_video


def test_the_newest_frame_wins():
    stopping, taken, produced = threading.Event(), threading.Event(), threading.Event()

    def pictures():
        yield Image.new("RGB", (1, 1))
        taken.wait()
        yield from (Image.new("RGB", (width, 1)) for width in range(2, 50))
        produced.set()
        stopping.wait()

    frames = filter(
        None, LiveCamera(pictures, WatchSettings(".", ("fire",)), Problems("a"), stopping).frames()
    )
    assert next(frames).picture.width == 1
    taken.set()
    produced.wait()
    assert next(frames).picture.width == 49
    stopping.set()


@pytest.mark.parametrize(("fault", "words"), [("silence", "no answer in time"), ("no end", "past the limit")])
def test_a_motion_jpeg_frame_that_never_ends_is_given_up(fault, words, capfd):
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
    green, red = (write_video(tmp_path / "a.ts", [flat(each, 32)] * 30).read_bytes() for each in (GREEN, RED))
    (tmp_path / "a.ts").write_bytes(green + red)
    frames = read_once(tmp_path / "a.ts", tmp_path, every_s=1)
    assert [is_red(frame) for frame in frames] == [False] * 3 + [True] * 3

    path = write_video(tmp_path / "a.avi", [flat(RED, 32)] * 3)
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert len(read_once(path, tmp_path, every_s=0.1)) == 3


def test_a_camera_says_when_it_has_nothing_new_and_reconnects_when_told(tmp_path):
    requests, sending = [], threading.Event()

    def photos():
        while sending.wait(60):
            time.sleep(0.02)
            yield jpeg(RED)

    def camera(request, _):
        requests.append(request)
        return motion_jpeg(photos())

    with web_server(camera) as url, reading(url, tmp_path, stall_s=60) as source:
        assert next(source.frames) is None
        sending.set()
        source.take(2)
        source.source.reconnect()
        source.until(lambda _: len(requests) == 2)
        assert source.take(2) and len(requests) == 2 and not source.reported
