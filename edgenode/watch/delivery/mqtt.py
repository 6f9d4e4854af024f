"""Alerts to an MQTT broker, and the retained topics that show a watcher's state."""

import json
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

from edgenode import limits
from edgenode.alerts import END, START, Alert, main_picture, shrinking_forms
from edgenode.problems import Problems
from edgenode.settings.urls import Url
from edgenode.settings.watch import WatchSettings
from edgenode.watch.delivery.mqtt_connection import CLOSE_TIMEOUT_S, BrokerConnection, connect_to_broker
from edgenode.watch.delivery.outbox import EVENTS, RETAINED, Outbox
from edgenode.watch.delivery.sender import (
    AlertRefusedError,
    DeliveryError,
    Destination,
    UnavailableDestinationError,
)
from edgenode.watch.delivery.topics import MqttTopics

# The kinds of optional request that are no topic's own.
_DISCOVERY, _SUBSCRIPTION = "homeassistant", "subscription"
# An empty message deletes what a topic retains, and makes Home Assistant remove an entity.
_DELETE = ""


class MqttDestination(Destination):
    """Publishes each alert, and keeps the watcher's retained topics up to date."""

    kind = "broker"

    def __init__(
        self, url: Url, topics: MqttTopics, settings: WatchSettings, outbox: Outbox, problems: Problems
    ) -> None:
        self._url, self._topics, self._settings = url, topics, settings
        self._outbox, self._problems = outbox, problems
        self._connection: BrokerConnection | None = None
        self._discovery = topics.discovery(settings.alert_on) if settings.home_assistant else {}
        # The retained topics that depend on the settings.
        self._named = {*self._discovery, *map(topics.state, settings.alert_on)}
        # The retained messages that have yet to go out, by topic.
        self._unsent: dict[str, str | bytes] = {}
        self._published_problems: list[str] | None = None
        self._optional = _OptionalRequests()
        # How often the broker has hung up on the present alert, by its id.
        self._hangups: dict[str, int] = {}

    def keep_connected(self) -> None:
        topics = self._topics
        if self._connection is None or self._connection.lost:
            self._connection = connect_to_broker(self._url, topics.device_id, topics.of("availability"))
            self._published_problems = None
            self._publish_state(self._connection)
        self._retain(dict.fromkeys(sorted(self._connection.retained_topics() - self._named), _DELETE))
        if self._published_problems != (problems := self._problems.current(without=self.kind)):
            self._retain({topics.of("problems"): _sensor(problems, problems=problems)})
            self._published_problems = problems

    def deliver(self, alert: Alert) -> None:
        # The state may be repeated harmlessly. The alert goes last, so that a failure here does not repeat it.
        self._retain_or_pause(self._state_after(alert))
        assert self._connection is not None
        hangups, forms = self._hangups.get(alert["id"], 0), shrinking_forms(alert)
        forms = forms[max(0, hangups + 1 - limits.PICTURE_MAX_ATTEMPTS) :] or forms[-1:]
        try:
            _publish_alert(self._connection, self._topics, forms)
        except DeliveryError as failure:
            self._hangups = {alert["id"]: hangups + (not isinstance(failure, UnavailableDestinationError))}
            raise

    def withdraw(self) -> None:
        topics = self._topics
        if self._connection:
            self._connection.close()
        # The same client id ends a session that broke unnoticed, whose will would otherwise come later.
        with closing(connect_to_broker(self._url, topics.device_id, None)) as connection:
            found = {*self._named, *self._outbox.note(RETAINED, []), *map(topics.of, topics.RETAINED_LEAVES)}
            ask = partial(connection.ask_for_retained, topics.entity_filters())
            if self._optional.attempt(_SUBSCRIPTION, ask):
                found |= connection.retained_topics(limits.BROKER_RETAINED_QUIET_S)
            for topic in _entities_first(found):
                delete = partial(connection.publish, topic, _DELETE, retain=True)
                self._optional.attempt(_request_kind(topic), delete)
        self._outbox.set_note(RETAINED, [])

    def close(self) -> None:
        if self._connection and not self._connection.lost:
            # A broker sends the will only for a connection that broke.
            with suppress(DeliveryError):
                self._connection.publish(self._topics.of("availability"), "offline", True, CLOSE_TIMEOUT_S)
            self._connection.close()

    def _state_after(self, alert: Alert) -> dict[str, str | bytes]:
        """The retained messages that an alert changes."""
        messages: dict[str, str | bytes] = {}
        if alert["type"] == START and (picture := main_picture(alert)):
            messages[self._topics.of("frame")] = picture
        # An alert may have waited since before its class was dropped from the settings.
        if alert["type"] in (START, END) and (topic := self._topics.state(alert["label"])) in self._named:
            others = [each for each in self._outbox.open_for(self.kind) if each["event"] != alert["event"]]
            messages[topic] = _class_sensor(alert["label"], [alert] if alert["type"] == START else others)
        return messages

    def _retain_or_pause(self, messages: Mapping[str, str | bytes]) -> None:
        """Connects again at once after a hang-up, so that an optional topic does not delay an alert."""
        for _ in range(limits.BROKER_MAX_HANGUPS):
            self.keep_connected()
            with suppress(DeliveryError):
                return self._retain(messages)
        self.keep_connected()
        return self._retain(messages)

    def _publish_state(self, connection: BrokerConnection) -> None:
        """At each connection, since a broker that restarted may have forgotten everything."""
        topics, starts = self._topics, list(self._outbox.note(EVENTS, {}).values())
        # The note serves where the broker forbids reading, and the broker where an earlier release made no note.
        noted = set(self._outbox.note(RETAINED, []))
        self._outbox.set_note(RETAINED, sorted(noted | self._named))
        self._unsent = dict.fromkeys(_entities_first(noted - self._named), _DELETE)
        states = {topics.state(label): _class_sensor(label, starts) for label in self._settings.alert_on}
        self._retain(self._discovery | states | {topics.of("availability"): "online"})
        self._outbox.set_note(RETAINED, sorted(self._named | (noted & self._unsent.keys())))
        self._optional.attempt(_SUBSCRIPTION, partial(connection.ask_for_retained, topics.entity_filters()))

    def _retain(self, messages: Mapping[str, str | bytes]) -> None:
        assert self._connection is not None
        self._unsent |= messages
        for topic, payload in list(self._unsent.items()):
            publish = partial(self._connection.publish, topic, payload, retain=True)
            if self._optional.attempt(_request_kind(topic), publish):
                del self._unsent[topic]


