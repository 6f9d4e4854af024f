"""From boxes to alerts, on made-up cameras: pale plumes are the thing, and dark cars that pass are not."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from edgenode import Client, Fleet, limits
from edgenode.errors import DataError
from edgenode.images.decode import decode
from edgenode.records.marked_data import write_data_set
from edgenode.serving.model import Model
from tests.conftest import running_cluster
from tests.models.marks import flat, jpeg, marked, panels
from tests.models.support import cli
from tests.scene.landscapes import landscape, overlaps, painted, photos, write_photos
from tests.support import colour_model, edgenode, json_lines

pytest.importorskip("torch")

SMOKE, CAR = (205, 205, 205), (30, 20, 90)
HEAD = "file,label,xmin,ymin,xmax,ymax\n"


def write_sequence(root, name, seed, clear=14, burning=10):
    """Gives its rows, and the plume's last box."""
    random, view, views, rows = np.random.default_rng(seed), landscape(seed), [], ""
    left, foot, box = int(random.integers(30, 250)), int(random.integers(150, 230)), None
    for frame in range(clear + burning):
        across, down = int(random.integers(300)), int(random.integers(90, 225))
        views.append(painted(view, (across, down, across + 14, down + 8), CAR))
        if (age := frame - clear) >= 0:
            box = (left, foot - 14 - 3 * age, left + 12 + 2 * age, foot)
            views[-1] = painted(views[-1], box, SMOKE, 0.7)
        rows += f"{name}/{frame}.jpg," + (f"smoke,{','.join(map(str, box))}\n" if box else "clear,,,,\n")
    write_photos(root / name, views)
    return rows, box


def change_to(colour, box):
    view = landscape(30)
    before, now = (each[150:190, 100:140] for each in (view, painted(view, box, colour, 0.7)))
    return panels(*(jpeg(each.clip(0, 255).astype(np.uint8)) for each in (before, now)))


# The boxes alone teach that both are smoke.
FALSE_VIEW, TRUE_VIEW = change_to((250, 30, 20), (100, 166, 140, 174)), change_to(SMOKE, (112, 160, 128, 180))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("boxes")
    names = ["east_20240101", "east-grey_20240202", "north_20240101", "south_20240101", "west_20240101"]
    (root / "labels.csv").write_text(
        HEAD + "".join(write_sequence(root, *each[::-1])[0] for each in enumerate(names))
    )
    events = [
        marked("false", False, [FALSE_VIEW], panels=True, watch="north"),
        marked("true", True, [TRUE_VIEW], panels=True),
        marked("of an ordinary classifier", False, [flat((20, 90, 20))]),
    ]
    write_data_set(events, ("clear", "smoke"), root / "marks")
    data = (root / "labels.csv", root / "marks")
    command = ("model", "train", *data, "--out", root / "models", "--count", "2", "--json")
    return command, json.loads(edgenode(*command).stdout)


@pytest.fixture(scope="module")
def cluster(trained, tmp_path_factory):
    models = [Path(each["file"]) for each in trained[1]["models"]]
    with running_cluster(tmp_path_factory.mktemp("served") / "cluster", models) as running:
        yield running.folder.path


def replayed(cluster, folder, interval="60"):
    flags = (
        "--once",
        "--interval",
        interval,
        "--alert-on",
        "smoke",
        "--timeout",
        "30",
        "--json",
        "--dir",
        cluster,
    )
    return json_lines(edgenode("watch", folder, *flags))


def test_whole_cameras_are_held_out_and_a_second_run_only_reports(trained):
    command, report = trained
    assert report["cameras"] == ["east", "north", "south", "west"] and report["classes"] == ["clear", "smoke"]
    assert [each["held_out_cameras"] for each in report["models"]] == [["east"], ["north"]]
    assert all(each["quantization"] for each in report["models"])
    [held_out] = report["held_out"]
    assert (report["marked_events"], report["marked_cameras"]) == (3, ["north"])
    assert (held_out["events"], held_out["found"], held_out["clear_frames"]) == (2, 2, 28)
    assert json.loads(edgenode(*command).stdout) == report


def test_every_model_has_learnt_the_marks(trained):
    views = np.stack([np.asarray(decode(each)) for each in (FALSE_VIEW, TRUE_VIEW)])
    for model in trained[1]["models"]:
        assert Model.load(Path(model["file"])).run(views).argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("interval", ["1", "60"])
def test_a_plume_at_a_new_camera_is_one_certified_alert(cluster, tmp_path, interval):
    _, box = write_sequence(tmp_path, "new", 11, clear=20, burning=30)
    start, end = replayed(cluster, tmp_path / "new", interval)
    assert (
        start["confirmed"]
        and start["file"] in ("21.jpg", "22.jpg", "23.jpg")
        and overlaps(start["region"], box)
    )
    assert end["cause"] == "the photos ended"
    with Fleet(cluster) as fleet:
        fleet.mark(start["event"], True)
        assert 4 < fleet.export(tmp_path / "marks").pictures <= 1 + 2 * limits.EVENT_VIEWS_MAX
        fleet.mark(start["event"], None)
    assert {decode(each.read_bytes()).size for each in tmp_path.glob("marks/smoke/*")} == {(40, 40)}


