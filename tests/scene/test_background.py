import numpy as np
import pytest
from PIL import Image

from edgenode.scene.scene import Scene
from edgenode.scene.sight import BLACK, FOGGED, FROZEN, WHITE
from tests.scene.landscapes import landscape, overlaps, painted, photos

VIEW, PLUME, SMOKE = landscape(1), (200, 140, 216, 156), (190, 190, 190)
SHAKES = [(0, 0), (3, -2), (-4, 1), (2, 5), (-1, -3)]


def looks(views, gap_s=60):
    scene = Scene()
    return [scene.look(photo, number * gap_s, 60) for number, photo in enumerate(photos(views))]


def strong_regions(look):
    comparison = look.comparison
    found = sorted(comparison.proposals, key=lambda each: -each.strength)
    return [comparison.in_frame(each.box) for each in found if each.strength >= 8]


def shadow(view, frame):
    across = np.arange(view.shape[1])[None, :, None]
    return view * (1 - 0.3 * np.exp(-(((across - 14 * frame) / 70) ** 2)))


UPSETS = {
    "nothing": lambda view, frame: view,
    "dawn": lambda view, frame: view * (0.3 + 0.03 * frame),
    "exposure steps": lambda view, frame: view * (1, 0.7, 1.15)[frame // 4 % 3],
    "cloud shadow": shadow,
    "shake": lambda view, frame: np.roll(view, SHAKES[frame % 5], (0, 1)),
    "night mode": lambda view, frame: view if frame < 16 else view.mean(2, keepdims=True).repeat(3, 2),
    "a move": lambda view, frame: landscape(2) if frame < 16 else view,
    "a nudge": lambda view, frame: np.roll(view, 9, 1) if frame < 10 else view,
}


@pytest.mark.parametrize("gap_s", [1, 60])
@pytest.mark.parametrize("upset", UPSETS)
def test_a_faint_plume_is_the_strongest_change_whatever_else_happens(upset, gap_s):
    views = [VIEW] * 23 + [painted(VIEW, PLUME, SMOKE, 0.3)] * 2
    *_, before, first, second = looks([UPSETS[upset](view, at) for at, view in enumerate(views)], gap_s)
    assert not any(overlaps(region, PLUME) for region in strong_regions(before))
    for look in (first, second):
        region = strong_regions(look)[0]
        assert overlaps(region, PLUME) and region.area < 4 * 16 * 16


@pytest.mark.parametrize(("frames", "gap_s"), [(120, 60), (600, 1)])
def test_a_slow_plume_does_not_fade_into_the_background(frames, gap_s):
    views = (painted(VIEW, PLUME, SMOKE, 0.8 * at / frames) for at in range(frames))
    for look in looks(views, gap_s)[frames // 2 :: 10]:
        assert any(overlaps(look.comparison.in_frame(each.box), PLUME) for each in look.comparison.proposals)


def test_a_region_is_in_the_pixels_of_a_large_frame():
    view, plume = landscape(3, (3200, 1800)), (2900, 1500, 2950, 1550)
    *_, look = looks([view] * 4 + [painted(view, plume, SMOKE)])
    assert look.comparison.size == (1600, 900)
    assert np.abs(np.array(strong_regions(look)[0]) - plume).max() <= 32


@pytest.mark.parametrize(
    ("view", "blindness"),
    [
        (VIEW * 0.02, BLACK),
        (VIEW * 0 + 253, WHITE),
        (VIEW * 0 + 150, FOGGED),
        (VIEW * 0.1 + 170, FOGGED),
        # A printed clock shows through anything.
        (painted(VIEW * 0, (4, 4, 120, 16), (255, 255, 255)), BLACK),
        (painted(VIEW * 0, (150, 150, 156, 156), (255, 140, 0)), None),
        (VIEW * 0.3, None),
        (VIEW * 0.5 + 90, None),
        (VIEW * 0 + (250, 0, 0), None),
    ],
)
def test_what_is_blind(view, blindness):
    look = looks([VIEW] * 3 + [view])[-1]
    assert (look if isinstance(look, str) else None) == blindness


def test_a_flame_in_a_black_night_is_a_change():
    flame = (150, 150, 158, 158)
    *_, look = looks([VIEW] * 3 + [VIEW * 0] * 3 + [painted(VIEW * 0, flame, (255, 140, 0))])
    assert overlaps(strong_regions(look)[0], flame)


def test_a_frozen_picture_is_seen_through_its_running_clock():
    scene, photo, found = Scene(frozen_s=30), next(photos([VIEW])), []
    for second in range(40):
        clock = painted(np.asarray(photo, np.float32), (second, 2, second + 9, 12), (255, 255, 255))
        found.append(scene.look(Image.fromarray(clock.astype(np.uint8)), second, 60) == FROZEN)
    assert found == [False] * 31 + [True] * 9


def test_a_camera_on_patrol_is_unsteady():
    assert looks([landscape(at % 4) for at in range(8)])[-1].is_unsteady
    assert not looks([VIEW] * 4 + [landscape(2)] * 4)[-1].is_unsteady
