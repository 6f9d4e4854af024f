"""Small networks, data sets and a way to run the command line, for the tests of model tooling."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from typer.testing import CliRunner

from edgenode.cli.main import app

COLOURS = ("red", "green", "blue")


def cli(*arguments):
    """What `edgenode model ...` prints. Its errors are raised."""
    result = CliRunner().invoke(app, ["model", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def cli_json(*arguments):
    return json.loads(cli(*arguments, "--json"))


def network(nodes, constants, shape, element_type=TensorProto.FLOAT, outputs=("y",), opset=17):
    """A model with the input "x"."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", element_type, shape)],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), [output], **attributes)


def tinted(count, side=16, seed=0):
    """Noise with a tint, and the tint's index in COLOURS."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    images = (
        random.integers(0, 160, (count, side, side, 3)) + 80 * np.eye(3, dtype=int)[labels][:, None, None]
    )
    return images.astype(np.uint8), labels


def save_tinted(path, count, side=16, seed=0, classes=COLOURS):
    images, labels = tinted(count, side, seed)
    np.savez(path, images=images, labels=labels, classes=classes)
    return path


def softmax(scores):
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
