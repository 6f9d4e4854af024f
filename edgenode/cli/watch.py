"""`watch`."""

import os
import sys
from typing import Annotated

import typer

from edgenode.cli.common import AsJson, Directory, print_json
from edgenode.errors import SettingsError, UsageError
from edgenode.settings.toml import build
from edgenode.settings.watch import WatchSettings

_EVENTS, _CAMERA = "What makes an event", "The camera"
_DEFAULTS = WatchSettings(source="-", alert_on=("-",))


def watch(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            envvar="EDGENODE_SOURCE",
            help="An rtsp:// stream, an http:// snapshot, a video file, /dev/videoN, or a folder of photos.",
        ),
    ],
    alert_on: Annotated[
        list[str], typer.Option(metavar="LABEL", help="The class to watch for. May be repeated.")
    ],
    webhook: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="EDGENODE_WEBHOOK", help="POST each alert here, as JSON."),
    ] = None,
    mqtt: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="EDGENODE_MQTT", help="Publish to mqtt:// or mqtts://."),
    ] = None,
    home_assistant: Annotated[bool, typer.Option(help="Announce the MQTT topics to Home Assistant.")] = True,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="In alerts and topics. By default, from the source."),
    ] = None,
    hits: Annotated[
        int,
        typer.Option(metavar="K", help="Frames of the window that start an event.", rich_help_panel=_EVENTS),
    ] = _DEFAULTS.hits,
    window: Annotated[
        int,
        typer.Option(
            metavar="N", help="Recent frames counted; as many calm ones end it.", rich_help_panel=_EVENTS
        ),
    ] = _DEFAULTS.window,
    threshold: Annotated[
        float,
        typer.Option(metavar="P", help="The probability that makes a frame a hit.", rich_help_panel=_EVENTS),
    ] = _DEFAULTS.threshold,
    release: Annotated[
        float | None,
        typer.Option(
            metavar="P",
            help="Below it a frame is calm. By default 0.6 of the threshold.",
            rich_help_panel=_EVENTS,
        ),
    ] = None,
    cooldown: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", help="From an end to the earliest next start.", rich_help_panel=_EVENTS
        ),
    ] = _DEFAULTS.cooldown_s,
    timeout: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="For the cascade, and for consensus.", rich_help_panel=_EVENTS),
    ] = _DEFAULTS.timeout_s,
    every: Annotated[
        float, typer.Option(metavar="SECONDS", help="Between sampled frames.", rich_help_panel=_CAMERA)
    ] = _DEFAULTS.every_s,
    tiles: Annotated[
        int,
        typer.Option(
            metavar="ROWS", help="Also look at rows of tiles, for small things.", rich_help_panel=_CAMERA
        ),
    ] = _DEFAULTS.tiles,
    stall: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", help="Reconnect after this long with no frame.", rich_help_panel=_CAMERA
        ),
    ] = _DEFAULTS.stall_s,
    frozen: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", help="Reconnect after this long with no change.", rich_help_panel=_CAMERA
        ),
    ] = _DEFAULTS.frozen_s,
    directory: Directory = None,
    as_json: AsJson = False,
) -> None:
    """Watch a camera, and send one certified alert when something starts and one when it ends.

    Example: edgenode watch rtsp://camera.local/stream --alert-on fire --mqtt mqtt://broker.local
    """
    from edgenode.cluster.folder import Folder
    from edgenode.logs import configure_logging
    from edgenode.watch.alerts import Alert
    from edgenode.watch.process import watch_one

    def announce(alert: Alert) -> None:
        if as_json:
            print_json(alert)
            sys.stdout.flush()

    try:
        flags = dict(  # noqa: C408
            source=source,
            alert_on=tuple(alert_on),
            name=name,
            webhook=webhook,
            mqtt=mqtt,
            home_assistant=home_assistant,
            every_s=every,
            hits=hits,
            window=window,
            threshold=threshold,
            release=release,
            cooldown_s=cooldown,
            tiles=tiles,
            timeout_s=timeout,
            stall_s=stall,
            frozen_s=frozen,
        )
        settings = build(WatchSettings, flags)
    except SettingsError as error:
        key, _, rest = str(error).partition(" ")
        flag = "SOURCE" if key == "source" else "--" + key.removesuffix("_s").replace("_", "-")
        raise UsageError(f"{flag} {rest}") from None
    configure_logging(os.environ.get("EDGENODE_LOG_FORMAT", "text"))
    watch_one(Folder(directory), settings, announce)
