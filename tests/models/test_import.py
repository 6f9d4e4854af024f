import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from PIL import Image

from edgenode.errors import DataError, MissingExtraError, ModelError, UsageError
from edgenode.models.importer import import_onnx
from edgenode.models.labels import read_labels
from edgenode.serving.model import Model
from tests.models.support import cli, cli_json, network, node, save_tinted, softmax

HEIGHT, WIDTH = 4, 6
LABELS = ("a", "b", "c", "d", "e")
MEAN, STD = (0.2, 0.4, 0.6), (0.3, 0.25, 0.2)
IMAGES = np.random.default_rng(0).integers(0, 256, (5, HEIGHT, WIDTH, 3), np.uint8)
NORMALIZED = (IMAGES / 255 - MEAN) / STD
NCHW = NORMALIZED.transpose(0, 3, 1, 2)
GREY = (np.stack([Image.fromarray(image).convert("L") for image in IMAGES]) / 255 - 0.5) / 0.25
FOR_GREY = {"mean": [0.5], "std": [0.25]}


def weights(features, classes=5):
    return np.random.default_rng(1).normal(0, 0.1, (features, classes)).astype(np.float32)


def linear(shape=("n", 3, HEIGHT, WIDTH), matrix=None, rows=-1, ending=None, **options):
    matrix = weights(72) if matrix is None else matrix
    nodes = [
        node("Cast", "x", "image", to=TensorProto.FLOAT),
        node("Reshape", "image shape", "flat"),
        node("MatMul", "flat w", "probabilities"),
        *(ending or [node("Identity", "probabilities", "y")]),
    ]
    return network(nodes, {"w": matrix, "shape": [rows, len(matrix)]}, shape, **options)


def imported(folder, model, **options):
    onnx.save(model, folder / "net.onnx")
    import_onnx(
        folder / "net.onnx", folder / "out.onnx", **{"labels": LABELS, "mean": MEAN, "std": STD, **options}
    )
    return Model.load(folder / "out.onnx")


@pytest.mark.parametrize(
    ("shape", "made", "options", "seen"),
    [
        (["n", 3, HEIGHT, WIDTH], {}, {}, NCHW),
        (["n", HEIGHT, WIDTH, 3], {}, {}, NORMALIZED),
        ([1, 3, HEIGHT, WIDTH], {"rows": 1}, {}, NCHW),
        (["n", 3, HEIGHT, WIDTH], {"rows": 1}, {}, NCHW),
        ([8, 3, HEIGHT, WIDTH], {"rows": 8}, {}, NCHW),
        ([3, HEIGHT, WIDTH], {}, {}, NCHW),
        (["n", 3, "h", "w"], {}, {"size": (WIDTH, HEIGHT)}, NCHW),
        (["n", 3, HEIGHT, WIDTH], {}, {"bgr": True}, NCHW[:, ::-1]),
        (["n", 3, HEIGHT, WIDTH], {"element_type": TensorProto.FLOAT16}, {}, NCHW),
        (["n", 3, HEIGHT, WIDTH], {"opset": 9}, {}, NCHW),
        (["n", 3, HEIGHT, WIDTH], {"opset": 22}, {}, NCHW),
        (["n", HEIGHT, WIDTH, 3], {"element_type": TensorProto.UINT8}, {"mean": None, "std": None}, IMAGES),
        (["n", 1, HEIGHT, WIDTH], {}, FOR_GREY, GREY),
        (["n", HEIGHT, WIDTH, 1], {}, FOR_GREY, GREY),
        (["n", HEIGHT, WIDTH], {}, FOR_GREY, GREY),
    ],
)
def test_every_input_shape_gives_the_networks_own_answer(tmp_path, shape, made, options, seen):
    features = seen.reshape(len(IMAGES), -1)
    matrix = weights(features.shape[1]) / np.float32(features.std())
    model = imported(tmp_path, linear(shape, matrix, **made), **options)
    np.testing.assert_allclose(model.run(IMAGES), softmax(features @ matrix), atol=2e-3)
    to_grey = HEIGHT * WIDTH * 3 if seen is GREY else 0
    assert model.card.macs == matrix.size * made.get("rows", 1) + to_grey
    stored = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(stored)
    assert stored.ir_version <= 10
    assert 13 <= stored.opset_import[0].version <= 21


