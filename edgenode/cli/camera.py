"""`edgenode camera`: the fleet's cameras, from the admin's machine."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from edgenode.cli.output import console, messages, new_table, print_json, print_outcome
from edgenode.cli.parsing import AsJson, Directory, argument, new_app, option
from edgenode.cli.watch import SOURCES, checked_settings, with_watch_flags
from edgenode.errors import UsageError
from edgenode.text import printable

if TYPE_CHECKING:
    from edgenode.fleet.cameras import CameraStatus

app = new_app("Add, list, try and remove the cameras that nodes watch.", "edgenode camera list")
CameraName = Annotated[str, argument("NAME", "The camera's name, as in alerts.")]
OnNode = Annotated[
    str | None, option("NODE", "Needed only if several nodes have a camera of that name.", "--node")
]


@app.command()
@with_watch_flags
def add(
    name: CameraName,
    source: Annotated[str, argument("SOURCE", f"As the node sees it. {SOURCES}.", envvar="EDGENODE_SOURCE")],
    node: Annotated[str, option("NODE", "The node that watches it.", "--node")],
    replace: Annotated[bool, typer.Option("--replace", help="Change the camera of this name.")] = False,
    directory: Directory = None,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Have a node watch a camera, from now on and with no restart.

    Example: edgenode camera add ridge rtsp://10.0.0.9/stream --node tower --alert-on smoke --notify ntfys://HOST/TOPIC
    """
    from edgenode import Fleet

    checked_settings(flags | {"source": source})
    with Fleet(directory) as fleet, messages.status("Starting the camera"):
        camera = fleet.add_camera(name, source, node=node, replace_existing=replace, **flags)
    if as_json:
        print_json(asdict(camera))
        return
    seen = "No frame has come yet." if camera.last_frame_s is None else "Its frames are coming."
    console.print(
        f"{'Set up' if replace else 'Added'} {printable(name)} {'on' if replace else 'to'} {node}. {seen}",
        soft_wrap=True,
    )
    _print_faults(camera)


@app.command("list")
def list_cameras(directory: Directory = None, as_json: AsJson = False) -> None:
    """Show every camera, and whether it is really being watched.

    Example: edgenode camera list --json
    """
    from edgenode import Fleet

    with Fleet(directory) as fleet:
        if not (cameras := fleet.cameras()):
            fleet.require_node()
    if as_json:
        print_json({"cameras": list(map(asdict, cameras))})
    elif not cameras:
        console.print("There is no camera yet: see `edgenode camera add --help`.")
    else:
        table = new_table("camera", "node", "state", "last frame", "alerts on", "source")
        for each in cameras:
            state = (
                Text("ok", "green") if each.ok else Text("problem" if each.watched else "not watched", "red")
            )
            texts = map(printable, (", ".join(each.alert_on), each.source))
            table.add_row(printable(each.name), each.node, state, _age(each.last_frame_s), *texts)
        console.print(table)
        for each in cameras:
            _print_faults(each)


@app.command()
def remove(
    name: CameraName, node: OnNode = None, directory: Directory = None, as_json: AsJson = False
) -> None:
    """Stop watching a camera. Its open events end, and its alerts and marks stay.

    Example: edgenode camera remove ridge
    """
    from edgenode import Fleet

    with Fleet(directory) as fleet:
        fleet.remove_camera(name, node)
    print_outcome(as_json, {"removed": name}, f"Removed {printable(name)}.")


@app.command()
def test(name: CameraName, node: OnNode = None, directory: Directory = None, as_json: AsJson = False) -> None:
    """Send a trial, with the newest frame, from the camera's node to each of its destinations.

    Example: edgenode camera test ridge
    """
    from edgenode import Fleet

    with Fleet(directory) as fleet, messages.status("Sending"):
        errors = fleet.test_camera(name, node)
    results = [{"destination": key, "delivered": not error, "error": error} for key, error in errors.items()]
    lines = (f"{key}: {printable(error or 'The trial was delivered.')}" for key, error in errors.items())
    print_outcome(as_json, {"name": name, "ok": not any(errors.values()), "destinations": results}, *lines)
    if any(errors.values()):
        raise typer.Exit(1)


@app.command()
def mask(
    name: CameraName,
    file: Annotated[
        Path | None, argument("[FILE]", "A picture of the frame's shape, with black to ignore.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Take the mask away.")] = False,
    node: OnNode = None,
    directory: Directory = None,
    as_json: AsJson = False,
) -> None:
    """Change which parts of a camera's view are ignored. The dashboard can draw one too.

    Example: edgenode camera mask ridge chimney.png
    """
    from edgenode import Fleet

    if clear == bool(file):
        raise UsageError("Give either a picture or --clear.")
    with Fleet(directory) as fleet:
        fleet.set_mask(name, file, node)
    print_outcome(
        as_json,
        {"name": name, "masked": not clear},
        f"{'Cleared' if clear else 'Set'} the mask of {printable(name)}.",
    )


def _print_faults(camera: "CameraStatus") -> None:
    for sentences, style in ((camera.problems, "red"), (camera.warnings, "yellow")):
        for sentence in sentences:
            console.print(printable(f"{camera.name}: {sentence}"), style=style, soft_wrap=True)


def _age(seconds: float | None) -> str:
    if seconds is None:
        return "none"
    length, unit = next(
        (each for each in ((86_400, "d"), (3600, "h"), (60, "min")) if seconds >= 2 * each[0]), (1, "s")
    )
    return f"{seconds / length:.0f} {unit} ago"
