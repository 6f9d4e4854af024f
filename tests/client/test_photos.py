"""Large photos, which the client reduces to what the cluster's models need."""

import numpy as np
import pytest
from PIL import Image

from edgenode import Client
from edgenode.serving.model import Model
from tests.support import colour_model, edgenode, flat


def own_answer(path, pixels):
    model = Model.load(path)
    return model.run(model.card.geometry.fit(Image.fromarray(pixels))[None])[0]


def test_a_node_on_this_device_sees_a_photo_exactly_and_its_peers_see_it_packed(start_cluster, tmp_path):
    model = colour_model(tmp_path / "m.onnx", size=224, sharpness=200, resize="crop", crop_fraction=0.9)
    photo = np.random.default_rng(0).integers(0, 256, (300, 500, 3), np.uint8)
    exact = own_answer(model, photo)
    with Client(start_cluster([model, model]).folder.path) as client:
        local, ensemble, cascade = (
            client.classify(photo, probabilities=True, **keywords)
            for keywords in ({"mode": "local"}, {"mode": "ensemble"}, {"threshold": 1.0})
        )
    assert local.probabilities == pytest.approx(exact, abs=1e-6)
    for fused in (ensemble, cascade):
        assert len(fused.nodes) == 2
        assert 1e-5 < np.abs(fused.probabilities - exact).max() < 0.02


def test_a_client_that_slept_through_a_change_of_model_sends_what_the_new_one_needs(start_cluster, tmp_path):
    middle = colour_model(tmp_path / "middle.onnx", resize="crop", crop_fraction=0.5)
    whole = colour_model(tmp_path / "whole.onnx", size=16)
    photo = np.concatenate([flat((0, 0, 255), 300), flat((255, 0, 0), 300), flat((0, 0, 255), 300)], axis=1)
    folder = start_cluster([middle]).folder.path
    with Client(folder) as client:
        assert client.classify(photo).label == "red"
        edgenode("model", "push", whole, "--all", "--dir", folder)
        for _ in range(2):
            answer = client.classify(photo, probabilities=True).probabilities
            assert answer == pytest.approx(own_answer(whole, photo), abs=0.01)
