"""Alerts to an MQTT 5 broker. Version 5 lets a broker say that it refuses a message, and why."""

import json
import queue
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from edgenode import limits
from edgenode.errors import MissingExtraError
from edgenode.problems import Problems
from edgenode.settings.urls import Url
from edgenode.settings.watch import WatchSettings
from edgenode.watch.alerts import END, START, Alert, main_picture, shrinking_forms
from edgenode.watch.delivery.outbox import EVENTS, Outbox
from edgenode.watch.delivery.sender import AlertRefusedError, DeliveryError, Destination
from edgenode.watch.delivery.topics import MqttTopics
from edgenode.watch.tls import tls_context, why_unreachable

try:
    from paho.mqtt.client import Client, MQTTv5
    from paho.mqtt.enums import CallbackAPIVersion
    from paho.mqtt.reasoncodes import ReasonCode
except ImportError:
    raise MissingExtraError("camera", "Sending alerts to MQTT") from None

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_KEEPALIVE_S = 30
_CLOSE_TIMEOUT_S = 1.0
# More than a PUBLISH packet adds to its topic and payload.
_PACKET_OVERHEAD_BYTES = 16
# The reason codes of a PUBACK that do not speak of the message itself: unspecified, not authorized, quota exceeded.
_TEMPORARY = (0x80, 0x87, 0x97)
_RETAIN_NOT_SUPPORTED = 0x9A


class _PublishDeniedError(DeliveryError):
    """The connection works, and the broker may take the message later."""


class _RetainUnsupportedError(DeliveryError):
    """The broker retains no messages, so it turns away a client whose will is retained."""


class _BrokerConnection:
    """One MQTT session, with one request at a time. It never reconnects, so that only the outbox retries."""

    def __init__(self, url: Url, topics: MqttTopics, retains: bool) -> None:
        self._subject, self._retains, self.lost = f"The broker at {url.shown}", retains, False
        # The reason code and the properties of each reply, and then None when the connection has ended.
        self._replies: queue.SimpleQueue[tuple[ReasonCode, Any] | None] = queue.SimpleQueue()
        client = self._client = Client(
            CallbackAPIVersion.VERSION2, topics.device_id, protocol=MQTTv5, reconnect_on_failure=False
        )
        client.on_connect = client.on_publish = self._on_reply
        client.will_set(topics.of("availability"), "offline", qos=1, retain=retains)
        if url.user is not None:
            client.username_pw_set(url.user, url.password)
        if url.scheme == "mqtts":
            client.tls_set_context(tls_context(url))
        try:
            client.connect(url.host, url.port or _PORTS[url.scheme], _KEEPALIVE_S, clean_start=True)
        except OSError as error:
            raise DeliveryError(
                f"{self._subject} cannot be reached: {why_unreachable(url, error)}."
            ) from None
        self._network = threading.Thread(target=self._serve, name="mqtt", daemon=True)
        self._network.start()
        code, properties = self._next_reply(limits.DELIVERY_TIMEOUT_S)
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
        self._client.publish(topic, payload, qos=1, retain=retain and self._retains)
        code, _ = self._next_reply(timeout_s)
        if code.value in _TEMPORARY:
            raise _PublishDeniedError(f"{self._subject} takes no message on {topic}: {code}.")
        if code.is_failure:
            raise AlertRefusedError(str(code))

    def close(self) -> None:
        self.lost = True
        self._client.disconnect()
        self._network.join(_CLOSE_TIMEOUT_S)

    def _on_reply(self, _client: Client, _user: Any, _about: Any, code: ReasonCode, properties: Any) -> None:
        self._replies.put((code, properties))

    def _next_reply(self, timeout_s: float) -> tuple[ReasonCode, Any]:
        with suppress(queue.Empty):
            if reply := self._replies.get(timeout=timeout_s):
                return reply
        self.close()
        raise DeliveryError(f"{self._subject} closed the connection, or does not answer.")

    def _serve(self) -> None:
        # paho raises on a reason code that it does not expect, such as Mosquitto's for message_size_limit.
        with suppress(Exception):
            self._client.loop_forever()
        if connection := self._client.socket():
            connection.close()
        self.lost = True
        self._replies.put(None)


