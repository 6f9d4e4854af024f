"""Alerts as HTTP POSTs of JSON."""

import json

from edgenode import limits
from edgenode.settings.urls import Url
from edgenode.watch.alerts import Alert, shrinking_forms
from edgenode.watch.delivery.sender import (
    FINAL_STATUSES,
    TOO_LARGE,
    AlertRefusedError,
    DeliveryError,
    Destination,
)
from edgenode.watch.http_client import HTTP_ERRORS, http_client, proxy_for
from edgenode.watch.tls import tls_context, why_unreachable


class WebhookDestination(Destination):
    """Posts each alert on a new connection, and reads only the answer's status."""

    kind = "webhook"

    def __init__(self, url: Url) -> None:
        self._url, self._subject = url, f"The webhook at {url.shown}"

    def deliver(self, alert: Alert) -> None:
        for form in shrinking_forms(alert):
            if (status := self._post(form)) != TOO_LARGE:
                break
        if status in FINAL_STATUSES:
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
