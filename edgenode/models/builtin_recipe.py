"""Makes the built-in models and samples, with the code behind `edgenode model train`.

    python -m edgenode.models.builtin_recipe FASHION_MNIST_FOLDER OUT

The folder holds the data set's four .gz files, as Debian's dataset-fashion-mnist installs them.
"""

import argparse
import gzip
import shutil
import tempfile
from pathlib import Path

import numpy as np

from edgenode.images.dataset import Dataset
from edgenode.models.inspection import accuracy
from edgenode.models.training.ensemble import train_ensemble
from edgenode.models.training.options import TrainingOptions
from edgenode.serving.model import Model

CLASSES = (
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle boot",
)
_SAMPLES = 500
# Two families of network make different mistakes, which is what an ensemble lives on.
_OPTIONS = TrainingOptions(count=7, architectures=("cnn", "resnet6"), epochs=4, flip=False)


def read_fashion_mnist(folder: Path, split: str) -> Dataset:
    """`split` is "train" or "t10k"."""
    images = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28, 1).repeat(3, axis=3)
    return Dataset(folder, pixels, CLASSES, np.frombuffer(labels, np.uint8, offset=8).astype(np.intp))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    train, test = (read_fashion_mnist(arguments.data, split) for split in ("train", "t10k"))
    images, labels = np.asarray(test.images), test.labels_in(CLASSES)
    (arguments.out / "models").mkdir(parents=True)
    np.savez_compressed(
        arguments.out / "samples.npz", images=images[:_SAMPLES], labels=labels[:_SAMPLES], classes=CLASSES
    )
    answers = []
    with tempfile.TemporaryDirectory() as scratch:
        for trained in train_ensemble(train, Path(scratch), _OPTIONS).models:
            path = Path(shutil.copy(trained.file, arguments.out / "models"))
            answers.append(Model.load(path).run(images))
            print(f"{path.name}: {accuracy(answers[-1], labels):.2%} of the test images")
    print(f"Together: {accuracy(np.mean(answers, axis=0), labels):.2%}")


if __name__ == "__main__":
    main()
