"""From a network's name to a torch module, using only code that is already on this machine."""

import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path

from torch import nn

from edgenode.errors import ModelError
from edgenode.learning.config import ModelSpec
from edgenode.models.extras import require_extra
from edgenode.models.training import architectures
from edgenode.text import one_line

TIMM_PREFIX = "timm:"


def build(spec: ModelSpec, modules: Mapping[str, Path]) -> nn.Module:
    name, classes = spec.architecture, len(spec.classes)
    if name in modules:
        return _build_own(modules[name], classes, spec.size)
    if name.startswith(TIMM_PREFIX):
        return _build_timm(name.removeprefix(TIMM_PREFIX), classes, spec.size)
    if name not in architectures.ARCHITECTURES:
        raise ModelError(
            f"There is no architecture {name!r} here: choose from {', '.join(architectures.ARCHITECTURES)}, "
            "or name its file in the table of modules."
        )
    return architectures.build(name, classes, spec.size, spec.width)


def _build_timm(name: str, classes: int, size: int) -> nn.Module:
    """Its weights come from the coordinator, so a learner never calls the hub."""
    require_extra("hub", "Training a hub model")
    import timm

    # timm would fetch a name that has a prefix, such as "hf-hub:".
    if not name.isidentifier() or not timm.is_model(name):
        raise ModelError(f"This machine's timm has no architecture {name!r}: upgrade timm.")
    settings = timm.get_pretrained_cfg(name)
    sized = {"img_size": size} if settings and settings.fixed_input_size else {}
    module: nn.Module = timm.create_model(name, num_classes=classes, exportable=True, **sized)  # type: ignore[arg-type,unused-ignore]
    return module


def _build_own(path: Path, classes: int, size: int) -> nn.Module:
    found = importlib.util.spec_from_file_location(f"edgenode_module_{path.stem}", path)
    if found is None or found.loader is None or not path.is_file():
        raise ModelError(f"{path} is not a Python file: name one that defines build(classes, size).")
    try:
        source = sys.modules[found.name] = importlib.util.module_from_spec(found)
        found.loader.exec_module(source)
        module = source.build(classes, size)
    except Exception as cause:  # The file is anyone's code.
        raise ModelError(f"build(classes, size) in {path} failed: {one_line(cause)}") from None
    if not isinstance(module, nn.Module) or not list(module.parameters()):
        raise ModelError(f"build(classes, size) in {path} must give a torch.nn.Module that has parameters.")
    return module
