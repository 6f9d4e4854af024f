"""Sets of model files, one for each node."""

import re
from collections.abc import Sequence
from pathlib import Path

from edgenode.errors import ModelError
from edgenode.serving.card import check_classes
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


def shared_classes(models: Sequence[Path]) -> tuple[str, ...]:
    """The first model's classes, which all the others must have too."""
    cards = {model: read_card(read_model_file(model), str(model)) for model in dict.fromkeys(models)}
    classes = cards[models[0]].labels
    for model, card in cards.items():
        try:
            check_classes(card, classes, str(models[0]))
        except ModelError as error:
            raise ModelError(f"{model} cannot be in this cluster. {error}") from None
    return classes