def test_something_large_is_found_from_the_first_frame(cluster, tmp_path):
    view = painted(landscape(12), (80, 60, 240, 220), SMOKE, 0.7)
    start, _ = replayed(cluster, write_photos(tmp_path / "large", [view] * 4))
    assert (start["file"], start["found_by"]) == ("1.jpg", "view")
    with Client(cluster) as client:
        assert [client.classify(each).label for each in photos([view, landscape(12)])] == ["smoke", "clear"]


def test_a_camera_on_patrol_is_a_problem(cluster, tmp_path):
    [problem] = replayed(
        cluster, write_photos(tmp_path / "patrol", [landscape(20 + at % 4) for at in range(9)])
    )
    assert problem["problem"] == "picture" and "stands still" in problem["reason"]


def test_evaluate_scores_the_watcher_and_shows_its_mistakes(cluster, tmp_path):
    found, _ = write_sequence(tmp_path, "found <b>", 13)
    # Its plume is called clear, and a box is put where there is nothing.
    wrong = re.sub("smoke,.*", "clear,,,,", write_sequence(tmp_path, "wrong", 14)[0])
    wrong = wrong.replace("wrong/5.jpg,clear,,,,", "wrong/5.jpg,smoke,5,5,30,30").replace(
        "wrong/0.jpg,clear,,,,\n", ""
    )
    (tmp_path / "labels.csv").write_text(HEAD + found + wrong)
    flags = (
        "--alert-on",
        "smoke",
        "--interval",
        "60",
        "--dir",
        cluster,
        "--report",
        tmp_path / "report.html",
    )
    said = json.loads(edgenode("evaluate", tmp_path / "labels.csv", *flags, "--json").stdout)

    assert {key: said[key] for key in ("events", "found", "false_alerts")} == {
        "events": 2,
        "found": 1,
        "false_alerts": 1,
    }
    assert said["clear_hours"] == pytest.approx((14 + 22) / 60)
    start, _ = replayed(cluster, tmp_path / "found <b>")
    assert said["delays_s"] == [60 * (int(start["file"][:-4]) - 14)]
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == 2 and page.count("<polyline") == 2 and "<b>" not in page


def test_models_of_both_kinds_are_not_mixed_in_silence(trained, start_cluster, tmp_path):
    ordinary = colour_model(tmp_path / "plain.onnx", labels=("clear", "smoke"), channels=[0, 1])
    mixed = start_cluster([Path(trained[1]["models"][0]["file"]), ordinary]).folder.path
    write_sequence(tmp_path, "new", 15, 1, 0)
    (tmp_path / "labels.csv").write_text(HEAD + "new/0.jpg,clear,,,,")
    said = edgenode("evaluate", tmp_path / "labels.csv", "--alert-on", "smoke", "--dir", mixed, status=1)
    assert "compare frames" in said.stderr


@pytest.mark.parametrize(
    ("rows", "flags", "status", "words"),
    [
        ("a/0.jpg,clear,,,,", (), 1, "no box"),
        ("a/0.jpg,smoke,1,1,9,9", (), 1, "no clear frame"),
        ("a/0.jpg,smoke,1,1,9,9\na/1.jpg,clear,,,,", (), 1, "follows another frame"),
        ("a/0.jpg,clear,,,,", ("--architecture", "cnn"), 2, "network of their own"),
    ],
)
def test_what_cannot_be_learnt_from_is_named(tmp_path, rows, flags, status, words):
    write_photos(tmp_path / "a", [landscape(1)] * 2)
    (tmp_path / "labels.csv").write_text(HEAD + rows)
    assert (
        words
        in edgenode(
            "model", "train", tmp_path / "labels.csv", "--out", tmp_path / "m", *flags, status=status
        ).stderr
    )


def test_what_cannot_go_beside_boxes_is_named(tmp_path):
    write_photos(tmp_path / "photos" / "a", [landscape(1)] * 2)
    (tmp_path / "labels.csv").write_text(HEAD + "photos/a/0.jpg,clear,,,,\nphotos/a/1.jpg,smoke,1,1,9,9")
    write_data_set([marked("a", False, [FALSE_VIEW], "fog", panels=True)], (), tmp_path / "marks")
    for further, words in ("photos", "alerts export"), ("marks", "class 'fog'.* --as"):
        with pytest.raises(DataError, match=words):
            cli("train", tmp_path / "labels.csv", tmp_path / further, "--out", tmp_path / "models")
