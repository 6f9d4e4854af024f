"""The problems that tell of alerts which will not arrive, and when each of them is over."""

from collections.abc import Collection

from edgenode import limits
from edgenode.watch.delivery.outbox import DAMAGE, FULL, GIVEN_UP, LOSSES, UNNAMED_SINCE, Outbox

_OLD_DESTINATION = "old destination"


def review_losses(outbox: Outbox, named: Collection[str], now_s: float) -> None:
    """Brings the outbox's problems up to date. `named` are the present destinations, and `now_s` counts from 1970."""
    _review_unnamed(outbox, named, now_s)
    with outbox.lock:
        shown = {}
        for subject, loss in outbox.note(LOSSES, {}).items():
            # A device's clock may go back at any boot.
            age_s = abs(now_s - loss["time_s"])
            if subject == FULL:
                is_over = age_s >= limits.OUTBOX_FULL_SHOWN_S and not outbox.flush(named, 0)
            else:
                is_over = age_s >= limits.OUTBOX_LOSS_SHOWN_S
            if not is_over:
                shown[subject] = loss
        if shown != outbox.note(LOSSES, {}):
            outbox.set_note(LOSSES, shown)
        for subject in (FULL, DAMAGE, GIVEN_UP):
            if subject in shown:
                outbox.problems.report(subject, shown[subject]["sentence"])
            else:
                outbox.problems.clear(subject)


def _review_unnamed(outbox: Outbox, named: Collection[str], now_s: float) -> None:
    """Their alerts are kept for a while, in case the settings are put back."""
    noted = outbox.note(UNNAMED_SINCE, {})
    since = {name: noted.get(name, now_s) for name in sorted(outbox.waiting_destinations() - set(named))}
    for name in [
        name for name, since_s in since.items() if abs(now_s - since_s) >= limits.OUTBOX_LOSS_SHOWN_S
    ]:
        outbox.give_up(name, "given up (no longer in the settings)")
        del since[name]
    if since != noted:
        outbox.set_note(UNNAMED_SINCE, since)
    if since:
        outbox.problems.report(
            _OLD_DESTINATION,
            f"Alerts wait for the {' and the '.join(since)}, which the settings no longer name. "
            f"Put it back within {limits.OUTBOX_LOSS_SHOWN_S / 60:g} minutes, or they are given up.",
        )
    else:
        outbox.problems.clear(_OLD_DESTINATION)
