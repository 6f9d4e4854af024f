"""`model import`: telling a file from a hub name, and what each needs."""

import re
from pathlib import Path

from edgenode.errors import ModelError, UsageError
from edgenode.models.extras import require_extra
from edgenode.models.labels import read_labels
from edgenode.models.normalization import Normalization
from edgenode.serving.card import Card

_HUB_NAME = re.compile(r"(hf[-_]hub:)?(\w[\w.-]*/)?\w[\w.-]*")
_FILE_SUFFIXES = (".onnx", ".ort", ".pt", ".pth", ".safetensors", ".h5", ".keras", ".tflite", ".pb")


def import_model(
    source: str,
    out: Path,
    *,
    labels_file: Path | None = None,
    normalization: Normalization | None = None,
    size: int | None = None,
    resize: str | None = None,
    bgr: bool = False,
    overwrite: bool = False,
) -> Card:
    labels = read_labels(labels_file) if labels_file else None
    path = Path(source)
    if not path.exists():
        if not _HUB_NAME.fullmatch(source) or path.suffix.lower() in _FILE_SUFFIXES:
            raise ModelError(
                f"{source} does not exist: give an ONNX file, or a name such as timm/resnet18.a1_in1k."
            )
        if normalization or bgr:
            raise UsageError(
                "A hub model brings its own normalization: drop --mean, --std, --preset and --bgr."
            )
        require_extra("hub", "Importing from the hub")
        from edgenode.models.hub import import_hub

        return import_hub(source, out, labels=labels, size=size, resize=resize, overwrite=overwrite)
    if labels is None:
        raise UsageError("An ONNX file does not name its classes: give --labels FILE, with one name a line.")
    require_extra("onnx", "Importing an ONNX file")
    from edgenode.models.importer import import_onnx

    return import_onnx(
        path,
        out,
        labels=labels,
        mean=normalization.mean if normalization else None,
        std=normalization.std if normalization else None,
        size=size,
        resize=resize or "stretch",
        bgr=bgr,
        overwrite=overwrite,
    )