@pytest.mark.parametrize(
    "ending",
    [
        [node("Softmax", "probabilities", "y")],
        [node("LogSoftmax", "probabilities", "y")],
        [node("Exp", "probabilities", "e"), node("LpNormalization", "e", "y", p=1)],
    ],
)
def test_softmax_is_never_applied_twice(tmp_path, ending):
    model = imported(tmp_path, linear(ending=ending))
    np.testing.assert_allclose(model.run(IMAGES), softmax(NCHW.reshape(5, -1) @ weights(72)), atol=1e-5)


@pytest.mark.parametrize(("labels", "outputs"), [(LABELS, 6), (("no", "yes"), 2)])
def test_a_softmax_that_drops_its_first_class_is_not_taken_for_logits(tmp_path, labels, outputs):
    """As in a model with a background class, or one that gives only the probability of "yes"."""
    ending = [
        node("Softmax", "probabilities", "all"),
        node("Constant", "", "kept", value_ints=list(range(1, outputs))),
        node("Gather", "all kept", "y", axis=1),
    ]
    model = imported(tmp_path, linear(matrix=weights(72, outputs), ending=ending), labels=labels)
    logits = NCHW.reshape(5, -1) @ weights(72, outputs)
    np.testing.assert_allclose(model.run(IMAGES), softmax(logits[:, -len(labels) :]), atol=1e-5)


def test_the_scores_are_found_among_other_outputs(tmp_path):
    model = imported(tmp_path, linear(outputs=("flat", "y")))
    np.testing.assert_allclose(model.run(IMAGES), softmax(NCHW.reshape(5, -1) @ weights(72)), atol=1e-5)


@pytest.mark.parametrize("ending", [None, [node("Sigmoid", "probabilities", "y")]])
def test_a_single_score_is_that_of_the_second_class(tmp_path, ending):
    model = imported(tmp_path, linear(matrix=weights(72, 1), ending=ending), labels=("no", "yes"))
    expected = 1 / (1 + np.exp(-NCHW.reshape(5, -1) @ weights(72, 1)))
    np.testing.assert_allclose(model.run(IMAGES), np.hstack([1 - expected, expected]), atol=1e-5)


def test_a_side_file_is_embedded_unless_it_lies_outside_the_folder(tmp_path):
    source, out = tmp_path / "in/net.onnx", tmp_path / "out.onnx"
    source.parent.mkdir()
    onnx.save(linear(), source, save_as_external_data=True, location="net.data")
    import_onnx(source, out, labels=LABELS, mean=MEAN, std=STD)
    (source.parent / "net.data").rename(tmp_path / "net.data")
    np.testing.assert_allclose(
        Model.load(out).run(IMAGES), softmax(NCHW.reshape(5, -1) @ weights(72)), atol=1e-5
    )
    with pytest.raises(ModelError, match="which is missing"):
        import_onnx(source, out, labels=LABELS, mean=MEAN, std=STD)
    model = onnx.load(source, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../net.data"
    source.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside its folder"):
        import_onnx(source, out, labels=LABELS, mean=MEAN, std=STD)


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (network([node("Relu", "x", "y")], {}, [1, 3, 8, 8]), {}, ModelError, "not a classifier"),
        (linear(["n", 72]), {}, ModelError, "not an RGB or grey image"),
        (linear(element_type=TensorProto.INT64), {}, ModelError, "input is int64"),
        (linear(matrix=weights(72) * np.nan), {}, ModelError, "not a number"),
        (linear(), {"labels": LABELS[:3]}, ModelError, "5 scores an image, and there are 3 labels"),
        (linear(), {"labels": "aabcd"}, ModelError, "2 classes are named 'a'"),
        (linear(), {"mean": None}, UsageError, "--preset"),
        (linear(), {"mean": (123, 116, 103)}, UsageError, "divide"),
        (linear(), {"size": 9}, UsageError, "fixed at 6 x 4"),
        (linear(["n", 3, "h", "w"]), {}, UsageError, "--size"),
    ],
)
def test_what_cannot_be_served_is_refused_with_the_reason(tmp_path, model, options, error, message):
    with pytest.raises(error, match=message):
        imported(tmp_path, model, **options)
    assert not (tmp_path / "out.onnx").exists()


