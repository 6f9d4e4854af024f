"""When a run of frames is an event. It has no clock, disk or network: each frame brings its own time."""

import math
from collections import deque
from enum import Enum

from edgenode.settings.watch import WatchSettings

_DEFAULT_RELEASE_SHARE = 0.6


class Transition(Enum):
    NOTHING = "nothing"
    # Said again at each further hit, until the caller calls `start`. So a refusal costs no cooldown.
    SUSPECT = "suspect"
    END = "end"


class Trigger:
    """For one class."""

    def __init__(self, settings: WatchSettings) -> None:
        self._settings = settings
        self._release = settings.release or _DEFAULT_RELEASE_SHARE * settings.threshold
        self._hits: deque[bool] = deque(maxlen=settings.window)
        self._calm_frames = 0
        self._quiet_until_s = -math.inf
        self._active = False

    @property
    def at_rest(self) -> bool:
        return not self._active and not any(self._hits)

    def see(self, probability: float, time_s: float) -> Transition:
        settings = self._settings
        if self._active:
            self._calm_frames = self._calm_frames + 1 if probability < self._release else 0
            if self._calm_frames < settings.window:
                return Transition.NOTHING
            self._active, self._quiet_until_s = False, time_s + settings.cooldown_s
            return Transition.END
        self._hits.append(probability >= settings.threshold)
        # The newest frame has to be a hit, because it is the one that is put to the vote.
        suspect = self._hits[-1] and sum(self._hits) >= settings.hits and time_s >= self._quiet_until_s
        return Transition.SUSPECT if suspect else Transition.NOTHING

    def start(self) -> None:
        self._active, self._calm_frames = True, 0
        self._hits.clear()
