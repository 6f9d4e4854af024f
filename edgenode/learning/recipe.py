"""What to train and how: plain values, so that a task carries nothing executable."""

from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar

from edgenode.learning.settings import check_range

Recipe = TypeVar("Recipe", "Network", "Lesson")


@dataclass(frozen=True)
class Network:
    # A built-in name, the name of a local module, or "timm:" and one of timm's.
    architecture: str
    classes: tuple[str, ...]
    size: int
    width: float = 1.0
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.25, 0.25, 0.25)
    # A digest of the tensors' names and shapes, which shows whether two machines built the same thing.
    layout: str = ""


@dataclass(frozen=True)
class Lesson:
    """One learner's work in one round."""

    # With 0 nothing is trained, which measures what a round itself costs.
    epochs: int = 1
    batch_size: int = 64
    # AdamW warms up and then decays within each round. SGD keeps one rate, as in Drainakis et al.
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = 0.003
    # FedProx's pull towards the round's starting weights.
    proximal_mu: float = 0.0
    # Random flips and small shifts.
    augment: bool = False

    def __post_init__(self) -> None:
        check_range("epochs", self.epochs, 0, 1000)
        check_range("batch_size", self.batch_size, 4, 65_536)
        check_range("learning_rate", self.learning_rate, 1e-9, 10)
        check_range("proximal_mu", self.proximal_mu, 0, 1000)


def from_wire(kind: type[Recipe], message: Any) -> Recipe:
    values: dict[str, Any] = {}
    for field in fields(kind):
        value = getattr(message, field.name)
        values[field.name] = value if isinstance(value, (str, int, float)) else tuple(value)
    return kind(**values)
