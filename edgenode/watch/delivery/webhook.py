"""Alerts as HTTP POSTs of JSON."""

import json

from edgenode import limits
from edgenode.settings.urls import Url
from edgenode.watch.alerts import Alert, without_pictures
from edgenode.watch.delivery.sender import AlertRefusedError, DeliveryError, Destination
from edgenode.watch.http_client import HTTP_ERRORS, http_client, proxy_for
from edgenode.watch.tls import tls_context, why_unreachable

_TOO_LARGE = 413
# These speak of the alert itself. Any other, such as 401 or 404, can be put right while the alert waits.
_FINAL = (400, 409, _TOO_LARGE, 422)


class WebhookDestination(Destination):
    """Posts each alert on a new connection, and reads only the answer's status."""

    kind = "webhook"

    def __init__(self, url: Url) -> None:
        self._url, self._subject = url, f"The webhook at {url.shown}"

    def deliver(self, alert: Alert) -> None:
        status = self._post(alert)
        if status == _TOO_LARGE and "frame" in alert:
            status = self._post(without_pictures(alert))
        if status in _FINAL:
            raise AlertRefusedError(f"HTTP status {status}")
        if status >= 300:
            raise DeliveryError(f"{self._subject} answers with HTTP status {status}.")

    def _post(self, alert: Alert) -> int:
        url, headers = self._url, {"Content-Type": "application/json", "Idempotency-Key": alert["id"]}
        body, auth = json.dumps(alert), None if url.user is None else (url.user, url.password)
        try:
            with (
                http_client(tls_context(url), limits.DELIVERY_TIMEOUT_S, proxy_for(url)) as client,
                client.stream("POST", url.bare, content=body, headers=headers, auth=auth) as answer,
            ):
                return answer.status_code
        except HTTP_ERRORS as error:
            raise DeliveryError(
                f"{self._subject} cannot be reached: {why_unreachable(url, error)}."
            ) from None
