"""A camera's last alerts, when it is no longer to be watched."""

import secrets
import time
from contextlib import closing
from threading import Event

from edgenode import alerts, limits
from edgenode.alerts import REMOVED
from edgenode.cluster.folder import Folder
from edgenode.problems import Problems
from edgenode.settings.urls import safe_sentence
from edgenode.settings.watch import WatchSettings
from edgenode.watch.alerting import Alerting
from edgenode.watch.delivery.outbox import PROBLEMS
from edgenode.watch.open_alerts import OpenAlerts


def finish_camera(folder: Folder, destinations: WatchSettings, problems: Problems, stopping: Event) -> None:
    """Ends its open events, and withdraws it from Home Assistant. What fails stays in the history as a problem."""
    with closing(Alerting(folder, destinations, "", problems)) as alerting:
        publisher, failures = alerting.publisher, []
        with alerting.delivering():
            opened = OpenAlerts(publisher)
            for event in list(opened.starts):
                opened.end(event, REMOVED)
            if left := alerting.flush(stopping, time.monotonic() + limits.FLUSH_TIMEOUT_S):
                failures.append(f"{left} of its alerts were not delivered.")
        if stopping.is_set():
            return
        failures += _withdraw(alerting)
        # Nothing has recovered, so nobody is told that it has.
        unended = list(alerting.outbox.note(PROBLEMS, {}).values())
        if failures:
            reason = " ".join(["The camera was removed.", *failures])
            facts = {"problem": "removal", "reason": reason, "cause": reason, "delivery_problem": True}
            unended.append(alerts.new_alert(alerts.PROBLEM, secrets.token_hex(8), publisher.watcher | facts))
            publisher.record(unended[-1])
        for problem in unended:
            publisher.record(alerts.ending(problem, REMOVED), {PROBLEMS: {}})


def leave_broker(folder: Folder, destinations: WatchSettings) -> None:
    """For a camera that goes on with another broker or none. The old one may be gone, so a failure is let be."""
    with closing(Alerting(folder, destinations, "", Problems(str(destinations.name)))) as alerting:
        _withdraw(alerting)


def _withdraw(alerting: Alerting) -> list[str]:
    failures = []
    for destination in alerting.destinations:
        with closing(destination):
            try:
                destination.withdraw()
            except Exception as error:
                failures.append(safe_sentence(error, f"Leaving the {destination.kind}"))
    return failures
