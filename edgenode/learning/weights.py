"""A model's state as four flat arrays, and its safetensors form. Pure numpy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgenode.errors import DataError
from edgenode.learning import array_file
from edgenode.learning.array_file import Arrays, FileContent, FileParts

FlatArray = NDArray[np.float32]

# Each block of this many values has a scale of its own, so that one large value blurs only its neighbours.
_BLOCK = 1024
# Blocks that are worked on at once: few enough to stay in the processor's cache.
_BLOCKS_AT_ONCE = 64
_FLAT = (np.float32, 1)
_NEVER_COMPRESSED = {"statistics": _FLAT, "variances": _FLAT, "counters": (np.int64, 1)}


@dataclass(frozen=True, eq=False)
class ModelWeights:
    """A model's state, or an update to it: in an update `parameters` is a difference, and the rest are new values."""

    parameters: FlatArray
    # Batch normalization's running means and any other float buffers, its variances, and its counters.
    statistics: FlatArray
    variances: FlatArray
    counters: NDArray[np.int64]

    @property
    def arrays(self) -> Arrays:
        return dict(vars(self))

    @property
    def floats(self) -> tuple[FlatArray, FlatArray, FlatArray]:
        return self.parameters, self.statistics, self.variances

    def update_to(self, later: ModelWeights) -> ModelWeights:
        return replace(later, parameters=later.parameters - self.parameters)

    def after(self, update: ModelWeights) -> ModelWeights:
        return replace(update, parameters=self.parameters + update.parameters)

    def check_like(self, other: ModelWeights) -> None:
        for name, array in self.arrays.items():
            if array.shape != other.arrays[name].shape:
                raise DataError(f"It has {array.size:,} {name}, and the model {other.arrays[name].size:,}.")


def encode(weights: ModelWeights, compress: bool = False) -> FileParts:
    """Only an update is ever compressed: rounding it to int8 loses far less than rounding weights would."""
    arrays = weights.arrays
    if compress:
        arrays |= _quantized(arrays.pop("parameters"))
    return array_file.write(arrays)


def decode(content: FileContent) -> tuple[ModelWeights, bool]:
    """The weights, and whether they were compressed."""
    arrays = array_file.read(content)
    if compressed := "codes" in arrays:
        array_file.check(arrays, codes=(np.int8, 1), scales=_FLAT, **_NEVER_COMPRESSED)
        arrays["parameters"] = _restored(arrays.pop("codes"), arrays.pop("scales"))
    return from_arrays(arrays), compressed


def from_arrays(arrays: Arrays) -> ModelWeights:
    array_file.check(arrays, parameters=_FLAT, **_NEVER_COMPRESSED)
    return ModelWeights(**arrays)


def _quantized(values: FlatArray) -> Arrays:
    codes, scales = np.empty(len(values), np.int8), []
    for start in range(0, len(values), _BLOCK * _BLOCKS_AT_ONCE):
        part = values[start : start + _BLOCK * _BLOCKS_AT_ONCE]
        blocks = _as_blocks(part)
        scales.append(np.abs(blocks).max(axis=1) / np.float32(127))
        # An update that is not finite gives scales that are not, for which it is rejected.
        with np.errstate(invalid="ignore"):
            rounded = np.rint(blocks / np.maximum(scales[-1], np.float32(1e-30))[:, None])
            codes[start : start + len(part)] = rounded.ravel()[: len(part)]
    return {"codes": codes, "scales": np.concatenate(scales)}


def _restored(codes: NDArray[np.int8], scales: FlatArray) -> FlatArray:
    """One float32 product for each value, so every kind of processor gets the same bits."""
    if len(scales) != -(-len(codes) // _BLOCK):
        raise DataError("Its scales do not fit its codes.")
    with np.errstate(invalid="ignore", over="ignore"):
        return np.ravel(_as_blocks(codes) * scales[:, None])[: len(codes)]


def _as_blocks(values: NDArray[Any]) -> NDArray[Any]:
    spare = -len(values) % _BLOCK
    return (np.pad(values, (0, spare)) if spare else values).reshape(-1, _BLOCK)
