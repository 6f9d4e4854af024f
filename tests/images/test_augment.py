import numpy as np
import pytest

from edgenode.images.augment import CANDIDATE_POLICIES, DEFAULT_POLICIES, TRANSFORMS, augment

PIXELS = np.random.default_rng(0).integers(20, 220, (24, 30, 3), np.uint8)


def test_the_candidates_are_the_papers_276_pairs_of_24_different_transforms():
    assert len(set(map(frozenset, CANDIDATE_POLICIES))) == 276
    assert (
        len({view.tobytes() for view in augment(PIXELS, [("identity", name) for name in TRANSFORMS])}) == 24
    )


def test_the_default_views_are_the_image_and_its_mirror():
    assert np.array_equal(augment(PIXELS, DEFAULT_POLICIES), [PIXELS, PIXELS[:, ::-1]])


def test_a_translation_moves_whole_pixels_and_mirrors_the_border():
    (view,) = augment(PIXELS, [("identity", "translate-x+")])
    assert np.array_equal(view, np.concatenate([PIXELS[:, 4:], PIXELS[:, :-5:-1]], axis=1))


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (200, 3), (32, 32)])
def test_every_view_has_the_images_shape(shape):
    views = augment(np.full((*shape, 3), 128, np.uint8), CANDIDATE_POLICIES)
    assert (views.shape, views.dtype) == ((276, *shape, 3), np.uint8)
    assert views.min() > 0
