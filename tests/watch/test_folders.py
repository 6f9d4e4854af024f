"""Folders of photos and clips, and a photo that is overwritten."""

import os
import sys
import threading
import time
from contextlib import contextmanager
from datetime import datetime, timezone

import pytest
from PIL import ExifTags, Image

from edgenode import limits
from edgenode.errors import UsageError
from edgenode.scene.sequences import FrameSequence
from edgenode.watch.sources.frames import SourceError
from tests.support import flat
from tests.watch.sources import is_red, read_once, reading
from tests.watch.support import GREEN, RED, jpeg, write_video

NOON_S = datetime(2024, 6, 1, 12, tzinfo=timezone.utc).timestamp()


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def photo(path, modified_s=NOON_S, stamp=None, **tags):
    exif = Image.Exif()
    if stamp:
        tags = {"DateTimeOriginal": stamp, "OffsetTimeOriginal": "+00:00", **tags}
        exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
    draft = path.with_name(f".{path.name}")
    Image.new("RGB", (16, 16), RED).save(draft, exif=exif.tobytes())
    os.utime(draft, (modified_s, modified_s))
    draft.rename(path)


def names(frames):
    return [frame.file for frame in frames]


def test_photos_go_by_their_exif_time_or_else_their_files(inbox, tmp_path):
    photo(inbox / "a.jpg", stamp="2024:06:01 14:00:30", OffsetTimeOriginal="+02:00", SubsecTimeOriginal="25")
    photo(inbox / "b.png", stamp="2024-06-01T12:00:20")
    photo(inbox / "10.jpg", NOON_S + 10)
    photo(inbox / "9.jpg", NOON_S + 10)
    for second, bogus in enumerate(
        ["0000:00:00 00:00:00", "1970:01:01 00:00:09", "2999:01:01 00:00:00", " "]
    ):
        photo(inbox / f"bogus-{second}.jpg", NOON_S + 40 + second, bogus)
    frames = read_once(inbox, tmp_path)
    assert names(frames)[:4] == ["9.jpg", "10.jpg", "b.png", "a.jpg"]
    assert [frame.time_s - NOON_S for frame in frames] == [10, 10, 20, 30.25, 40, 41, 42, 43]
    assert all(frame.taken_s == frame.time_s for frame in frames)


def test_an_interval_goes_by_names_and_an_unreadable_photo_keeps_its_place(inbox, tmp_path):
    order = ["1.jpg", "2.jpg", "3.jpg", "10.JPG", "cam-9.jpg", "Cam-11.jpg"]
    for age, name in enumerate(order):
        photo(inbox / name, NOON_S - age)
    (inbox / "3.jpg").write_bytes(jpeg(RED)[:-40])
    (inbox / "labels.csv").touch()
    assert [path.name for path in FrameSequence(inbox, "", "", {}).files()] == order
    with reading(inbox, tmp_path, once=True, interval_s=60) as source:
        frames = list(source.frames)
    assert names(frames) == order[:2] + order[3:] and source.reported[0].startswith("3.jpg is passed over.")
    assert [(frame.time_s, frame.taken_s) for frame in frames] == [(s, None) for s in (0, 60, 180, 240, 300)]


@pytest.mark.parametrize(
    ("minutes", "expected"),
    [
        ([30, 31, 5, 33], [0, 1, 2, 3]),
        ([30, 31, 0, 2], [0, 1, 2, 4]),
        ([30, 30, 30, 30], [0, 1, 2, 3]),
        ([0, 50, 2, 3], [0, 50, 51, 52]),
    ],
    ids=["late upload", "clock reset", "clock stuck", "one stamp ahead"],
)
def test_the_clock_neither_runs_backwards_nor_stops(inbox, tmp_path, minutes, expected):
    frames = []
    with reading(inbox, tmp_path) as source:
        for number, minute in enumerate(minutes):
            photo(inbox / f"{number}.jpg", NOON_S + 60 * number, f"2024:06:01 12:{minute:02}:00")
            frames += source.take(1)
    assert [(frame.time_s - frames[0].time_s) / 60 for frame in frames] == expected


def test_a_restart_reads_what_is_new_whatever_the_clock_says_and_once_reads_all(inbox, tmp_path):
    def run(*new):
        for name in new:
            photo(inbox / name, 1 if "1970" in name else NOON_S)
        with reading(inbox, tmp_path) as source:
            return names(source.take(len(new)) + source.idle(1))

    assert run("a.jpg", "b\udcff.jpg") == ["a.jpg", "b\udcff.jpg"]
    (inbox / "a.jpg").rename(tmp_path / "unmounted")
    assert run("1970.jpg") == ["1970.jpg"]
    (tmp_path / "unmounted").rename(inbox / "a.jpg")
    assert run("c.jpg") == ["c.jpg"]
    for _ in range(2):
        assert names(read_once(inbox, tmp_path)) == ["1970.jpg", "a.jpg", "b\udcff.jpg", "c.jpg"]


