"""What leaves a sender is pixels and nothing else, in few bytes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgenode import ImageError
from edgenode.images.decode import decode
from edgenode.images.plain import plain_size
from edgenode.images.preprocess import Geometry, as_ppm
from edgenode.images.shrink import InputSpec, finest_jpeg, shrink, small_form
from tests.images.files import SECRET, encoded, noise, reddish, tagged

VOTE = InputSpec(224)
SPECS = [
    VOTE,
    InputSpec(32),
    InputSpec.of([Geometry(32, 32)]),
    InputSpec.of([Geometry(384, 384, "crop", 0.9)]),
]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM", "AVIF", "HEIF"])
@pytest.mark.parametrize("size", [(40, 30), (200, 150), (900, 700)])
def test_no_metadata_survives_and_a_small_file_stays_small(kind, size):
    file = tagged(reddish(*size), kind)
    assert SECRET in file and not plain_size(file)
    for sent in filter(None, [small_form(file), *(shrink(file, spec) for spec in SPECS)]):
        assert SECRET not in sent and plain_size(sent)
        assert len(sent) <= max(12_400, 1.5 * len(file))
        assert (
            np.abs(Geometry(8, 8).load(sent).mean((0, 1)) - Geometry(8, 8).load(file).mean((0, 1))).max() < 8
        )


@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {}), ("L", {}), ("RGB", {"progressive": True}), ("RGB", {"restart_marker_rows": 1})],
)
def test_a_small_jpeg_loses_its_tags_and_not_one_level(mode, options):
    file = tagged(noise(120, 90).convert(mode), **options)
    assert shrink(file, VOTE) == small_form(file) == encoded(noise(120, 90).convert(mode), "JPEG", **options)


@pytest.mark.parametrize(
    "file",
    [
        tagged(reddish(120, 90), orientation=6),
        tagged(reddish(120, 90).convert("CMYK")),
        tagged(reddish(120, 90), keep_rgb=True),
    ],
    ids=["turned", "cmyk", "rgb"],
)
def test_tags_that_change_the_picture_are_applied_before_they_go(file):
    sent = shrink(file, VOTE)
    assert SECRET not in sent
    assert np.abs(np.asarray(decode(sent), int) - np.asarray(decode(file))).mean() < 2


@pytest.mark.parametrize("spec", [VOTE, InputSpec(512)])
def test_a_watchers_jpeg_is_not_compressed_again(spec):
    made = finest_jpeg(noise(spec.side * 4 // 3, spec.side))
    assert shrink(made, spec) == made


def test_a_thin_strip_is_squeezed_to_what_a_peer_takes():
    assert plain_size(shrink(encoded(reddish(65_000, 20)), VOTE)) == (32 * 224, 20)


def test_a_picture_of_too_many_pixels_is_not_plain():
    file = bytearray(encoded(noise(8, 8), "JPEG"))
    at = file.index(b"\xff\xc0") + 5
    for side, size in ((4096, (4096, 4096)), (4097, None), (0, None)):
        file[at : at + 4] = 2 * side.to_bytes(2, "big")
        assert plain_size(bytes(file)) == size


@given(st.sampled_from([encoded(noise(24, 16), "JPEG"), as_ppm(np.asarray(noise(5, 4)))]), st.data())
def test_a_damaged_file_is_sent_plain_or_not_at_all(file, data):
    at = data.draw(st.integers(0, len(file)))
    damaged = (
        file[:at] + data.draw(st.binary(max_size=4)) + file[at + data.draw(st.integers(0, 4)) :] + SECRET
    )
    try:
        sent = small_form(damaged) or shrink(damaged, VOTE)
    except ImageError:
        return
    assert plain_size(sent) and not sent.endswith(SECRET)


def test_a_small_jpeg_of_many_pixels_is_reduced():
    file = encoded(reddish(1600, 900), "JPEG", quality=20)
    assert len(file) < 48_000 and small_form(file) is None
    assert plain_size(shrink(file, VOTE)) == (398, 224)
