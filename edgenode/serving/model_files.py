"""Sets of model files, one for each node."""

import re
from collections.abc import Sequence
from pathlib import Path

from edgenode.errors import ModelError
from edgenode.serving.card import Card, check_classes
from edgenode.serving.model import read_card, read_model_file


def find_models(path: Path) -> list[Path]:
    """A model file, or those in a folder, in the order that a person would number them."""
    if not path.is_dir():
        return [path]
    files = [
        file for file in path.iterdir() if file.suffix.lower() == ".onnx" and not file.name.startswith(".")
    ]
    if not files:
        raise ModelError(f"There is no .onnx file in {path}.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(12), file.name))


def shared_card(models: Sequence[Path]) -> Card:
    """The first model's card, whose task and classes all the others must have too."""
    cards = {model: read_card(read_model_file(model), str(model)) for model in dict.fromkeys(models)}
    first = cards[models[0]]
    for model, card in cards.items():
        try:
            check_classes(card, first.labels, str(models[0]), first.task)
        except ModelError as error:
            raise ModelError(f"{model} cannot be in this cluster. {error}") from None
    return first
