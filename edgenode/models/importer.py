"""From any ONNX image classifier to an edgenode model: RGB bytes in, probabilities out, and a card."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from edgenode.errors import ModelError, UsageError
from edgenode.images.preprocess import Geometry
from edgenode.models import graphs
from edgenode.models.graphs import GraphBuilder, GraphRunner
from edgenode.models.input_adapter import OnnxInputAdapter, input_candidates
from edgenode.models.model_file import check_not_source, save, serialize
from edgenode.models.normalization import Normalization
from edgenode.models.onnx_loading import load_onnx, make_portable
from edgenode.models.output_adapter import find_output
from edgenode.serving.card import INPUT, OUTPUT, Card
from edgenode.serving.selftest import probe_images

_QUANTIZED_OPERATORS = {"DequantizeLinear", "QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger"}


def import_onnx(
    source: Path,
    out: Path,
    *,
    labels: Sequence[str],
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    size: int | tuple[int, int] | None = None,
    resize: str = "stretch",
    bgr: bool = False,
    overwrite: bool = False,
) -> Card:
    """`mean` and `std` are of pixels scaled to 0..1, in RGB order. Only a uint8 network goes without them.

    `size` is a side, or width and height, for a network that leaves its input size open.
    """
    check_not_source(out, source)
    normalization = None if mean is None or std is None else Normalization.of(mean, std)
    network = load_onnx(source)
    try:
        draft = Card(source.stem, tuple(labels), Geometry(1, 1, resize), 0, notes={"source": source.name})
        content, card = convert(network, draft, normalization, size, bgr)
    except ModelError as error:
        raise ModelError(f"{source}: {error}") from None
    save(content, out, overwrite)
    return card


def convert(
    network: onnx.ModelProto,
    draft: Card,
    normalization: Normalization | None,
    size: int | tuple[int, int] | None,
    bgr: bool = False,
) -> tuple[bytes, Card]:
    """The file's content, and its card: `draft` with the sides, cost and self-test filled in."""
    network = make_portable(network)
    graphs.rename_all(network.graph, {name: f"network/{name}" for name in (INPUT, OUTPUT)})
    failures = []
    for network_input in input_candidates(network.graph):
        try:
            return serialize(*_wrap(network, network_input, draft, normalization, size, bgr))
        except (ModelError, UsageError) as error:
            failures.append(error)
    raise failures[0]


def _wrap(
    network: onnx.ModelProto,
    network_input: OnnxInputAdapter,
    draft: Card,
    normalization: Normalization | None,
    size: int | tuple[int, int] | None,
    bgr: bool,
) -> tuple[onnx.ModelProto, Card]:
    network_input.check(normalization)
    width, height = network_input.sides(size)
    card = replace(draft, geometry=replace(draft.geometry, width=width, height=height))
    probes = probe_images(card.geometry)
    model = graphs.copy_of(network)
    graph = model.graph
    copies = network_input.batch or 1

    before = GraphBuilder("edgenode/in")
    network_input.build(before, normalization, bgr)
    graphs.replace_all(graph.node, [*before.nodes, *graph.node])
    graph.initializer.extend(before.constants)
    _declare_input(graph, card, 1)
    run = GraphRunner(model)
    network_output = find_output(graph, [run(probe[None]) for probe in probes], copies, len(card.labels))

    after = GraphBuilder("edgenode/out")
    network_output.build(after, padded_batch=copies > 1)
    graph.node.extend(after.nodes)
    graph.initializer.extend(after.constants)
    _declare(graph, card, "batch")
    graphs.prune(graph)
    if not _takes_batches(model, card):
        _declare(graph, card, 1)

    quantized = any(node.op_type in _QUANTIZED_OPERATORS for node in graph.node)
    precision = "float16" if network_input.element_type == TensorProto.FLOAT16 else "float32"
    colours = "grey" if network_input.channels == 1 else "BGR" if bgr else "RGB"
    notes = {
        **card.notes,
        "precision": "int8" if quantized else precision,
        "network_input": f"{network_input.layout} {colours}",
        "network_output": network_output.activation,
    }
    if normalization and network_input.element_type != TensorProto.UINT8:
        notes |= {"mean": normalization.mean, "std": normalization.std}
    return model, replace(card, macs=graphs.count_macs(model, probes[:1]), notes=notes)


def _declare_input(graph: onnx.GraphProto, card: Card, batch: int | str) -> None:
    shape = [batch, card.geometry.height, card.geometry.width, 3]
    graphs.replace_all(graph.input, [helper.make_tensor_value_info(INPUT, TensorProto.UINT8, shape)])


def _declare(graph: onnx.GraphProto, card: Card, batch: int | str) -> None:
    _declare_input(graph, card, batch)
    output = helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, [batch, len(card.labels)])
    graphs.replace_all(graph.output, [output])


def _takes_batches(model: onnx.ModelProto, card: Card) -> bool:
    """Only a run tells: many graphs that declare one image take more, and some that declare any do not."""
    probes = probe_images(card.geometry)[:3]
    try:
        run = GraphRunner(model)
        together, apart = run(probes)[0], run.one_by_one(probes)
    except ModelError:
        return False
    return together.shape == apart.shape and np.allclose(together, apart, atol=1e-3)
