"""The ONNX operators that turn whatever an imported model gives into probabilities."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from edgenode.errors import ModelError
from edgenode.models.graphs import Array, GraphBuilder
from edgenode.serving.card import OUTPUT

# Scores that pass through these are still what they were: probabilities, or logits.
_PASS_THROUGH = frozenset(
    {"Identity", "Dropout", "Cast", "QuantizeLinear", "DequantizeLinear", "Clip"}
    | {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
    | {"Slice", "Split", "Gather"}
)


@dataclass(frozen=True)
class OnnxOutputAdapter:
    """The output tensor that holds a network's class scores, and the activation already applied to it."""

    name: str
    # "logits", "log-softmax", "softmax" or "sigmoid".
    activation: str
    # How many scores an image gets. One stands for the second of two classes.
    width: int

    def build(self, builder: GraphBuilder, padded_batch: bool) -> None:
        """Add the nodes from this output to the standard one."""
        value = builder.add("Cast", self.name, to=TensorProto.FLOAT)
        value = builder.add("Reshape", value, np.array([-1, self.width]))
        if padded_batch:
            value = builder.add("Gather", value, np.array([0]), axis=0)
        if self.width == 1:
            second = value if self.activation == "sigmoid" else builder.add("Sigmoid", value)
            first = builder.add("Sub", np.array(1, np.float32), second)
            builder.add("Concat", first, second, output=OUTPUT, axis=1)
        elif self.activation == "logits":
            builder.add("Softmax", value, output=OUTPUT, axis=1)
        else:
            # Sigmoids, and a softmax that was rounded to 8 or 16 bits, do not sum to 1 by themselves.
            value = builder.add("Exp", value) if self.activation == "log-softmax" else value
            value = builder.add("Max", value, np.array(1e-30, np.float32))
            builder.add("Div", value, builder.add("ReduceSum", value, np.array([1])), output=OUTPUT)


def find_output(graph: onnx.GraphProto, runs: list[list[Any]], batch: int, classes: int) -> OnnxOutputAdapter:
    """The first output with a score for each class. `runs` holds all the outputs for each of a few images."""
    seen = []
    for index, output in enumerate(graph.output):
        first = runs[0][index]
        if not isinstance(first, np.ndarray) or first.dtype.kind not in "fu" or first.size % batch:
            continue
        width = first.size // batch
        if width > 1 and width not in first.shape:
            continue
        seen.append(width)
        if width == classes or (width, classes, len(graph.output)) == (1, 2, 1):
            rows = np.stack([run[index].reshape(batch, width)[0] for run in runs])
            return OnnxOutputAdapter(
                output.name, _activation(_last_operator(graph, output.name), rows), width
            )
    if seen and max(seen) > 1:
        raise ModelError(
            f"It gives {max(seen):,} scores an image, and there are {classes:,} labels: "
            "list one name for each output, in order, with no header."
        )
    shapes = ", ".join(str(getattr(value, "shape", "a list")) for value in runs[0])
    raise ModelError(f"It is not a classifier of {classes} classes: it gives {shapes}, not a score for each.")


def _last_operator(graph: onnx.GraphProto, name: str) -> str:
    for node in reversed(graph.node):
        if name in node.output:
            if node.op_type not in _PASS_THROUGH:
                return str(node.op_type)
            name = node.input[0]
    return ""


def _activation(last_operator: str, rows: Array) -> str:
    """Values decide as well as operators, because exporters also spell a softmax out in several nodes."""
    if last_operator in ("Softmax", "Sigmoid"):
        # One column of a softmax over two classes is a sigmoid.
        activation = "sigmoid" if rows.shape[1] == 1 else last_operator.lower()
    elif rows.dtype.kind == "u":
        raise ModelError("Its output is raw integers, not scores: export it again with a float output.")
    elif rows.shape[1] > 1 and rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=2e-3):
        activation = "softmax"
    elif rows.shape[1] > 1 and rows.max() <= 0 and np.allclose(np.exp(rows).sum(axis=1), 1, atol=2e-3):
        activation = "log-softmax"
    else:
        activation = "logits"
    if np.isnan(rows).any() or np.isposinf(rows).any():
        raise ModelError("Its output is not a number: check the weights, and the mean and std.")
    return activation
