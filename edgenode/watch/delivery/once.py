"""One attempt to deliver an alert with no outbox: a trial, or a peer's word that a watcher's node is dead."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from edgenode.alerts import Alert
from edgenode.errors import UsageError
from edgenode.settings.urls import safe_sentence
from edgenode.settings.watch import WatchSettings
from edgenode.watch.delivery.destinations import notifier
from edgenode.watch.delivery.sender import AlertRefusedError, Destination
from edgenode.watch.delivery.topics import MqttTopics


@dataclass(frozen=True)
class DeliveryOutcome:
    """What came of one attempt at one destination."""

    # A sentence with no secret in it, or None if the alert was delivered.
    error: str | None
    # Whether it was refused for good, so that another attempt is of no use.
    is_final: bool


def deliver_once(
    alert: Alert, settings: WatchSettings, topics: MqttTopics, keys: Collection[str]
) -> dict[str, DeliveryOutcome]:
    """To each of `keys` in parallel: "webhook", "mqtt", "notify 1", "notify 2" and so on. It never raises."""
    with ThreadPoolExecutor(max(1, len(keys))) as pool:
        attempts = {key: pool.submit(_attempt, alert, settings, topics, key) for key in dict.fromkeys(keys)}
    return {key: attempt.result() for key, attempt in attempts.items()}


def _attempt(alert: Alert, settings: WatchSettings, topics: MqttTopics, key: str) -> DeliveryOutcome:
    try:
        destination = _destination(settings, topics, key)
    except Exception as error:
        return DeliveryOutcome(safe_sentence(error, f"Setting up {key}"), is_final=False)
    try:
        destination.deliver(alert)
    except AlertRefusedError as cause:
        return DeliveryOutcome(f"The {destination.kind} refused the alert ({cause}).", is_final=True)
    except Exception as error:
        return DeliveryOutcome(safe_sentence(error, f"Delivery to the {destination.kind}"), is_final=False)
    return DeliveryOutcome(None, is_final=False)


def _destination(settings: WatchSettings, topics: MqttTopics, key: str) -> Destination:
    if key == "webhook" and (url := settings.webhook_url()):
        from edgenode.watch.delivery.webhook import WebhookDestination

        return WebhookDestination(url)
    if key == "mqtt" and (url := settings.mqtt_url()):
        from edgenode.watch.delivery.mqtt import MqttAlertTopic

        return MqttAlertTopic(url, topics)
    for position, text in enumerate(settings.notify, 1):
        if key == f"notify {position}":
            return notifier(text, position, str(position))
    raise UsageError(f"The camera's settings name no {key}.")
