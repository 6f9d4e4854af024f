"""A float model in the plain form that the quantizer works on."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper

from edgenode.models.graphs import Array, attribute, readers_of, rename_all, replace_all


@dataclass
class Layer:
    """A convolution or a dense layer. The first axis of `weights` is the output channel."""

    node: onnx.NodeProto
    weights: Array
    bias: Array

    @property
    def name(self) -> str:
        return str(self.node.output[0])

    @property
    def grouped(self) -> Array:
        """The weights as (group, output within it, input within it, position in the kernel)."""
        groups = attribute(self.node, "group", 1)
        return self.weights.reshape(groups, len(self.weights) // groups, self.weights.shape[1], -1)


class Network:
    def __init__(self, content: bytes) -> None:
        self.model = _simplified(content)
        graph = self.model.graph
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.readers = readers_of(graph)
        self.nodes: list[onnx.NodeProto] = list(graph.node)
        # By the name of the layer's output, in the order in which they run.
        self.layers = {layer.name: layer for layer in map(self._as_layer, self.nodes) if layer}

    def only_reader(self, tensor: str) -> str | None:
        """The operator of the node that reads a tensor, if just one does."""
        readers = self.readers[tensor]
        return readers[0].op_type if len(readers) == 1 else None

    def _as_layer(self, node: onnx.NodeProto) -> Layer | None:
        parameters = [self.constants.get(name) for name in node.input[1:] if name]
        known = [value for value in parameters if value is not None and value.dtype == np.float32]
        if (
            node.op_type not in ("Conv", "Gemm")
            or len(known) < len(parameters)
            or node.input[0] in self.constants
        ):
            return None
        weights = known[0]
        if node.op_type == "Gemm":
            if attribute(node, "transA", 0) or {attribute(node, name, 1) for name in ("alpha", "beta")} != {
                1
            }:
                return None
            weights = weights if attribute(node, "transB", 0) else weights.T
        bias = known[1].ravel() if len(known) > 1 else np.zeros(len(weights), np.float32)
        return Layer(node, weights.copy(), bias.copy()) if len(bias) == len(weights) else None


def _simplified(content: bytes) -> onnx.ModelProto:
    """Constants folded and batch normalization merged. The basic level keeps to standard operators."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "model.onnx"))
        onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        model = onnx.load(options.optimized_model_filepath)
    graph = model.graph
    domains = {"", *(node.domain for node in graph.node)}
    replace_all(model.opset_import, [entry for entry in model.opset_import if entry.domain in domains])
    _normalizations_to_convolutions(graph)
    del graph.value_info[:]
    # In a small model, an exporter's long names weigh as much as the weights.
    names = [tensor.name for tensor in graph.initializer] + [
        name for node in graph.node for name in node.output
    ]
    kept = {"", *(value.name for value in graph.output)}
    rename_all(graph, {name: f"~{index}" for index, name in enumerate(names) if name not in kept})
    for node in graph.node:
        node.ClearField("name")
    return model


def _normalizations_to_convolutions(graph: onnx.GraphProto) -> None:
    """A batch normalization that follows a pooling cannot be merged, but as a convolution it runs in int8."""
    constants = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
    ranks = {
        node.output[0]: len(attribute(node, "kernel_shape", ()))
        for node in graph.node
        if "Pool" in node.op_type
    }
    for node in graph.node:
        if node.op_type != "BatchNormalization" or not ranks.get(node.input[0]):
            continue
        if len(node.output) > 1 or not constants.keys() >= set(node.input[1:]):
            continue
        scale, bias, mean, variance = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
        gain = scale / np.sqrt(variance + np.float32(attribute(node, "epsilon", 1e-5)))
        weights = numpy_helper.from_array(
            gain.reshape(-1, 1, *[1] * ranks[node.input[0]]), f"{node.output[0]}/w"
        )
        offset = numpy_helper.from_array(bias - mean * gain, f"{node.output[0]}/b")
        graph.initializer.extend([weights, offset])
        inputs = [node.input[0], weights.name, offset.name]
        node.CopyFrom(onnx.helper.make_node("Conv", inputs, list(node.output), group=len(gain)))
