"""Alerts as HTTP POSTs: of their JSON, or of a message where the URL is Slack's or Discord's."""

import json
from contextlib import suppress
from typing import Any

import httpx

from edgenode import limits
from edgenode.alerts import Alert, main_picture, shrinking_forms, without_pictures
from edgenode.errors import SettingsError
from edgenode.settings.urls import Url, parse_url
from edgenode.watch.delivery.chats import chat_form
from edgenode.watch.delivery.sender import DeliveryError, Destination, UnreachableDestinationError
from edgenode.watch.delivery.statuses import TOO_LARGE, failure_of
from edgenode.watch.http_client import HTTP_ERRORS, http_client, proxy_for
from edgenode.watch.tls import tls_context, why_unreachable

# A 303 says that the POST was dealt with, and points to something to GET.
_MOVED = (301, 302, 307, 308)
_NOT_CONNECTED = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL)


class WebhookDestination(Destination):
    """Posts each alert on a new connection, and reads only the answer's head."""

    def __init__(self, url: Url, kind: str = "webhook") -> None:
        self.kind, self._url, self._subject = kind, url, f"The {kind} at {url.shown}"
        self._chat_form = chat_form(url.bare)
        if self._chat_form:
            self.retry_max_s = limits.NOTIFY_RETRY_MAX_S

    def deliver(self, alert: Alert) -> None:
        forms, try_smaller = shrinking_forms(alert), {TOO_LARGE}
        if self._chat_form:
            # Discord also answers 400 for a file that it will not have.
            forms = [alert, without_pictures(alert)] if main_picture(alert) else [alert]
            try_smaller.add(400)
        for form in forms:
            if (status := self._post_and_follow(form)) not in try_smaller:
                break
        if status >= 300:
            raise failure_of(status, self._subject)

    def _post_and_follow(self, alert: Alert) -> int:
        url = self._url
        for _ in range(1 + limits.DELIVERY_MAX_REDIRECTS):
            status, location = self._post(url, alert)
            if status not in _MOVED or not (moved := _same_endpoint(url, location)):
                break
            url = moved
        return status

    def _post(self, url: Url, alert: Alert) -> tuple[int, str]:
        """Gives the status, and where a redirect leads."""
        request = (self._chat_form or _whole_alert)(url.bare, alert)
        auth = None if self._url.user is None else (self._url.user, self._url.password)
        locations: list[str] = []
        try:
            with http_client(tls_context(url), limits.DELIVERY_TIMEOUT_S, proxy_for(url)) as client:
                # Taken out before httpx sees it, which raises on a malformed one and hides the status.
                client.event_hooks["response"] = [
                    lambda each: locations.append(each.headers.pop("Location", ""))
                ]
                with client.stream("POST", auth=auth, **request) as answer:
                    return answer.status_code, locations[-1]
        except HTTP_ERRORS as error:
            failure = UnreachableDestinationError if isinstance(error, _NOT_CONNECTED) else DeliveryError
            raise failure(f"{self._subject} cannot be reached: {why_unreachable(url, error)}.") from None


def _whole_alert(url: str, alert: Alert) -> dict[str, Any]:
    headers = {"Content-Type": "application/json", "Idempotency-Key": alert["id"]}
    return {"url": url, "content": json.dumps(alert), "headers": headers}


def _same_endpoint(url: Url, location: str) -> Url | None:
    """The location, if it differs only by a final slash or by adding TLS. A login page would answer 200 to anything."""
    with suppress(httpx.InvalidURL, ValueError, SettingsError):
        old = httpx.URL(url.bare)
        new = old.join(location).copy_with(query=old.query or None)
        adds_tls = (old.scheme, new.scheme) == ("http", "https")
        is_same_server = new.host == old.host and (
            adds_tls or (new.scheme, new.port) == (old.scheme, old.port)
        )
        if is_same_server and new != old and new.path.rstrip("/") == old.path.rstrip("/"):
            return parse_url(str(new), url.key, ("http", "https"), url.pin)
    return None
