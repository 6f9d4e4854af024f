"""Alerts to an MQTT 5 broker. Version 5 lets a broker say that it refuses a message, and why."""

import base64
import contextlib
import json
import threading
from collections.abc import Callable, Mapping
from typing import Any

from edgenode import limits
from edgenode.errors import MissingExtraError
from edgenode.problems import Problems
from edgenode.settings.urls import Url
from edgenode.settings.watch import WatchSettings
from edgenode.watch import network
from edgenode.watch.alerts import START, Alert, without_pictures
from edgenode.watch.delivery.sender import AlertRefusedError, DeliveryError
from edgenode.watch.delivery.topics import Topics

try:
    from paho.mqtt.client import Client, MQTTv5
    from paho.mqtt.enums import CallbackAPIVersion
except ImportError:
    raise MissingExtraError("camera", "Sending alerts to MQTT") from None

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_KEEPALIVE_S = 30
_FAREWELL_S = 1.0
# More than a PUBLISH packet adds to its topic and payload.
_PACKET_OVERHEAD_BYTES = 16
# The reason codes of a PUBACK that do not speak of the message itself: unspecified, not authorized, quota exceeded.
_PASSING = (0x80, 0x87, 0x97)
_RETAIN_NOT_SUPPORTED = 0x9A


class _PublishDeniedError(DeliveryError):
    """The connection works, and the broker may take the message later."""


class _RetainUnsupportedError(DeliveryError):
    """Such a broker turns away a client whose will is retained."""


class _BrokerConnection:
    """It never reconnects, so that paho's own retries cannot repeat those of the outbox."""

    def __init__(self, url: Url, topics: Topics, retains: bool) -> None:
        self._subject, self._retains = f"The broker at {url.shown}", retains
        self._changed = threading.Condition()
        self._welcome: tuple[Any, Any] | None = None
        self._receipts: dict[int, Any] = {}
        self.lost = False
        client = self._client = Client(
            CallbackAPIVersion.VERSION2, topics.device_id, protocol=MQTTv5, reconnect_on_failure=False
        )
        client.on_connect, client.on_publish, client.on_disconnect = (
            self._on_connect,
            self._on_publish,
            self._on_end,
        )
        client.will_set(topics.of("availability"), "offline", qos=1, retain=retains)
        if url.user is not None:
            client.username_pw_set(url.user, url.password)
        if url.scheme == "mqtts":
            client.tls_set()
        try:
            client.connect(url.host, url.port or _PORTS[url.scheme], _KEEPALIVE_S, clean_start=True)
        except OSError as error:
            raise DeliveryError(f"{self._subject} cannot be reached: {network.reason(error)}.") from None
        self._network = threading.Thread(target=self._serve, name="mqtt", daemon=True)
        self._network.start()
        code, properties = self._await(lambda: self._welcome, limits.DELIVERY_TIMEOUT_S)
        if code.is_failure:
            self.close()
            failure = _RetainUnsupportedError if code.value == _RETAIN_NOT_SUPPORTED else DeliveryError
            raise failure(f"{self._subject} refuses the connection: {code}.")
        self._max_bytes = getattr(properties, "MaximumPacketSize", None)
        self._retains &= bool(getattr(properties, "RetainAvailable", True))

    def publish(
        self, topic: str, payload: str | bytes, retain: bool, timeout_s: float = limits.DELIVERY_TIMEOUT_S
    ) -> None:
        """Returns once the broker has it."""
        if self._max_bytes and len(topic) + len(payload) + _PACKET_OVERHEAD_BYTES > self._max_bytes:
            raise AlertRefusedError("Packet too large")
        number = self._client.publish(topic, payload, qos=1, retain=retain and self._retains).mid
        self._await(lambda: number in self._receipts, timeout_s)
        code = self._receipts.pop(number)
        if code.value in _PASSING:
            raise _PublishDeniedError(f"{self._subject} takes no message on {topic}: {code}.")
        if code.is_failure:
            raise AlertRefusedError(str(code))

    def close(self) -> None:
        self.lost = True
        self._client.disconnect()
        self._network.join(_FAREWELL_S)

    def _await(self, answer: Callable[[], Any], timeout_s: float) -> Any:
        with self._changed:
            self._changed.wait_for(lambda: answer() or self.lost, timeout_s)
        if not answer():
            self.close()
            raise DeliveryError(f"{self._subject} closed the connection, or does not answer.")
        return answer()

    def _serve(self) -> None:
        # paho raises on a reason code that it does not expect, such as Mosquitto's for message_size_limit.
        with contextlib.suppress(Exception):
            self._client.loop_forever()
        if connection := self._client.socket():
            connection.close()
        self._on_end()

    def _on_connect(self, _client: Any, _user: Any, _flags: Any, code: Any, properties: Any) -> None:
        with self._changed:
            self._welcome = code, properties
            self._changed.notify_all()

    def _on_publish(self, _client: Any, _user: Any, number: int, code: Any, _properties: Any) -> None:
        with self._changed:
            self._receipts[number] = code
            self._changed.notify_all()

    def _on_end(self, *_: Any) -> None:
        with self._changed:
            self.lost = True
            self._changed.notify_all()


