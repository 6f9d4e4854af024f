"""All that is wrong, from the nodes, the cameras and their alerts, with each sentence told once."""

from collections.abc import Mapping, Sequence
from typing import Any

from edgenode import limits
from edgenode.client.status import JOINER_DOWN, ClusterStatus
from edgenode.fleet.cameras import CameraStatus
from edgenode.web.wording import plain


def list_faults(
    status: ClusterStatus | None,
    cameras: Sequence[CameraStatus],
    open_problems: Sequence[Mapping[str, Any]],
) -> list[dict[str, Any]]:
    """Each has its `text`, and the nodes and cameras that it is `about`."""
    about: dict[str, list[str]] = {}

    def add(subject: str, sentence: str) -> None:
        about.setdefault(plain(sentence), []).append(subject)

    nodes = status.nodes if status else []
    for node in nodes:
        if not node.up:
            add(node.name, "No answer. Check the device's power and network, and that edgenode runs there.")
            if node.joining:
                add(node.name, JOINER_DOWN)
    for camera in cameras:
        for problem in camera.problems:
            add(camera.name, problem)
    # A node repeats its cameras' problems, each after the camera's name.
    repeats = {
        (camera.node, f"{camera.name}: {problem}"[: limits.PROBLEM_MAX_CHARACTERS])
        for camera in cameras
        for problem in camera.problems
    }
    for node in nodes:
        for problem in node.problems if node.up else ():
            if (node.name, problem) not in repeats:
                add(node.name, problem)
    # A camera's own sentences are newer than its alerts, which are told only where it has none.
    well = {(camera.node, camera.name) for camera in cameras if not camera.problems}
    for row in open_problems:
        if (row["node"], row["camera"]) in well and row.get("reason", "") not in about:
            add(row["camera"], f"Not yet recovered: {row.get('reason', row.get('problem'))}")
    return [{"text": text, "about": list(dict.fromkeys(subjects))} for text, subjects in about.items()]
