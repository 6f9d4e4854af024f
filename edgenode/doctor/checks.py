"""Runs every check, in order: the machine first, then the folder and its cluster."""

from collections.abc import Iterator
from datetime import datetime, timezone

from edgenode.cluster.folder import Folder
from edgenode.doctor import machine
from edgenode.doctor.finding import Finding, problem
from edgenode.errors import EdgenodeError


def run_checks(folder: Folder) -> Iterator[Finding]:
    runtime = list(machine.check_runtime())
    yield from runtime
    yield machine.check_clock(datetime.now(timezone.utc))
    yield machine.check_disk(folder.path)
    yield from machine.check_sensors()
    if any(finding.verdict == "problem" for finding in runtime):
        return
    # Only now, since it imports ONNX Runtime.
    from edgenode.doctor.folder import check_folder

    try:
        yield from check_folder(folder)
    except PermissionError as cause:
        yield problem("folder", f"{cause.filename} cannot be read.", "Run this as the folder's owner.")
    except (EdgenodeError, OSError) as error:
        yield problem("folder", str(error), "Fix that, and run `edgenode doctor` again for the other checks.")
