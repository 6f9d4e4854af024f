"""The destinations that a watcher's settings name. httpx, paho and Apprise load only for one that needs them."""

from collections.abc import Iterator

from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch.delivery.outbox import Outbox
from edgenode.watch.delivery.sender import Destination
from edgenode.watch.delivery.topics import MqttTopics


def notifiers(settings: WatchSettings, secret: bytes) -> list[Destination]:
    """A URL that is given twice is told once."""
    if not settings.notify:
        return []
    from edgenode.watch.delivery.notifier import NotifierDestination

    urls = settings.notify
    return [NotifierDestination(url, urls.index(url) + 1, secret) for url in dict.fromkeys(urls)]


def webhook_and_broker(
    settings: WatchSettings, topics: MqttTopics, outbox: Outbox, problems: Problems
) -> Iterator[Destination]:
    if url := settings.webhook_url():
        from edgenode.watch.delivery.webhook import WebhookDestination

        yield WebhookDestination(url)
    if url := settings.mqtt_url():
        from edgenode.watch.delivery.mqtt import MqttDestination

        yield MqttDestination(url, topics, settings, outbox, problems)
