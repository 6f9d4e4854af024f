import sqlite3
import subprocess
import sys

import pytest

from edgenode import limits
from edgenode.errors import EdgenodeError
from edgenode.problems import Problems
from edgenode.watch.delivery.outbox import Outbox, read_alert, read_outbox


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
    assert (drain(outbox, "webhook"), drain(outbox, "broker"), outbox.note("note", 0)) == ([2, 3, 4], [], 1)
    assert len(read_outbox(tmp_path / "a.sqlite", 9).alerts) == 3


def test_a_full_outbox_drops_old_pictures_before_any_alert(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "OUTBOX_MAX_BYTES", 2500)
    outbox = Outbox(tmp_path / "a.sqlite", Problems("a"))
    for number in range(4):
        outbox.add({"id": number, "earlier_frames": ["x" * 1000]}, ["webhook"], {})
    outbox.close()
    stored = [read_alert(tmp_path / "a.sqlite", number + 1) for number in range(4)]
    assert ["earlier_frames" in alert for alert in stored] == [False, False, True, True]


def test_a_full_disk_holds_back_no_alert_and_is_caught_up_with(tmp_path):
    path, problems = tmp_path / "a.sqlite", Problems("a")
    outbox = Outbox(path, problems)
    outbox._database.execute("PRAGMA max_page_count = 1")
    outbox.add({"id": 1, "frame": "x" * 50_000}, ["webhook", "broker"], {"events": "fire"})
    outbox.set_note("status", "small enough to fit")
    assert "disk is full" in problems.current()[0]
    assert drain(outbox, "webhook") == [1]
    # A restart that knew of the event, and not of its start, would never send one.
    assert "events" not in read_outbox(path, 9).notes

    outbox._database.execute("PRAGMA max_page_count = 1000")
    outbox.close()
    assert not problems.current()
    outbox = Outbox(path, problems)
    assert (drain(outbox, "webhook"), drain(outbox, "broker"), outbox.note("events", 0)) == (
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
    assert outbox.note("last", 0) >= 5
    assert drain(outbox, "webhook") == list(range(1, outbox.note("last", 0) + 1))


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
