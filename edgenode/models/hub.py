"""Pretrained models from the Hugging Face hub, through timm."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# The hub's client reads this when it is first imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import timm
import torch
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

from edgenode.errors import ModelError, UsageError
from edgenode.images.preprocess import INTERPOLATIONS, Geometry
from edgenode.models.export import export_content
from edgenode.models.model_file import save
from edgenode.models.normalization import Normalization
from edgenode.serving.card import Card
from edgenode.text import one_line

# timm reports each layer that it replaces, and the client that a token would raise its rate limit.
for _name in ("timm", "huggingface_hub"):
    logging.getLogger(_name).setLevel(logging.ERROR)


def import_hub(
    name: str,
    out: Path,
    *,
    labels: Sequence[str] | None = None,
    size: int | None = None,
    resize: str | None = None,
    overwrite: bool = False,
) -> Card:
    """Labels, size and resizing are the model's own unless they are given."""
    module = load_pretrained(name)
    settings = module.pretrained_cfg
    _, height, width = settings["input_size"]
    crop = resize != "stretch"
    geometry = Geometry(
        size or width,
        size or height,
        "crop" if crop else "stretch",
        min(settings.get("crop_pct", 1.0), 1.0) if crop else 1.0,
        settings["interpolation"] if settings["interpolation"] in INTERPOLATIONS else "bicubic",
    )
    notes = {"source": name} | ({"licence": settings["license"]} if settings.get("license") else {})
    draft = Card(
        name.rpartition("/")[2], tuple(labels or _own_labels(name, module)), geometry, 0, notes=notes
    )
    content, card = export_content(module, draft, normalization_of(module))
    save(content, out, overwrite)
    return card


def load_for_tuning(name: str, classes: int, side: int, frozen_share: float) -> Any:
    """The model with a new last layer, and the first `frozen_share` of its layers held fixed."""
    module = load_pretrained(name, num_classes=classes)
    if module.pretrained_cfg.get("fixed_input_size"):
        module = load_pretrained(name, num_classes=classes, img_size=side)
    layers = [layer for layer in module.modules() if any(True for _ in layer.parameters(recurse=False))]
    for layer in layers[: round(len(layers) * frozen_share)]:
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad = False
    # timm's random last layer starts with large scores, whose first gradients would damage the features.
    for parameter in module.get_classifier().parameters():
        torch.nn.init.zeros_(parameter)
    return module


def load_pretrained(name: str, **changes: Any) -> Any:
    """`changes` are arguments of `timm.create_model`."""
    repository = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    identifier = f"hf-hub:{repository}" if "/" in repository else repository
    try:
        return timm.create_model(identifier, pretrained=True, exportable=True, **changes)
    except Exception as cause:  # timm passes on the errors of the hub's client and of its HTTP library.
        raise ModelError(
            f"{name} cannot be fetched as a timm model: check the name (such as timm/resnet18.a1_in1k) "
            f"and the network. The cause: {one_line(cause)}"
        ) from None


def normalization_of(module: Any) -> Normalization:
    return Normalization.of(module.pretrained_cfg["mean"], module.pretrained_cfg["std"])


def _own_labels(name: str, module: torch.nn.Module) -> list[str]:
    settings: Any = module.pretrained_cfg
    if names := settings.get("label_names"):
        return [str(label) for label in names]
    subset = infer_imagenet_subset(module)
    if subset is None:
        raise UsageError(f"{name} does not name its classes: give --labels FILE, with one name a line.")
    imagenet: Any = ImageNetInfo(subset)
    synsets = imagenet.label_names()
    names = [imagenet.label_name_to_description(synset).split(",")[0].strip() for synset in synsets]
    # ImageNet has a crane that flies and one that lifts. Their WordNet ids tell them apart.
    counts = Counter(names)
    return [
        label if counts[label] == 1 else f"{label} ({synset})"
        for label, synset in zip(names, synsets, strict=True)
    ]
