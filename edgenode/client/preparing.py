"""From what a caller hands over to the bytes that a node is sent."""

import hashlib
import os
from pathlib import Path

import numpy as np
from PIL import Image

from edgenode.client.request import Photo, Request
from edgenode.errors import ImageError, UsageError
from edgenode.images import decode, shrink
from edgenode.images.preprocess import Pixels
from edgenode.images.shrink import UNSHRUNK_MAX_BYTES, InputSpec
from edgenode.options import CONSENSUS

ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | Pixels


def take(source: ImageSource, request: Request, spec: InputSpec) -> None:
    """Set the request's `image` if it can go as it is, and else its `photo`.

    Either is a copy, since the caller may reuse its buffer. Only a large file is left to be read later.
    """
    if isinstance(source, np.ndarray):
        if source.ndim < 2 or _is_small(source.shape[1], source.shape[0], spec):
            _set_image(request, shrink.as_ppm(source))
        else:
            request.photo = Image.fromarray(shrink.as_rgb(source))
    elif isinstance(source, bytes | bytearray | memoryview):
        if len(content := bytes(source)) <= UNSHRUNK_MAX_BYTES:
            _set_image(request, content)
        else:
            request.photo = content
    elif isinstance(source, str | os.PathLike):
        request.file, path = os.fspath(source), Path(source)
        if decode.file_size(path) <= UNSHRUNK_MAX_BYTES:
            take(decode.read_file(path), request, spec)
        else:
            request.photo = path
    elif isinstance(source, Image.Image):
        picture = decode.as_seen(source)
        if _is_small(*picture.size, spec):
            _set_image(request, shrink.unchanged(picture))
        else:
            request.photo = picture
    else:
        raise ImageError(
            f"An image is a path, bytes, a PIL image or a uint8 array, not {type(source).__name__}."
        )


def shrink_photo(request: Request, photo: Photo, spec: InputSpec, origin_is_here: bool) -> None:
    original = decode.read_file(photo) if isinstance(photo, Path) else photo
    # A node with no model advises nothing, and will say why it has none.
    if request.options.mode == CONSENSUS or not spec.short_side:
        image = shrink.shrink(original, spec.for_a_vote())
    elif request.reduced_for:
        # The first try was outdated. No node refuses the whole frame.
        image, request.reduced_for = shrink.shrink(original, InputSpec(spec.short_side)), None
    elif reduced := shrink.reduce(original, spec):
        # An origin on this device packs only what has to leave it.
        image = shrink.unchanged(reduced) if origin_is_here else shrink.pack(reduced)
        request.reduced_for = spec
    else:
        image = shrink.unchanged(original)
    # Pixels are no file that anyone could show to `verify`, so what is sent counts as their original.
    _set_image(request, image, original if isinstance(original, bytes) else None)


def check_many(images: object) -> None:
    if isinstance(images, str | bytes | os.PathLike | Image.Image):
        raise UsageError("classify_many takes several images: put this one in a list, or call classify.")


def _set_image(request: Request, image: bytes, original: bytes | None = None) -> None:
    decode.check_size(len(image))
    request.image = image
    if request.options.mode == CONSENSUS:
        request.original_digest = hashlib.sha256(original or image).digest()


def _is_small(width: int, height: int, spec: InputSpec) -> bool:
    return 3 * width * height < UNSHRUNK_MAX_BYTES or min(width, height) <= spec.short_side
