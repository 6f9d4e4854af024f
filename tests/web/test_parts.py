"""The page's history, faults and sentences, without a browser."""

import json

import pytest

from edgenode import limits
from edgenode.client.status import ClusterStatus, NodeStatus
from edgenode.errors import UsageError
from edgenode.fleet.cameras import CameraStatus
from edgenode.web.dashboard.events import EventIndex
from edgenode.web.dashboard.faults import list_faults
from edgenode.web.dashboard.training import TrainingProgress
from edgenode.web.wording import as_sentence, plain


def starts(count):
    facts = {
        "type": "start",
        "time": "2026-06-01T00:00:00+00:00",
        "member": "n",
        "watch": "c",
        "label": "smoke",
    }
    return [facts | {"event": f"e{number}", "certificate": "x" * 1000} for number in range(count)]


def test_a_page_of_ten_thousand_events_is_small_and_stays_put_as_more_come():
    before, after = EventIndex(starts(10_000), {}), EventIndex(starts(10_005), {})
    second = {"first": before.page({})["older"]}
    assert len(json.dumps(before.page(second))) < 4 * limits.KIB
    assert before.page(second)["rows"] == after.page(second)["rows"]
    assert after.page({"first": after.page(second)["newer"]})["start"] == 5
    assert before.page(second)["newer"] == "" and before.page({})["newer"] is None
    assert before.page({"first": "e3"})["older"] is None
    assert before.page(second | {"text": "E9999"})["rows"][0]["event"] == "e9999"
    for wrong in ({"since": "yesterday"}, {"mark": "perhaps"}):
        with pytest.raises(UsageError):
            before.page(wrong)


def test_an_event_is_open_unless_its_camera_is_known_to_be_gone():
    counts = [len(EventIndex(starts(50), cameras).open) for cameras in (None, {("n", "c"): False}, {})]
    assert counts == [50, 50, 0]


def test_a_fault_is_told_once_whoever_reports_it():
    nodes = [NodeStatus("n", None, True, problems=["a: Blind.", "No quorum."]), NodeStatus("m", None, True)]
    nodes[1].problems.append("No quorum.")
    cameras = [
        CameraStatus(name, "n", not problems, problems, 1.0, "", [], "admin", True, [])
        for name, problems in (("a", ["Blind."]), ("b", ["Blind."]), ("c", []))
    ]
    unrecovered = [{"node": "n", "camera": name, "reason": "Stalled."} for name in "ac"]
    assert list_faults(ClusterStatus("c", 0, nodes, 1, None, 0, 0, 2), cameras, unrecovered) == [
        {"text": "Blind.", "about": ["a", "b"]},
        {"text": "No quorum.", "about": ["n", "m"]},
        {"text": "Not yet recovered: Stalled.", "about": ["c"]},
    ]


def test_a_long_job_is_charted_with_few_points_and_its_last(tmp_path):
    rounds = [{"round": 1 + at, "accuracy": 0.5, "seconds": 1, "bytes": 1} for at in range(limits.ROUNDS_MAX)]
    (tmp_path / "training").mkdir()
    (tmp_path / "training/progress.json").write_text(
        json.dumps({"format": 1, "state": "done", "rounds": rounds})
    )
    summary = TrainingProgress(tmp_path).current()
    assert len(summary["accuracies"]) == limits.DASHBOARD_CHART_MAX_POINTS
    assert (summary["state"], summary["accuracies"][-1][0]) == ("done", limits.ROUNDS_MAX)


def test_errors_are_sentences():
    raw = "a cannot be reached (failed to connect; last error: UNKNOWN: connect: Connection refused (111))."
    assert plain(raw) == plain(raw[:50]) == "a cannot be reached."
    assert (
        plain(f"{raw} Try again (later). {raw}")
        == "a cannot be reached. Try again (later). a cannot be reached."
    )
    assert (
        as_sentence(PermissionError(13, "Permission denied", "f")) == "f cannot be used: Permission denied."
    )
    assert "internals" not in as_sentence(KeyError("internals"))
