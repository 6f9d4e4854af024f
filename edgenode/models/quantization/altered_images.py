"""Altered copies of images, which stand in for the photos that a data set lacks.

Ranges fitted to forests alone would clip a close-up of a striped shirt.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from edgenode.images.preprocess import Pixels


def altered(images: Pixels, seed: int) -> Pixels:
    random = np.random.default_rng(seed)
    return np.stack([np.asarray(_alter(Image.fromarray(image), random)) for image in images])


def _alter(image: Image.Image, random: np.random.Generator) -> Image.Image:
    width, height = image.size
    if random.random() < 0.5:
        zoom = random.uniform(0.35, 0.9)
        left, top = random.uniform(0, 1 - zoom, 2)
        box = (left * width, top * height, (left + zoom) * width, (top + zoom) * height)
        image = image.resize(image.size, Image.Resampling.BICUBIC, box)
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.TRANSPOSE).resize((width, height))
    if random.random() < 0.25:
        image = ImageOps.invert(image)
    if random.random() < 0.3:
        image = image.filter(ImageFilter.SHARPEN)
    if random.random() < 0.5:
        image = _with_shapes(image, random)
    channels = image.split()
    image = Image.merge("RGB", [channels[index] for index in random.permutation(3)])
    for enhancer in (ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Brightness):
        image = enhancer(image).enhance(2 ** random.uniform(-0.6, 0.8))
    return image


def _with_shapes(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Flat colours and hard edges, as on things that people make."""
    image = image.copy()
    draw = ImageDraw.Draw(image)
    for _ in range(random.integers(2, 12)):
        (left, right), (top, bottom) = np.sort(random.random((2, 2)) * np.array(image.size)[:, None])
        colour = tuple(random.choice([0, 128, 255], 3).tolist())
        shape = (draw.ellipse, draw.rectangle)[random.integers(2)]
        fill = colour if random.random() < 0.3 else None
        shape((left, top, right, bottom), fill, colour, int(random.integers(1, 5)))
    return image
