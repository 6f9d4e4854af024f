"""One session with an MQTT broker: in version 5, in which a broker can refuse a message, or else in 3.1.1."""

import queue
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from edgenode import limits
from edgenode.errors import MissingExtraError
from edgenode.settings.urls import Url
from edgenode.watch.delivery.sender import (
    AlertRefusedError,
    DeliveryError,
    UnavailableDestinationError,
    UnreachableDestinationError,
)
from edgenode.watch.tls import tls_context, why_unreachable

try:
    from paho.mqtt.client import Client, MQTTMessage, MQTTv5, MQTTv311
    from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
    from paho.mqtt.reasoncodes import ReasonCode
except ImportError:
    raise MissingExtraError("camera", "Sending alerts to MQTT") from None

CLOSE_TIMEOUT_S = 1.0
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_KEEPALIVE_S = 30
# More than a PUBLISH packet adds to its topic and payload.
_PACKET_OVERHEAD_BYTES = 16
# The reason codes of a PUBACK that do not speak of the message itself: unspecified, not authorized, quota exceeded.
_TEMPORARY = (0x80, 0x87, 0x97)
# Those of a CONNACK: malformed packet, protocol error, unsupported version. paho gives the last for return code 1.
_NOT_UNDERSTOOD = (0x81, 0x82, 0x84)
_RETAIN_NOT_SUPPORTED = 0x9A


class _NotUnderstoodError(UnreachableDestinationError):
    """The broker met a CONNECT with a hang-up, silence or a complaint of its form, so it may be an older one."""


class _RetainUnsupportedError(UnreachableDestinationError):
    """The broker retains no messages, so it turns away a client whose will is retained."""


class BrokerConnection:
    """One MQTT session, with one request at a time. It never reconnects, so that only the outbox retries."""

    def __init__(
        self, url: Url, client_id: str, will_topic: str | None, version: MQTTProtocolVersion, retains: bool
    ) -> None:
        self._subject, self._retains, self.lost = f"The broker at {url.shown}", retains, False
        # The reason code and the properties of each reply, and then None when the connection has ended.
        self._replies: queue.SimpleQueue[tuple[ReasonCode, Any] | None] = queue.SimpleQueue()
        self._found: queue.Queue[str] = queue.Queue(limits.BROKER_RETAINED_MAX_TOPICS)
        client = self._client = Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=version, reconnect_on_failure=False
        )
        client.on_connect = client.on_publish = self._on_reply
        client.on_subscribe, client.on_message = self._on_subscribe, self._on_message
        if will_topic:
            client.will_set(will_topic, "offline", qos=1, retain=retains)
        if url.user is not None:
            client.username_pw_set(url.user, url.password)
        if url.scheme == "mqtts":
            client.tls_set_context(tls_context(url))
        try:
            client.connect(url.host, url.port or _PORTS[url.scheme], _KEEPALIVE_S)
        except OSError as error:
            raise UnreachableDestinationError(
                f"{self._subject} cannot be reached: {why_unreachable(url, error)}."
            ) from None
        self._network = threading.Thread(target=self._serve, name="mqtt", daemon=True)
        self._network.start()
        properties = self._await_acceptance(
            limits.BROKER_VERSION_TIMEOUT_S if version == MQTTv5 else limits.DELIVERY_TIMEOUT_S
        )
        self._max_bytes = getattr(properties, "MaximumPacketSize", None)
        self._retains &= bool(getattr(properties, "RetainAvailable", True))

    def publish(self, topic: str, payload: str | bytes, retain: bool, timeout_s: float | None = None) -> None:
        """Returns once the broker has it."""
        if self._max_bytes and len(topic) + len(payload) + _PACKET_OVERHEAD_BYTES > self._max_bytes:
            raise AlertRefusedError("Packet too large")
        self._client.publish(topic, payload, qos=1, retain=retain and self._retains)
        code, _ = self._next_reply(timeout_s or limits.DELIVERY_TIMEOUT_S)
        if code.value in _TEMPORARY:
            raise UnavailableDestinationError(f"{self._subject} takes no message on {topic}: {code}.")
        if code.is_failure:
            raise AlertRefusedError(str(code))

    def ask_for_retained(self, filters: Sequence[str]) -> None:
        """`retained_topics` then gives what matches. A broker that forbids reading gives nothing."""
        self._client.subscribe([(each, 0) for each in filters])
        self._next_reply(limits.DELIVERY_TIMEOUT_S)

    def retained_topics(self, quiet_s: float = 0.0) -> set[str]:
        """Those that came since the last call. MQTT marks no end of them, so it waits for a pause of `quiet_s`."""
        topics = set()
        with suppress(queue.Empty):
            for _ in range(limits.BROKER_RETAINED_MAX_TOPICS):
                topics.add(self._found.get(timeout=quiet_s))
        return topics

    def close(self) -> None:
        """The broker then drops the will."""
        self.lost = True
        self._client.disconnect()
        self._network.join(CLOSE_TIMEOUT_S)

    def _await_acceptance(self, timeout_s: float) -> Any:
        """Gives the CONNACK's properties."""
        try:
            code, properties = self._next_reply(timeout_s)
        except DeliveryError as error:
            raise _NotUnderstoodError(str(error)) from None
        if not code.is_failure:
            return properties
        self.close()
        sentence = f"{self._subject} refuses the connection: {code}."
        if code.value in _NOT_UNDERSTOOD:
            raise _NotUnderstoodError(sentence)
        if code.value == _RETAIN_NOT_SUPPORTED:
            raise _RetainUnsupportedError(sentence)
        raise UnreachableDestinationError(sentence)

    def _on_reply(self, _client: Client, _user: Any, _about: Any, code: ReasonCode, properties: Any) -> None:
        self._replies.put((code, properties))

    def _on_subscribe(self, _client: Client, _user: Any, _id: int, codes: list[ReasonCode], _: Any) -> None:
        self._replies.put((codes[0], None))

    def _on_message(self, _client: Client, _user: Any, message: MQTTMessage) -> None:
        if message.retain and message.payload:
            with suppress(queue.Full):
                self._found.put_nowait(message.topic)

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


def connect_to_broker(url: Url, client_id: str, will_topic: str | None) -> BrokerConnection:
    """Version 5 goes first every time, since a broker that is only restarting also hangs up."""
    try:
        return BrokerConnection(url, client_id, will_topic, MQTTv5, retains=True)
    except _RetainUnsupportedError:
        return BrokerConnection(url, client_id, will_topic, MQTTv5, retains=False)
    except _NotUnderstoodError:
        return BrokerConnection(url, client_id, will_topic, MQTTv311, retains=True)
