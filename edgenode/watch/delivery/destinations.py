"""The destinations that a watcher's settings name. httpx, paho and Apprise load only for one that needs them."""

import hashlib
import hmac
from collections.abc import Iterator
from urllib.parse import parse_qs, urlsplit

from edgenode.errors import SettingsError
from edgenode.problems import Problems
from edgenode.settings.urls import parse_url
from edgenode.settings.watch import WatchSettings
from edgenode.watch.delivery.outbox import Outbox
from edgenode.watch.delivery.sender import Destination
from edgenode.watch.delivery.topics import MqttTopics

_WEB_SCHEMES = ("http", "https")


def notifiers(settings: WatchSettings, secret: bytes) -> list[Destination]:
    """A URL that is given twice is told once."""
    urls = settings.notify
    return [notifier(url, urls.index(url) + 1, _digest(url, secret)) for url in dict.fromkeys(urls)]


def notifier(url: str, position: int, tag: str) -> Destination:
    """`position` counts from 1, and `tag` tells it from the others in its name."""
    scheme = url.partition("://")[0].strip().lower()
    kind = f"{scheme} notifier {tag}"
    if scheme in _WEB_SCHEMES and (chat := _chat_webhook(url, position, kind)):
        return chat
    from edgenode.watch.delivery.notifier import NotifierDestination

    return NotifierDestination(url, position, kind)


def webhook_and_broker(
    settings: WatchSettings, topics: MqttTopics, outbox: Outbox, problems: Problems
) -> Iterator[Destination]:
    if url := settings.webhook_url():
        from edgenode.watch.delivery.webhook import WebhookDestination

        yield WebhookDestination(url)
    if url := settings.mqtt_url():
        from edgenode.watch.delivery.mqtt import MqttDestination

        yield MqttDestination(url, topics, settings, outbox, problems)


def _chat_webhook(text: str, position: int, kind: str) -> Destination | None:
    """Apprise knows only some forms of these URLs, and sends Discord a picture apart from its sentence.

    A URL with options of Apprise's is left to it.
    """
    from edgenode.watch.delivery.chats import chat_form
    from edgenode.watch.delivery.webhook import WebhookDestination

    try:
        url = parse_url(text.strip(), f"Notify URL {position}", _WEB_SCHEMES, None)
    except SettingsError:
        return None
    has_options = parse_qs(urlsplit(url.bare).query).keys() - {"thread_id", "wait"}
    return WebhookDestination(url, kind) if chat_form(url.bare) and not has_options else None


def _digest(url: str, secret: bytes) -> str:
    """It is keyed, so that it gives away no part of the URL."""
    return hmac.new(secret, url.encode(errors="replace"), hashlib.sha256).hexdigest()[:8]
