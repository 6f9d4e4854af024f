"""Rounding weights to int8, with a scale for each output channel."""

import numpy as np

from edgenode.models.graphs import Array
from edgenode.models.quantization.float_graph import Layer

_LEVELS = 127


def round_layer(
    layer: Layer, input_mean: Array, scale_min: Array | float = 0.0
) -> tuple[Array, Array, Array]:
    """Levels, scales and bias. The bias takes up the shift that rounding gives an average input's output."""
    grouped = layer.grouped
    peaks = np.abs(layer.weights).reshape(len(layer.weights), -1).max(axis=1)
    scales = np.maximum(np.maximum(peaks / _LEVELS, scale_min), 1e-20).astype(np.float32)
    steps = scales.reshape(len(grouped), -1, 1, 1)
    levels = _round_keeping_sums(grouped / steps)
    errors = (levels * steps - grouped).sum(axis=3)
    shift = (errors * input_mean.reshape(len(grouped), 1, -1)).sum(axis=2).ravel()
    return (levels.astype(np.int8).reshape(layer.weights.shape), scales, layer.bias - shift)


def round_matrix(matrix: Array) -> tuple[Array, Array]:
    """Levels and scales of a right-hand matrix, whose last axis is the output channel."""
    scales = np.maximum(np.abs(matrix).max(axis=0) / _LEVELS, 1e-20).astype(np.float32)
    return np.rint(matrix / scales).astype(np.int8), scales


def _round_keeping_sums(kernels: Array) -> Array:
    """Neighbouring pixels are alike, so the error that matters most is that of a kernel's sum.

    To keep it under half a step, the weights that were nearest to a tie are rounded the other way.
    """
    levels = np.rint(kernels)
    if kernels.shape[-1] > 1:
        errors = kernels - levels
        missing = np.rint(errors.sum(axis=-1, keepdims=True))
        direction = np.sign(missing)
        ranks = np.argsort(-errors * direction, axis=-1).argsort(axis=-1)
        levels += direction * (ranks < np.abs(missing))
    return np.asarray(levels.clip(-_LEVELS, _LEVELS))