class _OptionalRequests:
    """Keeps a broker whose rules allow only the alert topic from losing alerts over the rest.

    In MQTT 3.1.1 a hang-up is a broker's only way to refuse, so a kind of request that keeps causing one is paused.
    """

    def __init__(self) -> None:
        self._hangups: Counter[str] = Counter()
        self._last_hangup_s: dict[str, float] = {}

    def attempt(self, kind: str, request: Callable[[], None]) -> bool:
        """Whether the broker answered it, if only to refuse. Raises when the connection is lost."""
        if (
            self._hangups[kind] >= limits.BROKER_MAX_HANGUPS
            and time.monotonic() - self._last_hangup_s[kind] < limits.BROKER_PAUSE_S
        ):
            return False
        try:
            with suppress(AlertRefusedError, UnavailableDestinationError):
                request()
        except DeliveryError:
            self._hangups[kind] += 1
            self._last_hangup_s[kind] = time.monotonic()
            raise
        del self._hangups[kind]
        return True


class MqttAlertTopic(Destination):
    """Publishes on a watcher's `alert` topic alone, in a session that leaves the watcher's own undisturbed."""

    kind = MqttDestination.kind

    def __init__(self, url: Url, topics: MqttTopics) -> None:
        self._url, self._topics = url, topics

    def deliver(self, alert: Alert) -> None:
        # Every broker must take a client id of up to 23 letters and digits.
        with closing(connect_to_broker(self._url, f"edgenode{secrets.token_hex(7)}", None)) as connection:
            _publish_alert(connection, self._topics, shrinking_forms(alert))


def _publish_alert(connection: BrokerConnection, topics: MqttTopics, forms: Sequence[Alert]) -> None:
    """Publishes the first of an alert's forms that the broker takes."""
    for form in forms[:-1]:
        with suppress(AlertRefusedError):
            return connection.publish(topics.of("alert"), json.dumps(form), retain=False)
    return connection.publish(topics.of("alert"), json.dumps(forms[-1]), retain=False)


def _request_kind(topic: str) -> str:
    return _DISCOVERY if topic.startswith(_DISCOVERY) else topic.split("/")[3]


def _entities_first(topics: Iterable[str]) -> list[str]:
    """An entity that is still there would take its state's deletion for a malformed state."""
    return sorted(topics, key=lambda topic: (_request_kind(topic) != _DISCOVERY, topic))


def _sensor(on: object, **attributes: Any) -> str:
    return json.dumps({"state": "ON" if on else "OFF", **attributes})


def _class_sensor(label: str, starts: Iterable[Alert]) -> str:
    """On while any event of the class is open, with the facts of the newest."""
    of_class = [start for start in starts if start["label"] == label]
    start = max(of_class, key=lambda each: each["time"], default=None)
    keys = ("event", "time", "confirmed", "confidence")
    return _sensor(start, **{key: start[key] for key in keys if start})
