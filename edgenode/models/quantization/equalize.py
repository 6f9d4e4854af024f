"""Rescaling channels so that they share one int8 range well, without changing what the network computes.

ReLU, pooling and sums commute with a positive gain on a channel, so the layers that write a tensor can
multiply the channel by a gain that the layers that read it divide by.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from edgenode.models.graphs import Array
from edgenode.models.quantization.float_graph import FloatGraph

_COMMUTING = frozenset({"Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "Flatten", "Add"})


def equalize(network: FloatGraph) -> None:
    """Changes the layers' weights, and the statistics to match."""
    stats = network.stats
    for node in network.nodes:
        if node.op_type == "Add":
            _narrow_branches(network, node)
    for tensors in _channel_groups(network):
        writers = [layer for layer in network.layers.values() if layer.name in tensors]
        readers = [layer for layer in network.layers.values() if layer.node.input[0] in tensors]
        if not readers:
            continue
        rounded = {layer.node.input[0] for layer in readers}
        rounded |= {layer.name for layer in writers if network.only_reader(layer.name) == "Add"}
        read = [stats[name] for name in rounded]
        peaks = np.max([_relative(np.maximum(seen.high, -seen.low).max(axis=0)) for seen in read], axis=0)
        weights = np.max([_relative(_weight_by_input(layer.grouped)) for layer in readers], axis=0)
        # The square root shares the imbalance evenly between activations and weights.
        gains = np.sqrt(weights / peaks).astype(np.float32)
        for layer in writers:
            layer.weights *= gains.reshape(-1, *[1] * (layer.weights.ndim - 1))
            layer.bias *= gains
        for layer in readers:
            grouped = layer.grouped
            layer.weights = (grouped / gains.reshape(len(grouped), 1, -1, 1)).reshape(layer.weights.shape)
        for name in tensors:
            stats[name] = stats[name].scaled(gains)


def _narrow_branches(network: FloatGraph, add: onnx.NodeProto) -> None:
    """Spend no range on what cannot affect a residual sum."""
    stats = network.stats
    if not _same_channels(network, add.input):
        return
    branches = [name for name in add.input if name in network.layers and network.only_reader(name) == "Add"]
    if len(branches) == 2:
        # An offset moved from one branch to the other leaves the sum as it is.
        first, second = (stats[name].mean.mean(axis=0) for name in branches)
        for name, offset in zip(branches, ((second - first) / 2, (first - second) / 2), strict=True):
            network.layers[name].bias += offset
            stats[name] = stats[name].shifted(offset)
    if network.only_reader(add.output[0]) == "Relu":
        # Once a branch is low enough to outweigh the other, the ReLU gives zero however much lower it goes.
        for name, other in (add.input, add.input[::-1]):
            if name in branches:
                seen = stats[name]
                stats[name] = replace(seen, low=np.maximum(seen.low, -stats[other].high))


def _same_channels(network: FloatGraph, tensors: Sequence[str]) -> bool:
    stats = network.stats
    return all(name in stats for name in tensors) and len({stats[name].channels for name in tensors}) == 1


def _relative(values: Array) -> Array:
    """No range counts as less than the median: a channel that these images leave at zero may not be on others."""
    floor = max(float(np.median(values)), float(values.max()) / 64, 1e-12)
    return np.asarray(np.maximum(values / floor, 1))


def _weight_by_input(grouped: Array) -> Array:
    """How much of its output's int8 range each input channel's weights take."""
    sizes = np.abs(grouped).max(axis=3)
    shares = sizes / np.maximum(sizes.max(axis=2, keepdims=True), 1e-12)
    return np.asarray(np.sqrt(np.square(shares).mean(axis=1)).ravel())


def _channel_groups(network: FloatGraph) -> list[set[str]]:
    """Sets of tensors that share channels, which only layers write and only layers read."""

    def commutes(node: onnx.NodeProto) -> bool:
        return node.op_type in _COMMUTING and _same_channels(network, [*node.input, *node.output])

    group_of = {name: {name} for name in network.stats}
    written = set(network.layers)
    for node in filter(commutes, network.nodes):
        written.add(node.output[0])
        merged = set().union(*(group_of[name] for name in [*node.input, *node.output]))
        group_of.update(dict.fromkeys(merged, merged))
    groups = {min(group): group for group in group_of.values()}.values()
    return [
        group
        for group in groups
        if group <= written
        and all(
            commutes(node) or node.output[0] in network.layers
            for name in group
            for node in network.readers[name]
        )
    ]
