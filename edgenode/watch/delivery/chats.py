"""The incoming webhooks of Slack and Discord, which each take a message of their own form and refuse an alert."""

import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import httpx

from edgenode.alerts import Alert, main_picture
from edgenode.watch.delivery.messages import title_and_body

# Gives the arguments of the httpx request that carries an alert.
RequestForm = Callable[[str, Alert], dict[str, Any]]

_SLACK_HOST = re.compile(r"hooks\.slack(-gov)?\.com")
_DISCORD_HOST = re.compile(r"((canary|ptb)\.)?discord(app)?\.com")
# On another host, such as a relay's, only the whole shape of a path counts, which a program's own is unlikely to have.
_SLACK_PATH = re.compile(r"/services/T[A-Z0-9]+/B[A-Z0-9]+/\w+/?")
_DISCORD_PATH = re.compile(r"/api(/v\d+)?/webhooks/\d{17,20}/[\w-]{60,}(/slack)?/?")
_DISCORD_MAX_CHARACTERS = 2000


def chat_form(url: str) -> RequestForm | None:
    """None unless the URL is such a webhook."""
    parts = urlsplit(url)
    host, path = parts.hostname or "", parts.path
    if _DISCORD_HOST.fullmatch(host) or _DISCORD_PATH.fullmatch(path):
        # Discord also takes Slack's form, at an address of its own.
        return _slack if path.rstrip("/").endswith("/slack") else _discord
    return _slack if _SLACK_HOST.fullmatch(host) or _SLACK_PATH.fullmatch(path) else None


def _slack(url: str, alert: Alert) -> dict[str, Any]:
    """Slack's webhooks take no file, and show only pictures that are at a public address."""
    title, body = title_and_body(alert)
    return {"url": url, "json": {"text": f"*{title}*\n{body}".replace("&", "&amp;")}}


def _discord(url: str, alert: Alert) -> dict[str, Any]:
    title, body = title_and_body(alert)
    message = {"content": f"**{title}**\n{body}"[:_DISCORD_MAX_CHARACTERS], "allowed_mentions": {"parse": []}}
    # Without `wait`, Discord answers before it knows whether it could save the message.
    address = httpx.URL(url).copy_set_param("wait", "true")
    if not (picture := main_picture(alert)):
        return {"url": address, "json": message}
    files = {"files[0]": (f"{alert['id']}.jpg", picture, "image/jpeg")}
    return {"url": address, "data": {"payload_json": json.dumps(message)}, "files": files}
