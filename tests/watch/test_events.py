import pytest

from edgenode.settings.watch import WatchSettings
from edgenode.watch.events import Transition, Trigger


@pytest.mark.parametrize(
    ("frames", "transitions", "overruled"),
    [
        ("..#....#....#..", "               ", 0),
        ("#.#.#.....", "    S    E", 0),
        # Between the two thresholds nothing starts, and nothing ends.
        ("+++++###++++++....+.....", "       S               E", 0),
        # The cooldown is 6 frames. What lasts through it starts when it is over.
        ("###.....########", "  S    E     S  ", 0),
        # A refusal starts no cooldown.
        ("#####.....", "  SSS    E", 2),
    ],
)
def test_events(frames, transitions, overruled):
    trigger, made = Trigger(WatchSettings(".", ("fire",), cooldown_s=6)), ""
    for second, frame in enumerate(frames):
        transition = trigger.update({"#": 0.9, "+": 0.4, ".": 0.1}[frame], second)
        made += {Transition.NOTHING: " ", Transition.SUSPECT: "S", Transition.END: "E"}[transition]
        if transition is Transition.SUSPECT and made.count("S") > overruled:
            trigger.start()
    assert made == transitions