class MqttDestination:
    kind = "broker"

    def __init__(
        self,
        url: Url,
        topics: Topics,
        settings: WatchSettings,
        problems: Problems,
        open_events: Callable[[], Mapping[str, Alert]],
    ) -> None:
        self._url, self._topics, self._settings = url, topics, settings
        self._problems, self._open_events = problems, open_events
        self._connection: _BrokerConnection | None = None
        self._told: list[str] | None = None
        self._hangups: dict[str, int] = {}

    def tend(self) -> None:
        if self._connection is None or self._connection.lost:
            try:
                self._connection = _BrokerConnection(self._url, self._topics, retains=True)
            except _RetainUnsupportedError:
                self._connection = _BrokerConnection(self._url, self._topics, retains=False)
            self._told = None
            self._problems.clear(self.kind)
        if self._told is None:
            self._introduce()
        if self._told != (problems := self._problems.current()):
            self._retain(
                self._topics.of("problems"), json.dumps({"state": _switch(problems), "problems": problems})
            )
            self._told = problems

    def deliver(self, alert: Alert) -> None:
        hangups = self._hangups.get(alert["id"], 0)
        try:
            self._send(alert if hangups < limits.PICTURE_MAX_ATTEMPTS else without_pictures(alert))
        except DeliveryError as failure:
            self._hangups = {alert["id"]: hangups + (not isinstance(failure, _PublishDeniedError))}
            raise

    def _send(self, alert: Alert) -> None:
        assert self._connection is not None
        # These may be repeated harmlessly. The alert goes last, so that a failure here does not repeat it.
        if "frame" in alert:
            self._retain(
                self._topics.of("frame"), base64.b64decode(alert.get("whole_frame") or alert["frame"])
            )
        self._retain(self._topics.state(alert["label"]), _state(alert if alert["type"] == START else None))
        try:
            self._connection.publish(self._topics.of("alert"), json.dumps(alert), retain=False)
        except AlertRefusedError:
            if "frame" not in alert:
                raise
            self._connection.publish(
                self._topics.of("alert"), json.dumps(without_pictures(alert)), retain=False
            )

    def close(self) -> None:
        if self._connection and not self._connection.lost:
            # A broker sends the will only for a connection that broke.
            with contextlib.suppress(DeliveryError, AlertRefusedError):
                self._connection.publish(self._topics.of("availability"), "offline", True, _FAREWELL_S)
            self._connection.close()

    def _introduce(self) -> None:
        """At each connection, since a broker that restarted may have forgotten everything."""
        labels, events = self._settings.alert_on, self._open_events()
        messages = self._topics.discovery(labels) if self._settings.home_assistant else {}
        messages |= {self._topics.state(label): _state(events.get(label)) for label in labels}
        messages[self._topics.of("availability")] = "online"
        for topic, payload in messages.items():
            self._retain(topic, payload)

    def _retain(self, topic: str, payload: str | bytes) -> None:
        """A broker whose rules allow only the alert topic still gets the alerts."""
        assert self._connection is not None
        with contextlib.suppress(AlertRefusedError, _PublishDeniedError):
            self._connection.publish(topic, payload, retain=True)


def _switch(on: object) -> str:
    return "ON" if on else "OFF"


def _state(start: Alert | None) -> str:
    facts = {key: start[key] for key in ("event", "time", "confirmed", "confidence")} if start else {}
    return json.dumps({"state": _switch(start), **facts})
