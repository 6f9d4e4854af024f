import pytest

from edgenode.errors import DataError
from edgenode.scene.boxes import Box
from edgenode.scene.sequences import LabelledBox, has_boxes, read_sequences

HEAD = "file,label,xmin,ymin,xmax,ymax\n"
ROWS = "a/1.jpg,clear,,,,\na/2.jpg,smoke,1,2,30,40\n"


@pytest.fixture
def read(tmp_path):
    def read(text, folders=("a",)):
        for folder in folders:
            (tmp_path / folder).mkdir(parents=True)
            for name in ("1.jpg", "2.jpg", "10.jpg", ".draft.jpg", "notes.txt"):
                (tmp_path / folder / name).touch()
        (tmp_path / "labels.csv").write_bytes(text.encode())
        assert has_boxes(tmp_path / "labels.csv")
        return read_sequences(tmp_path / "labels.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        HEAD + ROWS,
        "\ufeff" + (HEAD + ROWS).replace("\n", "\r\n") + ",,,,,\r\n",
        "sep=;\n" + (HEAD + ROWS).replace(",", ";").replace(";30;", ";29,6;"),
        (HEAD + ROWS).replace(",", "\t").replace("a/", ".\\a\\"),
        HEAD + ROWS + HEAD + ROWS,
        HEAD + "a/1.jpg\na/2.jpg, smoke ,1.0,2.0,30.0,40.0",
        "Filename,width,Class,X_min,X_max,Y_min,Y_max\na/1.jpg,64,clear\na/2.jpg,64,smoke,1,30,2,40\n",
    ],
)
def test_a_table_as_people_save_it(read, text):
    data = read(text)
    [sequence] = data.sequences
    assert (data.clear, data.labels) == ("clear", ("smoke",))
    assert sequence.boxes == {"1.jpg": [], "2.jpg": [LabelledBox("smoke", Box(1, 2, 30, 40))]}
    assert [each.name for each in sequence.files()] == ["1.jpg", "2.jpg", "10.jpg"]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("a/3.jpg,clear,,,,", "no photo"),
        ("a/10.jpg,smoke,,,,", "no box: add its corners"),
        ("a/10.jpg,smoke,1,2,30,", "no number"),
        ("a/10.jpg,smoke,1,2,nan,4", "no number"),
        ("a/10.jpg,smoke,30,2,1,40", "xmin below xmax"),
        ("a/10.jpg,smoke,0.1,0.2,0.3,0.4", "whole pixels"),
        ("a/10.jpg,Smoke,1,2,30,40", "spell them alike"),
        ("a/10.jpg,,1,2,30,40", "no label"),
        ("a/2.jpg,clear,,,,", "a box and a row without one"),
        ("a/10.jpg,smoke,1,2,30,40,5", "more cells"),
    ],
)
def test_a_bad_row_is_named(read, row, words):
    with pytest.raises(DataError, match=f"Line 4 .*{words}"):
        read(HEAD + ROWS + row)


def test_a_box_in_other_pixels_is_refused(read):
    [sequence] = read(HEAD + ROWS).sequences
    with pytest.raises(DataError, match="outside"):
        sequence.boxes_in("2.jpg", (10, 10))


def test_folders_of_one_camera_are_known_by_their_names_or_a_column(read):
    cameras = {
        "ridge_20190610": "ridge",
        "ridge-grey_20190611": "ridge",
        "ridge/2020-01-02": "ridge",
        "cam_1": "cam_1",
        "cam_10": "cam_10",
        "20200101": "20200101",
        "other": "mast",
    }
    rows = "".join(f"{folder}/1.jpg,,,,,,{'mast' * (folder == 'other')}\n" for folder in cameras)
    data = read(HEAD.replace("\n", ",camera\n") + rows, cameras)
    assert {each.name: each.camera for each in data.sequences} == cameras
