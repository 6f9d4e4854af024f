"""What a caller may ask for, checked in the SDK and again at the node."""

from edgenode import limits
from edgenode.errors import UsageError

LOCAL, ENSEMBLE, CASCADE, IMSP, CONSENSUS = MODES = ("local", "ensemble", "cascade", "imsp", "consensus")
RULES = {
    ENSEMBLE: ("mean", "vote"),
    IMSP: ("mean", "median", "vote"),
    CONSENSUS: ("robust", "qoi", "qoi-median", "qoi-imsp"),
}
DEFAULT_TIMEOUT_S = 10.0
DEFAULT_TOP = 3


def check_options(
    mode: str, rule: str | None, top: int, parallel: int | None, threshold: float | None, tta: bool
) -> None:
    if mode not in MODES:
        raise UsageError(f"There is no mode {mode!r}: choose from {', '.join(MODES)}.")
    if rule and mode not in RULES:
        raise UsageError(f"The {mode} mode takes no rule: choose the mode from {', '.join(RULES)}.")
    if rule and rule not in RULES[mode]:
        raise UsageError(f"The {mode} mode has no rule {rule!r}: choose from {', '.join(RULES[mode])}.")
    if not isinstance(top, int) or not 1 <= top <= limits.CLASSES_MAX:
        raise UsageError(f"top is a whole number from 1 to {limits.CLASSES_MAX:,}, not {top!r}.")
    if mode != CASCADE and (parallel is not None or threshold is not None):
        raise UsageError(f"parallel and threshold belong to the cascade mode, not to {mode}.")
    if parallel is not None and (not isinstance(parallel, int) or not 1 <= parallel <= limits.NODES_MAX):
        raise UsageError(f"parallel is a whole number from 1 to {limits.NODES_MAX}, not {parallel!r}.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise UsageError(f"threshold is a probability from 0 to 1, not {threshold!r}.")
    if tta and mode == CONSENSUS:
        raise UsageError(
            "Consensus votes are on the image as it was sent: leave out tta, or choose another mode."
        )


def check_timeout(seconds: float) -> None:
    if not 0 < seconds <= limits.TIMEOUT_MAX_S:
        raise UsageError(f"timeout is above 0 and at most {limits.TIMEOUT_MAX_S:g} seconds, not {seconds!r}.")


def check_request_id(request_id: str) -> None:
    if not isinstance(request_id, str) or not request_id.isprintable():
        raise UsageError("A request id is printable text.")
    if not 0 < len(request_id) <= limits.REQUEST_ID_MAX_CHARACTERS:
        raise UsageError(f"A request id has 1 to {limits.REQUEST_ID_MAX_CHARACTERS} characters.")
