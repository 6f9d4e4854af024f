import numpy as np
import pytest
from PIL import Image

from edgenode.images.dataset import find_images, open_dataset
from edgenode.models.inspection import score
from edgenode.serving.model import Model
from tests.models.support import cli_json

timm = pytest.importorskip("timm")

NAME = "timm/mobilenetv3_small_100.lamb_in1k"


def table_of(photos, path):
    path.write_text("".join(f"{photo},{photo.parent.name}\n" for photo in photos))
    return path


def test_a_hub_model_answers_as_timm_does_and_survives_quantization(tmp_path, test_data):
    facts = cli_json("import", NAME, "--out", tmp_path / "float.onnx")
    assert (len(set(facts["labels"])), facts["labels"][980], facts["crop_fraction"]) == (
        1000,
        "volcano",
        0.875,
    )
    calibration = table_of(find_images(test_data / "data/fire/train")[::15], tmp_path / "train.csv")
    report = cli_json(
        "quantize", tmp_path / "float.onnx", "--data", calibration, "--out", tmp_path / "int8.onnx"
    )
    assert report["after"]["bytes"] < report["before"]["bytes"] / 3

    photos = find_images(test_data / "data/fire/test")[::12]
    module = timm.create_model(f"hf-hub:{NAME}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    expected = np.stack(
        [module(transform(Image.open(photo))[None]).softmax(1)[0].detach() for photo in photos]
    )
    for name, tolerance in (("float.onnx", 0.02), ("int8.onnx", 0.06)):
        model = Model.load(tmp_path / name)
        pixels = np.stack([model.card.geometry.load(photo.read_bytes()) for photo in photos])
        np.testing.assert_allclose(model.run(pixels), expected, atol=tolerance)


def test_fine_tuning_learns_from_a_few_photos(tmp_path, test_data):
    data = table_of(find_images(test_data / "data/fire/train")[::5], tmp_path / "train.csv")
    options = ("--from", NAME, "--count", 1, "--size", 64, "--epochs", 4)
    cli_json("train", data, "--out", tmp_path / "models", *options)
    (model,) = (tmp_path / "models").glob("*.onnx")
    assert score(model, open_dataset(test_data / "data/fire/test"))["accuracy"] > 0.9