def test_a_long_backlog_is_read_whole_and_new_photos_do_not_wait_for_all_of_it(inbox, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FOLDER_BACKLOG_MAX_PHOTOS", 5)
    backlog = [f"{number}.jpg" for number in range(30)]
    for number, name in enumerate(backlog):
        photo(inbox / name, NOON_S + number)
    with reading(inbox, tmp_path) as source:
        frames = source.take(10)
        assert not source.reported
        photo(inbox / "new.jpg", NOON_S + 99)
        monkeypatch.setattr(limits, "FOLDER_SCAN_MAX_DELAY_S", 0)
        frames += source.take(21)
        source.until(lambda _: not source.problems.current())
    assert [name for name in names(frames) if name != "new.jpg"] == backlog
    assert names(frames).index("new.jpg") < 15 and "new ones are read before them" in source.reported[0]
    assert [frame.time_s for frame in frames] == sorted(frame.time_s for frame in frames)


def test_once_reads_one_photo_and_names_what_it_cannot_use(inbox, tmp_path):
    with pytest.raises(SourceError, match="holds no photo or clip:"):
        read_once(inbox, tmp_path)
    (inbox / "a.jpg").write_text("Not found")
    with pytest.raises(SourceError, match="no photo or clip that can be read"):
        read_once(inbox, tmp_path)
    photo(inbox / "b.jpg")
    assert names(read_once(inbox / "b.jpg", tmp_path)) == ["b.jpg"]
    with pytest.raises(UsageError, match="--once is for"):
        read_once("rtsp://127.0.0.1/a", tmp_path)
    with pytest.raises(UsageError, match="--interval is for"):
        read_once(inbox / "b.jpg", tmp_path, interval_s=1)


@contextmanager
def overwriting(path, write):
    over = threading.Event()

    def camera():
        while not over.wait(0.03):
            with path.open("wb", buffering=0) as file:
                write(file)

    path.touch()
    thread = threading.Thread(target=camera)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@pytest.mark.parametrize("watched", ["latest.jpg", "."])
def test_a_photo_that_is_overwritten_without_rest_is_read_and_only_when_whole(inbox, tmp_path, watched):
    whole = jpeg(RED)

    def write(file):
        file.truncate(len(whole))
        file.write(whole[:-20])
        time.sleep(0.02)
        file.write(whole[-20:])

    with overwriting(inbox / "latest.jpg", write), reading(inbox / watched, tmp_path, 0.2) as source:
        frames = source.take(4)
    assert all(frame.picture.getpixel((63, 63))[0] > 240 for frame in frames)
    assert set(names(frames)) == {"latest.jpg"} and frames[0].time_s < frames[-1].time_s


def test_a_photo_that_is_never_whole_or_is_gone_is_reported(inbox, tmp_path):
    (path := inbox / "latest.jpg").touch()
    with reading(path, tmp_path, 0.2, stall_s=0.1) as source:
        with overwriting(path, lambda file: file.write(jpeg(RED)[:-20])):
            assert not source.expect("is never whole")
        path.unlink()
        source.expect("latest.jpg is gone")


def test_clips_are_read_when_complete_and_by_their_own_clocks(inbox, tmp_path, monkeypatch):
    pytest.importorskip("av")
    monkeypatch.setattr(limits, "FOLDER_CLIP_REST_S", 600)
    clip = write_video(tmp_path / "a.ts", [flat(GREEN, 32)] * 10 + [flat(RED, 32)] * 10).read_bytes()
    (inbox / "a.ts").write_bytes(clip[: len(clip) // 2])
    with reading(inbox, tmp_path, 0.5) as source:
        assert not source.idle()
        (inbox / "a.ts").write_bytes(clip)
        (inbox / "b.264").write_bytes(write_video(tmp_path / "b.h264", [flat(RED, 32)] * 5).read_bytes())
        monkeypatch.setattr(limits, "FOLDER_CLIP_REST_S", 0)
        frames = source.take(5)
    assert names(frames) == ["a.ts"] * 4 + ["b.264"]
    assert [is_red(frame) for frame in frames] == [False, False, True, True, True]
    assert [round(frame.time_s - frames[0].time_s, 2) for frame in frames[:4]] == [0, 0.5, 1, 1.5]
    assert frames[4].time_s >= frames[3].time_s


@pytest.mark.parametrize(
    ("name", "words"), [("a.dav", ""), ("a.dng", "not a JPEG"), ("a.mp4", "'camera' extra")]
)
def test_camera_output_that_cannot_be_read_is_reported(inbox, tmp_path, monkeypatch, name, words):
    monkeypatch.setattr(limits, "FOLDER_CLIP_REST_S", 0)
    if "extra" in words:
        monkeypatch.setitem(sys.modules, "av", None)
        for module in ("video", "decoding"):
            monkeypatch.delitem(sys.modules, f"edgenode.watch.sources.{module}", raising=False)
    (inbox / name).write_bytes(b"encrypted" * 99)
    (inbox / "upload.log").write_text("done")
    with reading(inbox, tmp_path) as source:
        source.expect(f"{name} is passed over")
    assert len(source.reported) == 1 and words in source.reported[0]
