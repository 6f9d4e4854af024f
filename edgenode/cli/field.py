"""`watch`, `dashboard` and `credentials`."""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from edgenode.cli.common import AsJson, Directory, console, new_table, print_json
from edgenode.errors import SettingsError, UsageError
from edgenode.watch.settings import WatchSettings

_EVENTS, _CAMERA = "What makes an event", "The camera"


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
    ] = WatchSettings.hits,
    window: Annotated[
        int,
        typer.Option(
            metavar="N", help="Recent frames counted; as many calm ones end it.", rich_help_panel=_EVENTS
        ),
    ] = WatchSettings.window,
    threshold: Annotated[
        float,
        typer.Option(metavar="P", help="The probability that makes a frame a hit.", rich_help_panel=_EVENTS),
    ] = WatchSettings.threshold,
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
    ] = WatchSettings.cooldown_s,
    timeout: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="For the cascade, and for consensus.", rich_help_panel=_EVENTS),
    ] = WatchSettings.timeout_s,
    every: Annotated[
        float, typer.Option(metavar="SECONDS", help="Between sampled frames.", rich_help_panel=_CAMERA)
    ] = WatchSettings.every_s,
    tiles: Annotated[
        int,
        typer.Option(
            metavar="ROWS", help="Also look at rows of tiles, for small things.", rich_help_panel=_CAMERA
        ),
    ] = WatchSettings.tiles,
    stall: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", help="Reconnect after this long with no frame.", rich_help_panel=_CAMERA
        ),
    ] = WatchSettings.stall_s,
    frozen: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", help="Reconnect after this long with no change.", rich_help_panel=_CAMERA
        ),
    ] = WatchSettings.frozen_s,
    directory: Directory = None,
    as_json: AsJson = False,
) -> None:
    """Watch a camera, and send one certified alert when something starts and one when it ends.

    Example: edgenode watch rtsp://camera.local/stream --alert-on fire --mqtt mqtt://broker.local
    """
    from edgenode.cluster.folder import Folder
    from edgenode.node.logs import configure_logging
    from edgenode.watch.alerts import Alert
    from edgenode.watch.running import watch_one

    def announce(alert: Alert) -> None:
        if as_json:
            print_json(alert)
            sys.stdout.flush()

    try:
        settings = WatchSettings(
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
    except SettingsError as error:
        key, _, rest = str(error).partition(" ")
        flag = "SOURCE" if key == "source" else "--" + key.removesuffix("_s").replace("_", "-")
        raise UsageError(f"{flag} {rest}") from None
    configure_logging(os.environ.get("EDGENODE_LOG_FORMAT", "text"))
    watch_one(Folder(directory), settings, announce)


def dashboard(
    port: Annotated[
        int, typer.Option(metavar="P", min=0, max=65_535, help="On 127.0.0.1. With 0, any free one.")
    ] = 8740,
    directory: Directory = None,
    as_json: AsJson = False,
) -> None:
    """Serve a live page of the nodes, decisions, alerts and training, for a browser on this machine.

    Example: edgenode dashboard --port 8080
    """
    from edgenode.cluster.folder import Folder
    from edgenode.dashboard.server import serve

    def announce(url: str) -> None:
        if as_json:
            print_json({"url": url})
            sys.stdout.flush()
        else:
            console.print(f"The dashboard is at {url} (Ctrl-C stops it).", soft_wrap=True)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    serve(Folder(directory).path, port, announce)


def credentials(
    out: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write them.")],
    directory: Directory = None,
    as_json: AsJson = False,
) -> None:
    """Write the TLS files that tritonclient or any other gRPC client needs.

    Example: edgenode credentials ./tls
    """
    from edgenode.cluster.folder import Folder
    from edgenode.node.inference_credentials import export_credentials

    written = export_credentials(Folder(directory), out)
    if as_json:
        print_json(written)
        return
    table = new_table("node", "address", "root certificate")
    for node in written["nodes"]:
        table.add_row(node["name"], node["address"], node["certificate"])
    console.print(table)
    console.print(f"Client key: {written['private_key']} (keep it secret)", soft_wrap=True)
    console.print(f"Client certificate: {written['certificate']}", soft_wrap=True)
    console.print(f"Server name: {written['server_name']}")


COMMANDS: tuple[Callable[..., None], ...] = (watch, dashboard, credentials)
