"""Made-up views of a fixed camera: green hills under a blue sky, with a sensor's noise."""

import numpy as np
from PIL import Image

SIZE = (320, 240)
RED = (250, 0, 0)


def landscape(seed, size=SIZE):
    random, (width, height) = np.random.default_rng(seed), size

    def texture(cells):
        coarse = random.normal(0, 1, (cells * height // width, cells)).astype(np.float32)
        return np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))[..., None]

    ground = np.array([55, 125, 50]) * (1 + 0.12 * texture(12) + 0.12 * texture(64))
    is_sky = np.arange(height)[:, None, None] < height * (0.3 + 0.03 * texture(8)[:1])
    return np.where(is_sky, np.array([110, 150, 215]), ground).astype(np.float32)


def painted(view, box, colour=RED, opacity=1.0):
    left, top, right, bottom = box
    view = view.copy()
    view[top:bottom, left:right] += opacity * (np.array(colour) - view[top:bottom, left:right])
    return view


def photos(views, seed=0):
    random = np.random.default_rng(seed)
    for view in views:
        noise = 2 * random.standard_normal((*view.shape[:2], 1), np.float32)
        yield Image.fromarray(np.clip(view + noise, 0, 255).astype(np.uint8))


def write_photos(folder, views):
    folder.mkdir(parents=True)
    for number, photo in enumerate(photos(views)):
        photo.save(folder / f"{number}.jpg", quality=92)
    return folder


def overlaps(first, second):
    return all(max(first[at], second[at]) < min(first[at + 2], second[at + 2]) for at in (0, 1))
