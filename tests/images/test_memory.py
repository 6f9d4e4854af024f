"""Decoding stays within its memory, or refuses."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from edgenode import ImageError
from edgenode.images.decode import decode, decode_frame, read_exif, reduction
from tests.images.files import SECRET, encoded, reddish, tagged

PROGRAM = """
import re, sys
from concurrent.futures import ThreadPoolExecutor
from edgenode.images.decode import decode

def peak_kb():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

file, before = sys.stdin.buffer.read(), peak_kb()
list(ThreadPoolExecutor(3).map(lambda _: decode(file).size, range(3)))
print((peak_kb() - before) // 1000)
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="Peak memory is read from /proc.")
@pytest.mark.parametrize(
    ("mode", "size", "kind", "options"),
    [
        ("RGBA", (6000, 6000), "PNG", {"compress_level": 1}),
        ("RGB", (9248, 6936), "JPEG", {"progressive": True}),
        ("RGB", (4032, 3024), "WEBP", {"method": 0}),
    ],
)
def test_threads_that_decode_at_once_share_one_budget(mode, size, kind, options):
    file = encoded(Image.new(mode, size), kind, **options)
    done = subprocess.run([sys.executable, "-c", PROGRAM], input=file, capture_output=True, check=True)
    assert int(done.stdout) < 300


def test_what_would_take_too_much_is_refused_by_its_header():
    file = bytearray(encoded(Image.new("CMYK", (8, 8)), "JPEG", progressive=True))
    at = file.index(b"\xff\xc2") + 5
    file[at : at + 4] = 2 * (8000).to_bytes(2, "big")
    with pytest.raises(ImageError, match=r"8000x8000 JPEG would take 5\d\d MB to decode.*scale it down"):
        decode(bytes(file), 32)
    with pytest.raises(ImageError, match="65,535 pixels a side"):
        decode(encoded(Image.new("1", (1, 70_000))))
    frames = [Image.new("L", (2100, 2100), level) for level in (0, 9)]
    with pytest.raises(ImageError, match="save its first frame alone"):
        decode(encoded(frames[0], save_all=True, append_images=frames[1:]))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_picture_that_is_reduced_in_bands_is_the_whole_one_reduced(mode, orientation):
    picture = reddish(900, 600).convert(mode)
    picture.getexif()[0x0112] = orientation
    found = decode(tagged(picture, "PNG", orientation, compress_level=0), most_pixels=100_000)
    assert reduction(found) == 3 and len(found.info) == 1
    assert np.array_equal(found, ImageOps.exif_transpose(picture).convert("RGB").reduce(3))


@pytest.mark.parametrize(("size", "factor"), [((2560, 1440), 1), ((3840, 2160), 2), ((4032, 3024), 3)])
def test_a_large_frame_is_kept_at_its_backgrounds_size(size, factor):
    frame = decode_frame(encoded(Image.new("RGB", size), "JPEG"))
    assert (reduction(frame), frame.size) == (factor, (size[0] // factor, size[1] // factor))


def test_tags_after_a_pngs_pixels_are_read_without_them():
    file = tagged(reddish(40, 30), "PNG")
    start, pixels, end = (file.index(name) - 4 for name in (b"eXIf", b"IDAT", b"IEND"))
    spoilt = file[pixels : pixels + 8] + bytes(end - pixels - 8)
    assert read_exif(file[:start] + spoilt + file[start:pixels] + file[end:])[0x010E] == SECRET.decode()
