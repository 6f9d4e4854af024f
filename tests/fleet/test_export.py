"""Marked events, written as a data set."""

import json

import numpy as np
import pytest

from edgenode.errors import DataError
from edgenode.images.dataset import open_dataset
from edgenode.images.preprocess import Geometry
from edgenode.records.marked_data import write_data_set
from tests.models.marks import flat, marked, panels

CLASSES = ("clear", "smoke")
RED, GREEN, BLUE = (200, 0, 0), (0, 200, 0), (0, 0, 200)


def labels_in(folder):
    dataset = open_dataset(folder, is_share=True)
    return sorted(dataset.classes[each] for each in dataset.labels)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_event_goes_under_the_class_that_it_really_was(tmp_path):
    top = [{"label": each, "probability": 0.3} for each in ("smoke", "fog", "clear")]
    events = [
        marked("true", True, [flat(RED), flat(GREEN), flat(RED)]),
        marked("named", False, [flat(RED)], label="clear", top=top),
        marked("likeliest", False, [flat(RED)], top=top),
        marked("unknown", False, [flat(RED)], top=top[:1]),
        marked("older", True, [flat(RED)], found_by="change"),
        marked("gone", True, []),
        marked("damaged", True, [b"no picture"]),
    ]
    summary = write_data_set(events, ("clear", "fog", "smoke"), tmp_path / "my marks")
    assert (summary.classes, summary.pictures) == ({"clear": 1, "fog": 1, "smoke": 1}, 4)
    assert (
        summary.skipped.keys() == {"unknown", "older", "gone", "damaged"}
        and "--as" in summary.skipped["unknown"]
    )
    assert labels_in(tmp_path / "my marks") == ["clear", "fog", "smoke", "smoke"]
    assert f"model train PHOTOS '{tmp_path}/my marks'" in summary.next_step


def test_the_class_folders_hold_the_present_and_never_four_panels(tmp_path):
    summary = write_data_set(
        [marked("a", False, [panels(flat(RED), flat(BLUE))], panels=True)], CLASSES, tmp_path
    )
    [picture], _ = open_dataset(tmp_path, is_share=True).load(Geometry(40, 40))
    assert np.abs(picture.astype(int) - BLUE).max() < 3
    assert summary.classes == {"clear": 1} and "LABELS.csv" in summary.next_step


@pytest.mark.parametrize(
    "label", ["../up", "/a/b", "..", ".marks", "50%2F", "__MACOSX", "train", "a\nb", "fumée"]
)
def test_labels_and_names_stay_text(tmp_path, label):
    event = marked("../../event", False, [flat(RED)], label=label, watch="/camera")
    write_data_set([event], CLASSES, tmp_path / "in" / "marks")
    assert labels_in(tmp_path / "in" / "marks") == [label]
    assert {path.parent.parent for path in files_in(tmp_path)} == {tmp_path / "in" / "marks"}


def test_a_second_export_follows_the_marks(tmp_path):
    first, second = [panels(flat(RED), flat(BLUE))], [panels(flat(RED), flat(GREEN))]
    write_data_set(
        [marked("a", True, first, panels=True), marked("b", True, second, panels=True)], CLASSES, tmp_path
    )
    (tmp_path / ".DS_Store").write_text("a file manager's")
    # Its device is away, so only the earlier export has its picture.
    write_data_set([marked("a", False, [], panels=True)], CLASSES, tmp_path)
    assert labels_in(tmp_path) == ["clear"] and not (tmp_path / "smoke").exists()
    assert len(list(tmp_path.glob(".marks/*.jpg"))) == 1
    assert "alerts mark" in write_data_set([], CLASSES, tmp_path).next_step
    assert {path.name for path in files_in(tmp_path)} == {".DS_Store", "index.json"}


@pytest.mark.parametrize("change", ["never exported", "added", "edited", "linked", "newer"])
def test_a_folder_with_other_things_is_refused_and_left_as_it_is(tmp_path, change):
    folder = tmp_path / "marks"
    write_data_set([marked("a", True, [flat(RED)])], CLASSES, folder)
    index, [picture] = folder / ".marks/index.json", folder.glob("smoke/*")
    if change == "never exported":
        index.unlink()
    elif change == "linked":
        (folder / "clear").symlink_to(tmp_path)
    elif change == "newer":
        index.write_text(json.dumps({"format": 2}))
    else:
        (picture if change == "edited" else folder / "smoke/mine.jpg").write_bytes(flat(GREEN))
    before = files_in(tmp_path)
    with pytest.raises(DataError, match="upgrade" if change == "newer" else "export into a new folder"):
        write_data_set([marked("b", False, [flat(BLUE)])], CLASSES, folder)
    assert files_in(tmp_path) == before
