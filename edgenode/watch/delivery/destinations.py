"""The destinations that a watcher's settings name. httpx, paho and Apprise load only for one that needs them."""

import hashlib
import hmac
from collections.abc import Iterator

from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch.delivery.outbox import Outbox
from edgenode.watch.delivery.sender import Destination
from edgenode.watch.delivery.topics import MqttTopics


def notifiers(settings: WatchSettings, secret: bytes) -> list[Destination]:
    """A URL that is given twice is told once."""
    urls = settings.notify
    return [notifier(url, urls.index(url) + 1, _digest(url, secret)) for url in dict.fromkeys(urls)]


def notifier(url: str, position: int, tag: str) -> Destination:
    """`position` counts from 1, and `tag` tells it from the others in its name."""
    from edgenode.watch.delivery.notifier import NotifierDestination

    return NotifierDestination(url, position, f"{url.partition('://')[0].strip().lower()} notifier {tag}")


def webhook_and_broker(
    settings: WatchSettings, topics: MqttTopics, outbox: Outbox, problems: Problems
) -> Iterator[Destination]:
    if url := settings.webhook_url():
        from edgenode.watch.delivery.webhook import WebhookDestination

        yield WebhookDestination(url)
    if url := settings.mqtt_url():
        from edgenode.watch.delivery.mqtt import MqttDestination

        yield MqttDestination(url, topics, settings, outbox, problems)


def _digest(url: str, secret: bytes) -> str:
    """It is keyed, so that it gives away no part of the URL."""
    return hmac.new(secret, url.encode(errors="replace"), hashlib.sha256).hexdigest()[:8]
