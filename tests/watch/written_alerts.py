"""Alerts and settings for tests of delivery, which need no camera and no cluster."""

from edgenode import alerts
from edgenode.settings.watch import WatchSettings
from edgenode.watch.delivery.topics import MqttTopics
from edgenode.watch.pictures import as_text

VOTED, WHOLE, EARLIER = (as_text(each) for each in (b"voted", b"whole", b"earlier"))
TOPICS = MqttTopics(b"id", "m", "w")


def start(event="a", **facts):
    seen = {
        "watch": "north_ridge",
        "label": "smoke",
        "confidence": 0.87,
        "taken": "2026-07-15T12:00:00+00:00",
    }
    votes = {"confirmed": True, "backers": list("abc"), "nodes": list("abcd")}
    pictures = {"frame": VOTED, "whole_frame": WHOLE, "earlier_frames": [EARLIER]}
    return alerts.new_alert("start", event, seen | votes | pictures | facts)


def end(event="a"):
    return alerts.ending(start(event), "over")


def settings(labels=("smoke",), **keys):
    return WatchSettings(".", labels, **keys)
