"""A torch module that takes flat weights, learns, and gives back the update. Every trainer uses this one."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import torch
from torch import nn

from edgenode.errors import ModelError
from edgenode.learning.config import ModelSpec, TrainingConfig
from edgenode.learning.samples import Samples
from edgenode.learning.weights import ModelWeights, from_arrays
from edgenode.models.export import normalized
from edgenode.models.normalization import Normalization
from edgenode.models.training.loop import Schedule, Trainer
from edgenode.text import one_line

# 256 images of 64 x 64. A layer's output is many times its input, so a batch is bounded in pixels.
_SCORING_BATCH_PIXELS = 2**20
_DTYPES = {"counters": torch.int64} | dict.fromkeys(("parameters", "statistics", "variances"), torch.float32)


class TorchModel:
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
            parts = torch.split(
                torch.from_numpy(weights.arrays[name]), [each.numel() for each in group] or [0]
            )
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
        """The update that `config` makes to `weights`."""
        self.load(weights)
        schedule = Schedule(
            config.epochs, config.batch_size, config.learning_rate, seed=seed, optimizer=config.optimizer
        )
        trainer = Trainer(
            self.module,
            samples.pixels,
            samples.labels,
            np.arange(len(samples)),
            self.normalization,
            schedule if config.augment else replace(schedule, flip=False, shift=0),
        )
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
    """FedProx (Li et al., 2020): adds the gradient of mu / 2 times the squared distance from the start."""
    start = parameter.detach().clone()
    return parameter.register_hook(lambda gradient: gradient + mu * (parameter.detach() - start))  # type: ignore[no-untyped-call,unused-ignore]
