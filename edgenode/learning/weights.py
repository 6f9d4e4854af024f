"""A model's state as four flat arrays, and its safetensors form. Pure numpy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgenode.errors import DataError
from edgenode.learning import array_file
from edgenode.learning.array_file import Arrays, FileContent, FileParts, take

FlatArray = NDArray[np.float32]

# Each block of this many values has a scale of its own, so that one large value blurs only its neighbours.
_BLOCK = 1024
# Blocks that are worked on at once: few enough to stay in the processor's cache.
_BLOCKS_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class ModelWeights:
    """Also stands for an update: `parameters` is then a difference, and the rest are the new values."""

    parameters: FlatArray
    # Batch normalization's running means and any other float buffers, its variances, and its counters.
    statistics: FlatArray
    variances: FlatArray
    counters: NDArray[np.int64]

    @property
    def arrays(self) -> Arrays:
        return dict(vars(self))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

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
    compressed = "codes" in arrays
    if compressed:
        arrays["parameters"] = _restored(take(arrays, "codes", np.int8), take(arrays, "scales", np.float32))
    return from_arrays(arrays), compressed


def from_arrays(arrays: Arrays) -> ModelWeights:
    floats = [take(arrays, name, np.float32) for name in ("parameters", "statistics", "variances")]
    return ModelWeights(floats[0], floats[1], floats[2], take(arrays, "counters", np.int64))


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
        restored: FlatArray = (_as_blocks(codes) * scales[:, None]).ravel()[: len(codes)]
    return restored


def _as_blocks(values: NDArray[Any]) -> NDArray[Any]:
    spare = -len(values) % _BLOCK
    return (np.pad(values, (0, spare)) if spare else values).reshape(-1, _BLOCK)
