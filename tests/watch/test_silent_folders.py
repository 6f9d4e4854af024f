"""A camera that uploads to a folder and stops. The times are made up."""

import random
import time
from itertools import accumulate, pairwise

import pytest

from edgenode import limits
from edgenode.problems import Problems
from edgenode.watch.delivery.outbox import PAUSES, Outbox
from edgenode.watch.sources.listing import FileVersion
from edgenode.watch.sources.pace import PhotoPace
from edgenode.watch.sources.silence import SilenceMonitor
from tests.watch.sources import reading
from tests.watch.support import RED, jpeg

HOUR, DAY = 3600, 86_400


def complaints(times, interval_s=None):
    """The times of the photos after which the camera is reported, and what has been learnt by the end."""
    pace, late = PhotoPace(interval_s), []
    for time_s, next_s in pairwise(times):
        pace.add_photo(time_s)
        if pace.is_overdue(next_s, 0):
            late.append(time_s)
    return late, pace


@pytest.mark.parametrize(("every_s", "limit_s"), [(1, 60), (300, 900), (HOUR, 3 * HOUR)])
def test_a_steady_camera_is_missed_after_a_few_of_its_pauses(every_s, limit_s):
    late, pace = complaints(range(0, 9 * every_s, every_s))
    assert not late and not pace.is_overdue(pace.last_photo_s + limit_s - 1, 0)
    assert pace.is_overdue(pace.last_photo_s + limit_s, 0)


def test_an_interval_counts_from_the_start_and_without_one_a_day_does():
    assert PhotoPace(100).is_overdue(300, 0) and not PhotoPace(100).is_overdue(299, 0)
    assert PhotoPace(None).is_overdue(DAY, 0) and not PhotoPace(None).is_overdue(DAY - 1, 0)


def test_two_outages_teach_nothing_and_more_are_forgotten():
    steady = [600] * 20
    late, pace = complaints(accumulate([*steady, DAY, *steady, 5 * HOUR, *steady]))
    assert len(late) == 2 and pace.limit_s == 1800
    assert complaints(accumulate([*steady, HOUR] * 5 + steady * 60))[1].limit_s == 1800


@pytest.mark.parametrize("interval_s", [None, 600])
def test_a_camera_that_rests_at_night_and_at_weekends_is_reported_only_at_first(interval_s):
    times = [each for each in range(0, 70 * DAY, 600) if each % DAY < 8 * HOUR and each // DAY % 7 < 5]
    late, _ = complaints(times, interval_s)
    assert len(late) <= 6 and late[-1] < 21 * DAY


@pytest.mark.parametrize("mean_s", [300, 2 * HOUR, 3 * DAY])
def test_a_motion_camera_gives_no_storm(mean_s):
    chance = random.Random(1)
    pauses = [each for _ in range(500) for each in (2, 2, 2, chance.expovariate(1 / mean_s))]
    assert len(complaints(accumulate(pauses))[0]) <= 8


def test_a_camera_has_time_to_upload_after_the_device_was_off():
    _, pace = complaints(range(0, 3000, 300))
    assert not pace.is_overdue(DAY + 899, DAY) and pace.is_overdue(DAY + 900, DAY)


def test_the_pace_outlasts_a_restart_without_a_write_for_each_photo(tmp_path, monkeypatch):
    now, problems, notes, found = [1e9], Problems("a"), [], {}
    outbox = Outbox(tmp_path / "a.sqlite", problems)
    for clock in ("time", "monotonic"):
        monkeypatch.setattr(time, clock, lambda: now[0])
    monitor = SilenceMonitor(found, None, outbox, problems)
    for number in range(200):
        now[0] += 100 - number % 7
        before, found = found, {"latest.jpg": FileVersion(int(now[0] * 1e9), number, 1)}
        monitor.scanned(before, found)
        notes.append(str(outbox.note(PAUSES, None)))
    assert len(set(notes)) <= 5
    outbox.close()

    monitor = SilenceMonitor(found, None, outbox := Outbox(tmp_path / "a.sqlite", problems), problems)
    for step_s, subjects in ((250, []), (60, ["camera"])):
        now[0] += step_s
        monitor.scanned(found, found)
        assert list(problems.by_subject()) == subjects
    SilenceMonitor(found, None, outbox, problems)
    assert problems.current()
    SilenceMonitor({"new.jpg": FileVersion(int(now[0] * 1e9), 0, 1)}, None, outbox, problems)
    assert not problems.current()
    outbox.close()


def test_a_silent_folder_is_a_problem_with_the_camera_until_the_next_photo(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SILENCE_MIN_S", 0.1)
    (inbox := tmp_path / "inbox").mkdir()
    with reading(inbox, tmp_path, interval_s=0.01) as source:
        source.expect("No new photo has come")
        assert list(source.problems.by_subject()) == ["camera"]
        monkeypatch.setattr(limits, "SILENCE_MIN_S", HOUR)
        (inbox / "1.jpg").write_bytes(jpeg(RED))
        source.take(1)
        assert not source.problems.current()
