"""From a `torch.nn.Module` to an edgenode model file, checked against torch's own output."""

import copy
import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch

from edgenode.errors import ModelError
from edgenode.images.preprocess import Geometry
from edgenode.models.graphs import Array
from edgenode.models.importer import convert
from edgenode.models.model_file import save
from edgenode.models.normalization import Normalization
from edgenode.serving.card import Card
from edgenode.serving.model import Model
from edgenode.serving.selftest import probe_images
from edgenode.text import one_line

_OPSET = 17
_DIFFERENCE_MAX = 2e-3


def export_module(
    module: torch.nn.Module,
    out: Path,
    *,
    labels: Sequence[str],
    size: int | tuple[int, int],
    mean: Sequence[float],
    std: Sequence[float],
    resize: str = "stretch",
    overwrite: bool = False,
) -> Card:
    """`module` takes a batch of normalized RGB images, channels first, and gives a score for each class.

    `size` is a side, or width and height. `mean` and `std` are of pixels scaled to 0..1.
    The module is left as it is.
    """
    width, height = (size, size) if isinstance(size, int) else size
    notes = {"source": type(module).__name__}
    draft = Card(out.stem, tuple(labels), Geometry(width, height, resize), 0, notes=notes)
    content, card = export_content(module, draft, Normalization.of(mean, std))
    save(content, out, overwrite)
    return card


def export_content(module: torch.nn.Module, draft: Card, normalization: Normalization) -> tuple[bytes, Card]:
    """The file's content, and its card: `draft` with the cost and self-test filled in."""
    module = copy.deepcopy(module).to("cpu", torch.float32).eval()
    geometry = draft.geometry
    probes = probe_images(geometry)
    inputs = normalized(torch.from_numpy(probes), normalization).contiguous()
    exported = io.BytesIO()
    try:
        with torch.no_grad(), warnings.catch_warnings():
            # The tracing exporter warns that it is old, but it is far quicker and needs no other package.
            warnings.simplefilter("ignore")
            output = module(inputs)
            torch.onnx.export(
                module,
                (inputs[:1],),
                exported,  # type: ignore[arg-type,unused-ignore]
                dynamo=False,
                opset_version=_OPSET,
                input_names=["pixels"],
                dynamic_axes={"pixels": {0: "batch"}},
            )
    except Exception as cause:  # The module is anyone's code.
        raise ModelError(
            f"The module cannot be exported for {tuple(inputs.shape)}: {one_line(cause)}"
        ) from cause
    network = onnx.load_model_from_string(exported.getvalue())
    content, card = convert(network, draft, normalization, (geometry.width, geometry.height))
    while not isinstance(output, torch.Tensor):
        output = next(iter(output.values() if isinstance(output, dict) else output))
    expected = _probabilities(output.reshape(len(probes), -1), card.notes["network_output"])
    actual = Model(content, threads=1).run(probes)
    if expected.shape != actual.shape or not np.allclose(expected, actual, atol=_DIFFERENCE_MAX):
        raise ModelError(
            "The exported model does not give torch's output: "
            "make the module return its scores first, with no randomness and no branch on pixel values."
        )
    return content, card


def normalized(pixels: torch.Tensor, normalization: Normalization) -> torch.Tensor:
    """uint8 (n, height, width, 3) to what a module takes, as the exported graph does it."""
    mean, std = torch.tensor([normalization.mean, normalization.std], device=pixels.device) * 255
    return torch.div(pixels.float() - mean, std).permute(0, 3, 1, 2)


def _probabilities(scores: torch.Tensor, activation: str) -> Array:
    if scores.shape[1] == 1:
        second = scores if activation == "sigmoid" else scores.sigmoid()
        scores = torch.cat([1 - second, second], dim=1)
    elif activation in ("logits", "log-softmax"):
        scores = scores.softmax(dim=1)
    return np.asarray(scores / scores.sum(dim=1, keepdim=True))
