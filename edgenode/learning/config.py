"""What to train and how: plain values, so that a task carries nothing executable."""

from typing import Annotated, Any, Literal, TypeVar

from edgenode.settings.toml import SettingsTable, between, build

Recipe = TypeVar("Recipe", "ModelSpec", "TrainingConfig")


class ModelSpec(SettingsTable, frozen=True):
    # A built-in name, the name of a local module, or "timm:" and one of timm's.
    architecture: str
    classes: tuple[str, ...]
    size: int
    width: float = 1.0
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.25, 0.25, 0.25)
    # A digest of the tensors' names and shapes, which shows whether two machines built the same thing.
    layout: str = ""


class TrainingConfig(SettingsTable, frozen=True):
    """One learner's work in one round."""

    # With 0 nothing is trained, which measures what a round itself costs.
    epochs: Annotated[int, between(0, 1000)] = 1
    batch_size: Annotated[int, between(4, 65_536)] = 64
    # AdamW warms up and then decays within each round. SGD keeps one rate, as in Drainakis et al.
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: Annotated[float, between(1e-9, 10)] = 0.003
    # FedProx's pull towards the round's starting weights.
    proximal_mu: Annotated[float, between(0, 1000)] = 0.0
    # Random flips and small shifts.
    augment: bool = False


def from_wire(kind: type[Recipe], message: Any) -> Recipe:
    values: dict[str, Any] = {}
    for key in kind.__struct_fields__:
        value = getattr(message, key)
        values[key] = value if isinstance(value, (str, int, float)) else tuple(value)
    return build(kind, values)
