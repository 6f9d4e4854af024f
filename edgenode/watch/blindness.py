"""When a run of frames that show nothing is a problem, and when the camera has recovered."""

from edgenode.scene.sight import BLACK, FOGGED, FROZEN, WHITE
from edgenode.watch.problem_alerts import ProblemAlerts
from edgenode.watch.sources.frames import Frame

UNSTEADY = "unsteady"
_SUBJECT = "picture"
_SENTENCES = {
    BLACK: "The picture is black, so the camera is blind: it is dark, or the lens is covered.",
    WHITE: "The picture is white, so the camera is blind: it is overexposed.",
    FOGGED: "The picture is a blank grey, so the camera is blind: there is fog or thick smoke, or the lens is covered.",
    FROZEN: "The picture is frozen, so the camera is blind: its frames are all the same.",
    UNSTEADY: "The view keeps changing, so small things go unseen: these models need a camera that stands still.",
}
# A problem begins after this long since the last good frame, or so many bad ones.
_BLIND_S, _BLIND_FRAMES = 3.0, 5
# The good frames that a recovery takes double each time, up to this, so that a dusk gives few alerts.
_RECOVERY_FRAMES_MAX = 32


class PictureProblem:
    """Raises and clears a watcher's problem with its picture, on the frames' own time."""

    def __init__(self, problem_alerts: ProblemAlerts) -> None:
        self._problem_alerts = problem_alerts
        self._good_s: float | None = None
        self._good_frames = self._bad_frames = 0
        self._recovery_frames, self._is_open = 1, False

    def update(self, frame: Frame, fault: str | None) -> None:
        if fault:
            self._good_s = frame.time_s if self._good_s is None else self._good_s
            self._good_frames, self._bad_frames = 0, self._bad_frames + 1
            if frame.time_s - self._good_s >= _BLIND_S or self._bad_frames >= _BLIND_FRAMES:
                self._report(frame, fault)
            return
        self._good_s, self._good_frames, self._bad_frames = frame.time_s, self._good_frames + 1, 0
        if self._good_frames >= self._recovery_frames or not self._is_open:
            self._problem_alerts.clear_now(_SUBJECT, frame.alert_keys())
            if self._is_open:
                self._is_open, self._recovery_frames = (
                    False,
                    min(2 * self._recovery_frames, _RECOVERY_FRAMES_MAX),
                )
        if self._good_frames > 2 * _RECOVERY_FRAMES_MAX:
            self._recovery_frames = 1

    def settle(self, frame: Frame, fault: str | None) -> None:
        """For the last frame before a pause or the end, which no other will make good."""
        if fault:
            self._report(frame, fault)
        elif self._is_open:
            self._is_open = False
            self._problem_alerts.clear_now(_SUBJECT, frame.alert_keys())

    def _report(self, frame: Frame, fault: str) -> None:
        self._is_open = True
        self._problem_alerts.report_now(_SUBJECT, _SENTENCES[fault], frame.alert_keys())