@pytest.fixture
def command(tmp_path):
    """Imports a network that names the strongest channel."""
    nodes = [node("GlobalAveragePool", "x", "y")]
    onnx.save(network(nodes, {}, [1, 3, 16, 16]), tmp_path / "net.onnx")
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\n")
    return ("import", tmp_path / "net.onnx", "--labels", tmp_path / "labels.txt", "--preset", "unit")


def test_import_checks_accuracy_and_info_reads_the_card_back(tmp_path, command):
    data = save_tinted(tmp_path / "data.npz", 30)
    facts = cli_json(*command, "--out", tmp_path / "rgb.onnx", "--check", data)
    assert (facts["accuracy"], facts["images"]) == (1, 30)
    swapped = cli_json(*command, "--out", tmp_path / "bgr.onnx", "--check", data, "--bgr")
    assert swapped["accuracy"] == pytest.approx(1 / 3)
    assert cli_json("info", tmp_path / "rgb.onnx").items() <= facts.items()
    assert "red, green, blue" in cli("info", tmp_path / "rgb.onnx")


def test_nothing_is_replaced_unasked(tmp_path, command):
    out = tmp_path / "out.onnx"
    first = cli_json(*command, "--out", out)
    assert cli_json(*command, "--out", out) == first
    with pytest.raises(ModelError, match="--force"):
        cli(*command, "--out", out, "--bgr")
    assert cli_json(*command, "--out", out, "--bgr", "--force")["digest"] != first["digest"]
    with pytest.raises(UsageError, match="replace the original"):
        cli(*command, "--out", tmp_path / "net.onnx", "--force")


def test_files_of_the_wrong_kind_are_named(tmp_path, command):
    cli(*command, "--out", tmp_path / "done.onnx")
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "net.onnx").read_bytes()[:40])
    for name, message in [
        ("done", "already an edgenode model"),
        ("cut", "cut short"),
        ("gone", "does not exist"),
    ]:
        with pytest.raises(ModelError, match=message):
            cli("import", tmp_path / f"{name}.onnx", *command[2:], "--out", tmp_path / "out.onnx")


def test_a_missing_extra_is_named_with_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(MissingExtraError, match=r"pip install .*\[hub\]"):
        cli("import", "timm/resnet18.a1_in1k", "--out", tmp_path / "out.onnx")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.txt", "\ufeffcat, black \r\n\r\ncafé\r\n"),
        ("labels.txt", "1 café\n0 cat, black\n"),
        ("labels.csv", '"cat, black"\ncafé\n'),
        ("labels.csv", '"cat, black", café'),
        ("labels.json", '["cat, black", "cafe\\u0301"]'),
        ("config.json", '{"id2label": {"1": "café", "0": "cat, black"}}'),
    ],
)
def test_label_lists_as_people_keep_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_labels(tmp_path / name) == ("cat, black", "café")


def test_names_that_start_with_numbers_are_kept(tmp_path):
    (tmp_path / "labels.txt").write_text("1 euro\n2 euro\n")
    assert read_labels(tmp_path / "labels.txt") == ("1 euro", "2 euro")


def test_an_empty_label_list_is_refused(tmp_path):
    (tmp_path / "labels.txt").write_text("\n")
    with pytest.raises(DataError, match="empty"):
        read_labels(tmp_path / "labels.txt")


def test_a_reference_model_keeps_its_accuracy(tmp_path, test_data):
    models = test_data / "models/cifar100"
    options = (
        "--labels",
        models / "labels.txt",
        "--mean",
        "0.5",
        "--std",
        "0.25",
        "--out",
        tmp_path / "m.onnx",
    )
    facts = cli_json(
        "import", next(models.glob("m00*")), *options, "--check", test_data / "data/cifar100-eval.npz"
    )
    assert facts["accuracy"] == pytest.approx(0.4528, abs=0.001)
