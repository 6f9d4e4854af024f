"""The model as a torch module. Learners, the coordinator and studies all build and train it with this."""

import hashlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import nn

from edgenode.errors import ModelError
from edgenode.images.preprocess import Geometry
from edgenode.learning.config import ModelSpec, TrainingConfig
from edgenode.learning.samples import Samples
from edgenode.learning.weights import ModelWeights, from_arrays
from edgenode.models.export import export_content, normalized
from edgenode.models.extras import require_extra
from edgenode.models.normalization import Normalization
from edgenode.models.training import architectures
from edgenode.models.training.loop import Schedule, Trainer
from edgenode.serving.card import Card
from edgenode.text import one_line

TIMM_PREFIX = "timm:"
# 256 images of 64 x 64. A layer's output is many times its input, so a batch is bounded in pixels.
_SCORING_BATCH_PIXELS = 2**20
_DTYPES = {"counters": torch.int64} | dict.fromkeys(("parameters", "statistics", "variances"), torch.float32)


class TorchModel:
    """A torch module that is trained, scored or exported at whatever weights it is given."""

    def __init__(self, module: nn.Module, spec: ModelSpec) -> None:
        self.module = module
        self.normalization = Normalization.of(spec.mean, spec.std)
        shapes = [(name, tuple(tensor.shape)) for name, tensor in module.state_dict().items()]
        self.spec = msgspec.structs.replace(spec, layout=hashlib.sha256(repr(shapes).encode()).hexdigest())
        if spec.layout not in ("", self.spec.layout):
            raise ModelError(
                f"The network {spec.architecture!r} has other layers here than on the coordinator: "
                "give both the same version of it."
            )

    def weights(self) -> ModelWeights:
        flat = {
            name: torch.cat([torch.empty(0, dtype=_DTYPES[name]), *(each.flatten().cpu() for each in group)])
            for name, group in self._groups().items()
        }
        return from_arrays({name: values.to(_DTYPES[name]).numpy() for name, values in flat.items()})

    def load(self, weights: ModelWeights) -> None:
        for name, group in self._groups().items():
            sizes = [each.numel() for each in group] or [0]
            parts = torch.split(torch.from_numpy(weights.arrays[name]), sizes)
            for tensor, part in zip(group, parts, strict=False):
                tensor.copy_(part.view(tensor.shape))

    def train(
        self,
        weights: ModelWeights,
        samples: Samples,
        config: TrainingConfig,
        seed: int,
        on_step: Callable[[int], None] | None = None,
    ) -> ModelWeights:
        """The update that training makes to `weights`."""
        self.load(weights)
        schedule = Schedule(
            config.epochs, config.batch_size, config.learning_rate, seed=seed, optimizer=config.optimizer
        )
        if not config.augment:
            schedule = replace(schedule, flip=False, shift=0)
        indices = np.arange(len(samples))
        trainer = Trainer(self.module, samples.pixels, samples.labels, indices, self.normalization, schedule)
        pulled = [each for each in self.module.parameters() if config.proximal_mu and each.requires_grad]
        hooks = [_add_proximal_term(parameter, config.proximal_mu) for parameter in pulled]
        try:
            for _ in range(config.epochs):
                trainer.run_epoch(on_step)
        except ModelError:
            raise ModelError("Training diverged: lower training.learning_rate.") from None
        except (RuntimeError, ValueError, IndexError) as cause:
            raise ModelError(f"Training failed: {one_line(cause)}") from None
        finally:
            for hook in hooks:
                hook.remove()
        return weights.update_to(self.weights())

    def accuracy(self, weights: ModelWeights, samples: Samples) -> float:
        self.load(weights)
        self.module.eval()
        device, answers = next(self.module.parameters()).device, []
        batch = max(1, _SCORING_BATCH_PIXELS // self.spec.size**2)
        try:
            with torch.inference_mode():
                for start in range(0, len(samples), batch):
                    pixels = torch.tensor(samples.pixels[start : start + batch], device=device)
                    answers.append(self.module(normalized(pixels, self.normalization)).argmax(dim=1).cpu())
        except (RuntimeError, ValueError, IndexError) as cause:
            raise ModelError(f"The model cannot be run on these images: {one_line(cause)}") from None
        return float(np.mean(torch.cat(answers).numpy() == samples.labels))

    def export(self, weights: ModelWeights, name: str) -> bytes:
        """The model file that a node can serve."""
        self.load(weights)
        geometry = Geometry(self.spec.size, self.spec.size)
        draft = Card(name, self.spec.classes, geometry, 0, notes={"source": self.spec.architecture})
        return export_content(self.module, draft, self.normalization)[0]

    def _groups(self) -> dict[str, list[torch.Tensor]]:
        groups: dict[str, list[torch.Tensor]] = {name: [] for name in _DTYPES}
        groups["parameters"] = [parameter.detach() for parameter in self.module.parameters()]
        stored = self.module.state_dict()
        for name, buffer in self.module.named_buffers():
            if name in stored:
                kind = "variances" if name.endswith("running_var") else "statistics"
                groups[kind if buffer.is_floating_point() else "counters"].append(buffer)
        return groups


def _add_proximal_term(parameter: torch.Tensor, mu: float) -> Any:
    """Adds the gradient of mu / 2 times the squared distance from the start."""
    start = parameter.detach().clone()
    return parameter.register_hook(lambda gradient: gradient + mu * (parameter.detach() - start))  # type: ignore[no-untyped-call,unused-ignore]


def build_module(spec: ModelSpec, modules: Mapping[str, Path]) -> nn.Module:
    """From an architecture's name, using only code that is already on this machine."""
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
