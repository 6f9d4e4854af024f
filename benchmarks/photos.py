"""Large photos made from small ones, and what shrinking them for travel does to a model's answers.

python -m benchmarks.photos MODEL.onnx --photos FOLDER [--large FOLDER] [--count N]
"""

import argparse
import io
import random
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.ratios import print_table
from edgenode.images.dataset import find_images
from edgenode.images.decode import decode
from edgenode.images.preprocess import as_ppm
from edgenode.images.shrink import InputSpec, reduce, shrink
from edgenode.limits import IMAGE_MAX_PIXELS
from edgenode.serving.model import Model


def _jpeg(picture):
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=90)
    return file.getvalue()


def _pictures(folder, count, seed):
    paths, chance = find_images(folder), random.Random(seed)
    chosen = chance.sample(paths, count) if count <= len(paths) else chance.choices(paths, k=count)
    return (decode(path.read_bytes()) for path in chosen)


def enlarged(folder, size, count, seed=0):
    """With a sensor's noise, without which the files would be too easy to decode."""
    noise = np.random.default_rng(seed).integers(-4, 5, (size[1], size[0], 1), np.int16)
    pictures = (
        np.asarray(each.resize(size, Image.Resampling.BILINEAR)) for each in _pictures(folder, count, seed)
    )
    return [_jpeg(Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))) for pixels in pictures]


def mosaics(folder, count, columns=6, rows=4, side=250):
    for seed in range(count):
        sheet = Image.new("RGB", (columns * side, rows * side))
        for place, picture in enumerate(_pictures(folder, columns * rows, seed)):
            sheet.paste(picture.resize((side, side)), (place % columns * side, place // columns * side))
        yield _jpeg(sheet)


def crops(folder, count):
    chance = random.Random(0)
    for picture in _pictures(folder, count, 0):
        width, height = (int(side * chance.uniform(0.5, 1)) for side in picture.size)
        left, top = chance.randint(0, picture.width - width), chance.randint(0, picture.height - height)
        yield _jpeg(picture.crop((left, top, left + width, top + height)))


def changes(model, files):
    """Against preprocessing at full size, for each way that a photo reaches a model."""
    geometry, chance = model.card.geometry, np.random.default_rng(0)
    spec = InputSpec.of([geometry])
    full = [geometry.fit(decode(file, most_pixels=IMAGE_MAX_PIXELS)) for file in files]
    ways = {
        "to a node on the same device": [as_ppm(np.asarray(reduce(file, spec))) for file in files],
        "to another device": [shrink(file, spec) for file in files],
        "to a vote": [shrink(file, spec.for_a_vote()) for file in files],
    }
    inputs = {way: list(map(geometry.load, sent)) for way, sent in ways.items()}
    inputs["not shrunk, with noise of one level in 255"] = [
        (each + chance.integers(-1, 2, each.shape)).clip(0, 255).astype(np.uint8) for each in full
    ]
    expected = model.run(np.stack(full)).argmax(axis=1)
    return {
        way: f"{(model.run(np.stack(pixels)).argmax(axis=1) != expected).sum()} of {len(files)}"
        for way, pixels in inputs.items()
    } | {"most bytes sent": f"{max(map(len, ways['to another device'] + ways['to a vote'])):,}"}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--photos", type=Path, required=True, help="small photos, to enlarge and to tile")
    parser.add_argument("--large", type=Path, help="large photos, to crop")
    parser.add_argument("--count", type=int, default=200)
    arguments = parser.parse_args()
    sets = {
        "enlarged to 1080p": enlarged(arguments.photos, (1920, 1080), arguments.count),
        "enlarged to 12 MP": enlarged(arguments.photos, (4000, 3000), arguments.count // 10, seed=1),
        "mosaics": list(mosaics(arguments.photos, arguments.count // 2)),
        "crops": list(crops(arguments.large, arguments.count // 2)) if arguments.large else [],
    }
    for model in map(Model.load, arguments.models):
        print(f"\n{model.card.name}: photos whose top class changed")
        counts = {name: changes(model, files) for name, files in sets.items() if files}
        print_table(
            ["", *counts], ([way, *(each[way] for each in counts.values())] for way in counts["mosaics"])
        )


if __name__ == "__main__":
    main()
