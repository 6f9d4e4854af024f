"""Alerts as HTTP POSTs of JSON."""

import json
import urllib.error
import urllib.request

from edgenode import limits
from edgenode.settings.urls import Url
from edgenode.watch import network
from edgenode.watch.alerts import Alert, without_pictures
from edgenode.watch.delivery.sender import AlertRefusedError, DeliveryError

_TOO_LARGE = 413
# These speak of the alert itself. Any other, such as 401 or 404, can be put right while the alert waits.
_FINAL = (400, 409, _TOO_LARGE, 422)


class WebhookDestination:
    kind = "webhook"

    def __init__(self, url: Url) -> None:
        self._url = url
        self._opener = network.new_opener(url, proxied=True)

    def tend(self) -> None:
        """There is no connection to keep up."""

    def close(self) -> None:
        self._opener.close()

    def deliver(self, alert: Alert) -> None:
        status = self._post(alert)
        if status == _TOO_LARGE and "frame" in alert:
            status = self._post(without_pictures(alert))
        if status in _FINAL:
            raise AlertRefusedError(f"HTTP status {status}")
        if status >= 300:
            raise DeliveryError(f"The webhook at {self._url.shown} answers with HTTP status {status}.")

    def _post(self, alert: Alert) -> int:
        headers = {"Content-Type": "application/json", "Idempotency-Key": alert["id"]}
        request = urllib.request.Request(
            self._url.bare, json.dumps(alert).encode(), headers | network.basic_authorization(self._url)
        )
        try:
            with self._opener.open(request, timeout=limits.DELIVERY_TIMEOUT_S) as response:
                return int(response.status)
        except urllib.error.HTTPError as answer:
            answer.close()
            return answer.code
        except network.FAILURES as error:
            raise DeliveryError(
                f"The webhook at {self._url.shown} cannot be reached: {network.reason(error)}."
            ) from None
