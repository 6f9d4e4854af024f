"""The model that training starts from."""

from collections.abc import Sequence

import torch

from coordinator.job import ModelSettings
from edgenode import limits
from edgenode.errors import ModelError, SettingsError
from edgenode.learning import torch_modules
from edgenode.learning.config import ModelSpec
from edgenode.learning.torch_model import TorchModel
from edgenode.models.extras import require_extra


def initial_model(choice: ModelSettings, classes: Sequence[str], seed: int) -> TorchModel:
    torch.manual_seed(seed)
    try:
        if "/" in choice.architecture and choice.architecture not in choice.modules:
            return _from_hub(choice, tuple(classes))
        spec = ModelSpec(choice.architecture, tuple(classes), choice.size, choice.width)
        # On the meta device a network has shapes but takes no memory, so its size can be checked first.
        if choice.architecture not in choice.modules:
            with torch.device("meta"):
                _check_size(torch_modules.build(spec, {}))
        return TorchModel(_check_size(torch_modules.build(spec, choice.modules)), spec)
    except ModelError as error:
        raise SettingsError(f"model.architecture: {error}") from None


def _from_hub(choice: ModelSettings, classes: tuple[str, ...]) -> TorchModel:
    require_extra("hub", "Training a hub model")
    from edgenode.models import hub

    module = _check_size(hub.load_for_tuning(choice.architecture, len(classes), choice.size, frozen_share=0))
    settings: dict[str, str] = vars(module)["pretrained_cfg"]
    normalization = hub.normalization_of(module)
    name = torch_modules.TIMM_PREFIX + settings["architecture"]
    return TorchModel(
        module, ModelSpec(name, classes, choice.size, mean=normalization.mean, std=normalization.std)
    )


def _check_size(module: torch.nn.Module) -> torch.nn.Module:
    if sum(4 * tensor.numel() for tensor in module.state_dict().values()) >= limits.MODEL_MAX_BYTES:
        raise ModelError(
            f"The model is past the limit of {limits.MODEL_MAX_BYTES // limits.MIB:,} MiB: "
            "lower model.size or model.width."
        )
    return module
