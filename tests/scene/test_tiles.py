import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edgenode.errors import ImageError
from edgenode.images.preprocess import Geometry
from edgenode.scene.tiles import tiles


@settings(max_examples=40)
@given(
    size=st.sampled_from([(192, 108), (108, 192), (100, 100), (400, 61)]),
    geometry=st.sampled_from(
        [Geometry(64, 64, "crop", 0.875), Geometry(64, 40, "crop", 0.7), Geometry(64, 64)]
    ),
    rows=st.integers(1, 2),
    place=st.tuples(*[st.sampled_from([0, 0.13, 0.5, 0.71, 1])] * 2),
)
def test_a_speck_anywhere_reaches_the_model(size, geometry, rows, place):
    frame = Image.new("RGB", size)
    left, top = (int(share * (side - 3)) for share, side in zip(place, size, strict=True))
    frame.paste("white", (left, top, left + 3, top + 3))
    assert any(geometry.fit(picture).max() > 20 for picture, _ in tiles(frame, [geometry], rows))


def test_a_frame_is_cut_only_for_a_reason():
    frame = Image.fromarray(np.zeros((108, 192, 3), np.uint8))
    assert [picture for picture, _ in tiles(frame, [Geometry(8, 8)])] == [frame]
    assert len(tiles(frame, [Geometry(8, 8), Geometry(8, 8, "crop", 0.875)])) == 2
    with pytest.raises(ImageError, match="tiles"):
        tiles(Image.new("RGB", (5000, 2)), [Geometry(8, 8, "crop")])
