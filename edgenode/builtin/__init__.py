"""Seven small Fashion-MNIST models and sample images, so that edgenode runs with nothing else at hand.

`python -m edgenode.models.builtin_recipe` makes them. CREDITS.md has the data's licence.
"""

from pathlib import Path

_FOLDER = Path(__file__).parent

SAMPLES: Path = _FOLDER / "samples.npz"


def model_paths() -> list[Path]:
    return sorted((_FOLDER / "models").glob("*.onnx"))
