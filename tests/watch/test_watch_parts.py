import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edgenode import limits
from edgenode.errors import EdgenodeError, ImageError, SettingsError
from edgenode.images.preprocess import Geometry
from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch.delivery.outbox import Outbox, read_outbox
from edgenode.watch.regions import regions
from edgenode.watch.slug import slug
from edgenode.watch.sources.frames import LiveCamera, SourceError
from edgenode.watch.sources.photos import folder_frames
from edgenode.watch.sources.snapshots import snapshot_pictures
from edgenode.watch.trigger import Transition, Trigger
from tests.support import flat
from tests.watch.rig import GREEN, RED, jpeg, motion_jpeg, web_server, write_video


@pytest.mark.parametrize(
    ("frames", "calls", "overruled"),
    [
        ("..#....#....#..", "               ", 0),
        ("#.#.#.....", "    S    E", 0),
        # Between the two thresholds nothing starts, and nothing ends.
        ("+++++###++++++....+.....", "       S               E", 0),
        # The cooldown is 6 frames. What lasts through it starts when it is over.
        ("###.....########", "  S    E     S  ", 0),
        # A refusal starts no cooldown.
        ("#####.....", "  SSS    E", 2),
    ],
)
def test_events(frames, calls, overruled):
    trigger, made = Trigger(WatchSettings(".", ("fire",), cooldown_s=6)), ""
    for second, frame in enumerate(frames):
        call = trigger.see({"#": 0.9, "+": 0.4, ".": 0.1}[frame], second)
        made += {Transition.NOTHING: " ", Transition.SUSPECT: "S", Transition.END: "E"}[call]
        if call is Transition.SUSPECT and made.count("S") > overruled:
            trigger.start()
    assert made == calls


@settings(max_examples=40)
@given(
    size=st.sampled_from([(192, 108), (108, 192), (100, 100), (400, 61)]),
    geometry=st.sampled_from(
        [Geometry(64, 64, "crop", 0.875), Geometry(64, 40, "crop", 0.7), Geometry(64, 64)]
    ),
    rows=st.integers(1, 2),
    place=st.tuples(*[st.sampled_from([0, 0.13, 0.5, 0.71, 1])] * 2),
)
def test_a_speck_anywhere_reaches_the_model(size, geometry, rows, place):
    frame = Image.new("RGB", size)
    left, top = (int(share * (side - 3)) for share, side in zip(place, size, strict=True))
    frame.paste("white", (left, top, left + 3, top + 3))
    assert any(geometry.fit(view.picture).max() > 20 for view in regions(frame, [geometry], rows))


def test_a_frame_is_cut_only_for_a_reason():
    frame = Image.fromarray(np.zeros((108, 192, 3), np.uint8))
    assert [view.picture for view in regions(frame, [Geometry(8, 8)])] == [frame]
    assert len(regions(frame, [Geometry(8, 8), Geometry(8, 8, "crop", 0.875)])) == 2
    with pytest.raises(ImageError, match="tiles"):
        regions(Image.new("RGB", (5000, 2)), [Geometry(8, 8, "crop")])


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://a:hunter/2@camera/x",
        "rtsp://a:12/hunter@camera",
        "rtsp://a:hunter2",
        "ftp://a:hunter2@h",
        "http://h/hunter 2",
    ],
)
def test_a_bad_url_is_not_quoted(url):
    with pytest.raises(SettingsError, match=r"^source ") as refusal:
        WatchSettings(url, ("fire",))
    assert "hunter" not in str(refusal.value)


def test_slugs_are_plain_and_distinct():
    slugs = [slug(name) for name in ("a-b", "a/b", "a+b", "#", "../..", "火", "x" * 99, "x" * 98)]
    assert slugs[0] == "a-b" and len(set(slugs)) == len(slugs)
    assert all(each.isascii() and each.replace("-", "").isalnum() for each in slugs)


def drain(outbox, destination):
    ids = []
    while waiting := outbox.oldest(destination, 0):
        outbox.settle(waiting[0], destination, "delivered")
        ids.append(waiting[1]["id"])
    return ids