class MqttDestination(Destination):
    """Publishes each alert, and keeps the watcher's retained topics up to date."""

    kind = "broker"

    def __init__(
        self, url: Url, topics: MqttTopics, settings: WatchSettings, outbox: Outbox, problems: Problems
    ) -> None:
        self._url, self._topics, self._settings = url, topics, settings
        self._outbox, self._problems = outbox, problems
        self._connection: _BrokerConnection | None = None
        self._published_problems: list[str] | None = None
        # How often the broker has hung up on the present alert, by its id.
        self._hangups: dict[str, int] = {}

    def keep_connected(self) -> None:
        if self._connection is None or self._connection.lost:
            try:
                self._connection = _BrokerConnection(self._url, self._topics, retains=True)
            except _RetainUnsupportedError:
                self._connection = _BrokerConnection(self._url, self._topics, retains=False)
            self._published_problems = None
            self._publish_state()
        if self._published_problems != (problems := self._problems.current(without=self.kind)):
            self._retain(self._topics.of("problems"), _sensor(problems, problems=problems))
            self._published_problems = problems

    def deliver(self, alert: Alert) -> None:
        hangups = self._hangups.get(alert["id"], 0)
        forms = shrinking_forms(alert)
        try:
            self._send(forms[max(0, hangups + 1 - limits.PICTURE_MAX_ATTEMPTS) :] or forms[-1:])
        except DeliveryError as failure:
            self._hangups = {alert["id"]: hangups + (not isinstance(failure, _PublishDeniedError))}
            raise

    def close(self) -> None:
        if self._connection and not self._connection.lost:
            # A broker sends the will only for a connection that broke.
            with suppress(DeliveryError, AlertRefusedError):
                self._connection.publish(self._topics.of("availability"), "offline", True, _CLOSE_TIMEOUT_S)
            self._connection.close()

    def _send(self, forms: list[Alert]) -> None:
        """Publishes the first of an alert's forms that the broker takes."""
        assert self._connection is not None
        topics, alert = self._topics, forms[0]
        # These may be repeated harmlessly. The alert goes last, so that a failure here does not repeat it.
        if picture := main_picture(alert):
            self._retain(topics.of("frame"), picture)
        if alert["type"] in (START, END):
            others = [each for each in self._outbox.open_for(self.kind) if each["event"] != alert["event"]]
            starts = [alert] if alert["type"] == START else others
            self._retain(topics.state(alert["label"]), _class_sensor(alert["label"], starts))
        for form in forms[:-1]:
            with suppress(AlertRefusedError):
                return self._connection.publish(topics.of("alert"), json.dumps(form), retain=False)
        return self._connection.publish(topics.of("alert"), json.dumps(forms[-1]), retain=False)

    def _publish_state(self) -> None:
        """At each connection, since a broker that restarted may have forgotten everything."""
        labels, starts = self._settings.alert_on, list(self._outbox.note(EVENTS, {}).values())
        messages = self._topics.discovery(labels) if self._settings.home_assistant else {}
        messages |= {self._topics.state(label): _class_sensor(label, starts) for label in labels}
        messages[self._topics.of("availability")] = "online"
        for topic, payload in messages.items():
            self._retain(topic, payload)

    def _retain(self, topic: str, payload: str | bytes) -> None:
        """A broker whose rules allow only the alert topic still gets the alerts."""
        assert self._connection is not None
        with suppress(AlertRefusedError, _PublishDeniedError):
            self._connection.publish(topic, payload, retain=True)


def _sensor(on: object, **attributes: Any) -> str:
    return json.dumps({"state": "ON" if on else "OFF", **attributes})


def _class_sensor(label: str, starts: Iterable[Alert]) -> str:
    """On while any event of the class is open, with the facts of the newest."""
    of_class = [start for start in starts if start["label"] == label]
    start = max(of_class, key=lambda each: each["time"], default=None)
    keys = ("event", "time", "confirmed", "confidence")
    return _sensor(start, **{key: start[key] for key in keys if start})
