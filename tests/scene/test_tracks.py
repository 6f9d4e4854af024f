import pytest

from edgenode.scene.boxes import Box
from edgenode.scene.scoring import AlertSpan, replay, score
from edgenode.scene.tracks import EventRules, Observation, Sighting

SIZE = (640, 480)
LEFT, RIGHT, WHOLE = Box(50, 200, 90, 240), Box(500, 200, 540, 240), Box(0, 0, *SIZE)
LEVELS = {"#": 0.9, "+": 0.4, ".": 0.1}


def spans(places, times=None, gap_s=1, step_s=0, **rules):
    """`places` gives a sign for each frame. A space in the first is a blind frame."""
    observations = []
    for frame, signs in enumerate(zip(*places.values(), strict=True)):
        seen = [
            Sighting(box, LEVELS.get(sign, 0), box != WHOLE) for box, sign in zip(places, signs, strict=True)
        ]
        time_s = times[frame] if times else frame * gap_s
        observations.append(Observation(seen, SIZE, time_s, step_s, is_blind=signs[0] == " "))
    return [(each.start, each.end, each.region) for each in replay(observations, EventRules(**rules))]


@pytest.mark.parametrize(
    ("frames", "gap_s", "expected"),
    [
        ("..#....#....#..", 1, []),
        ("#.#.#.....", 1, [(4, 9)]),
        # Between the two thresholds nothing starts, and nothing ends.
        ("+++++###++++++....+.....", 1, [(7, 23)]),
        # The cooldown is 6 s. What lasts through it starts when it is over.
        ("###.....########", 1, [(2, 7), (13, None)]),
        ("..#..#..#.#.....", 60, [(10, 15)]),
        (".#..", 600, [(1, 2)]),
        # No later frame refutes the last.
        ("....#", 1, [(4, None)]),
        ("....# ", 1, []),
        ("." + " " * 9 + "#..", 60, []),
        (".##" + " " * 40 + "##", 60, [(2, None)]),
    ],
)
def test_when_an_event_starts_and_ends(frames, gap_s, expected):
    assert [each[:2] for each in spans({LEFT: frames}, gap_s=gap_s, cooldown_s=6)] == expected


def test_hits_that_are_given_hold_at_any_pace():
    assert spans({LEFT: ".##.#"}, gap_s=600, hits=3) == [(4, None, LEFT)]
    assert spans({LEFT: "....#"}, hits=2) == []


def test_a_lone_photo_counts_once_the_camera_has_paused():
    assert spans({LEFT: "..#.."}, times=[0, 1, 2, 200, 201])[0][0] == 2
    assert spans({LEFT: "..#.."}, times=[0, 60, 120, 240, 300]) == []


def test_visits_hours_apart_are_events_of_their_own():
    assert [each[:2] for each in spans({LEFT: "###"}, gap_s=7200)] == [(0, 1), (1, 2), (2, None)]


def test_models_that_learnt_from_slow_frames_need_hits_that_far_apart():
    assert spans({LEFT: "." + "#" * 9 + "." * 9}, step_s=20) == []
    assert spans({LEFT: "." + "#" * 20 + "." * 20 + "#"}, step_s=20) == [(17, None, LEFT)]


@pytest.mark.parametrize("false_alarm", [LEFT, WHOLE])
def test_an_open_event_hides_none_elsewhere(false_alarm):
    found = spans({false_alarm: "#" * 20, RIGHT: "......####.........."})
    assert found == [(2, None, false_alarm), (8, 14, RIGHT)]


def test_one_wide_hit_does_not_stretch_an_event_for_good():
    wide = Box(40, 100, 600, 400)
    found = spans({LEFT: "#" * 20, wide: "....#" + "." * 15, RIGHT: "." * 12 + "#" * 8})
    assert found == [(2, None, LEFT), (14, None, RIGHT)]


def test_hits_at_different_places_do_not_add_up():
    assert spans({LEFT: "#.#.....", RIGHT: ".#.#...."}) == []


def test_one_thing_is_one_event_however_many_views_show_it():
    large, beside = Box(0, 100, 300, 400), Box(310, 100, 350, 140)
    assert len(spans({WHOLE: "#" * 9, large: "." + "#" * 8})) == 1
    assert len(spans({large: "#" * 9, WHOLE: "...." + "#" * 5, beside: ".." + "#" * 7})) == 1


def test_scoring_follows_the_boxes():
    truth = [[], [], None, None, [LEFT], None, [LEFT], [LEFT, RIGHT], [], [RIGHT]]
    alerts = [
        AlertSpan(1, LEFT),
        AlertSpan(2, RIGHT),
        AlertSpan(4, RIGHT),
        AlertSpan(6, LEFT),
        AlertSpan(7, LEFT),
    ]
    result = score(alerts, truth)
    assert [(each.first_frame, each.frame, each.is_early) for each in result.found] == [(4, 6, False)]
    assert result.missed == [{7: RIGHT}, {9: RIGHT}]
    assert (result.false, result.misplaced, result.repeated) == ([alerts[0]], [alerts[2]], [alerts[4]])


@pytest.mark.parametrize(("end", "found"), [(None, 1), (5, 1), (4, 0)])
def test_an_early_alert_counts_only_if_it_is_open_at_the_first_box(end, found):
    result = score([AlertSpan(2, LEFT, end)], [[], [], None, None, [LEFT]])
    assert len(result.found) == found and not result.false