@pytest.mark.parametrize(("limit", "value"), [("OUTBOX_MAX_ALERTS", 3), ("OUTBOX_MAX_BYTES", 30)])
def test_a_full_outbox_drops_the_finished_and_then_the_oldest(tmp_path, monkeypatch, caplog, limit, value):
    monkeypatch.setattr(limits, limit, value)
    outbox = Outbox(tmp_path / "a.sqlite", Problems("a"))
    for number in range(4):
        outbox.add({"id": number}, [] if number == 1 else ["webhook", "broker"], {})
    assert not caplog.text
    outbox.add({"id": 4}, ["webhook"], {"note": 1})
    assert "dropped undelivered" in caplog.text
    assert drain(outbox, "broker") == [2, 3]
    outbox.close()

    outbox = Outbox(tmp_path / "a.sqlite", Problems("a"))
    assert (drain(outbox, "webhook"), drain(outbox, "broker"), outbox.recall("note", 0)) == ([2, 3, 4], [], 1)
    assert len(read_outbox(tmp_path / "a.sqlite", 9).alerts) == 3


def test_a_full_disk_holds_back_no_alert_and_is_caught_up_with(tmp_path):
    path, problems = tmp_path / "a.sqlite", Problems("a")
    outbox = Outbox(path, problems)
    outbox._database.execute("PRAGMA max_page_count = 1")
    outbox.add({"id": 1, "frame": "x" * 50_000}, ["webhook", "broker"], {"events": "fire"})
    outbox.remember("status", "small enough to fit")
    assert "disk is full" in problems.current()[0]
    assert drain(outbox, "webhook") == [1]
    # A restart that knew of the event, and not of its start, would never send one.
    assert "events" not in read_outbox(path, 9).notes

    outbox._database.execute("PRAGMA max_page_count = 1000")
    outbox.close()
    assert not problems.current()
    outbox = Outbox(path, problems)
    assert (drain(outbox, "webhook"), drain(outbox, "broker"), outbox.recall("events", 0)) == (
        [],
        [1],
        "fire",
    )


def test_a_full_disk_keeps_the_newest_alerts_in_memory_up_to_the_limit(tmp_path):
    outbox = Outbox(tmp_path / "a.sqlite", Problems("a"))
    outbox._database.execute("PRAGMA max_page_count = 1")
    for number in range(40):
        outbox.add({"id": number, "frame": "x" * 50_000}, ["webhook"], {})
    assert drain(outbox, "webhook") == list(range(8, 40))


def test_a_kill_in_the_middle_of_writing_leaves_whole_alerts_in_order(tmp_path):
    path = tmp_path / "a.sqlite"
    writer = """
import pathlib, sys
from edgenode.watch.delivery.outbox import Outbox, Problems
outbox = Outbox(pathlib.Path(sys.argv[1]), Problems("a"))
for number in range(1, 999):
    outbox.add({"id": number, "frame": "x" * 99_000}, ["webhook"], {"last": number})
    print(flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", writer, path], stdout=subprocess.PIPE) as process:
        assert process.stdout.read(5) == b"\n" * 5
        process.kill()
    outbox = Outbox(path, Problems("a"))
    assert outbox.recall("last", 0) >= 5
    assert drain(outbox, "webhook") == list(range(1, outbox.recall("last", 0) + 1))


def test_each_photo_is_examined_once_whatever_the_clock_says(tmp_path, monkeypatch):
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


def test_a_damaged_outbox_is_set_aside_and_a_newer_one_is_left_alone(tmp_path):
    path = tmp_path / "a.sqlite"
    path.write_bytes(b"junk" * 999)
    Outbox(path, Problems("a")).close()
    assert path.with_suffix(".damaged").read_bytes() == b"junk" * 999
    sqlite3.connect(path).execute("PRAGMA user_version = 2")
    with pytest.raises(EdgenodeError, match="upgrade edgenode"):
        Outbox(path, Problems("a"))
    with pytest.raises(EdgenodeError, match="has format 2, and this release reads up to 1"):
        read_outbox(path, 1)
