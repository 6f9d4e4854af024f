"""Sixteen live nodes against figures that were computed apart from edgenode, with ONNX Runtime and numpy."""

import numpy as np
import pytest

from edgenode import Client
from edgenode.models.importer import import_onnx


def test_sixteen_nodes_give_the_reference_figures(shared_data, start_cluster, tmp_path):
    source = shared_data / "models" / "cifar100"
    labels = (source / "labels.txt").read_text().split()
    (tmp_path / "imported").mkdir()
    for path in source.glob("*.onnx"):
        import_onnx(path, tmp_path / "imported" / path.name, labels=labels, mean=(0.5,) * 3, std=(0.25,) * 3)
    data = np.load(shared_data / "data" / "cifar100-eval.npz")
    images, truth = data["images"], data["classes"][data["labels"]]

    with Client(start_cluster([tmp_path / "imported"]).folder.path) as client:

        def measure(**keywords):
            results = list(client.classify_many(images, timeout=60, **keywords))
            accuracy = 100 * np.mean([result.label for result in results] == truth)
            figures = (
                accuracy,
                np.mean([len(each.nodes) for each in results]),
                np.mean([each.stages for each in results]),
            )
            print(keywords, figures)
            return figures

        for node, expected in {"node-0": 45.28, "node-7": 54.12, "node-14": 59.96}.items():
            assert measure(mode="local", node=node)[0] == pytest.approx(expected, abs=0.1)
        assert measure(mode="ensemble") == (pytest.approx(60.34, abs=0.1), 16, 1)
        expected = pytest.approx(60.12, abs=0.1), pytest.approx(9.51, rel=0.02), pytest.approx(3.26, rel=0.02)
        assert measure(node="node-7", parallel=4, threshold=0.6) == expected
