"""Runs the checks that suit a folder: a device's, an admin's, a client's, or one that `up` made."""

import contextlib
from collections.abc import Iterator
from datetime import datetime, timezone

from edgenode.cluster.cluster_file import PendingCluster
from edgenode.cluster.folder import Folder
from edgenode.doctor import machine
from edgenode.doctor.credentials import check_keys
from edgenode.doctor.finding import Finding, fine, problem, warning
from edgenode.errors import EdgenodeError, UnavailableError
from edgenode.membership import NODE


def examine(folder: Folder) -> Iterator[Finding]:
    runtime = list(machine.check_runtime())
    yield from runtime
    yield machine.check_clock(datetime.now(timezone.utc))
    yield machine.check_disk(folder.path)
    yield from machine.check_sensors()
    # The rest imports ONNX Runtime.
    if all(finding.verdict != "problem" for finding in runtime):
        try:
            yield from _examine_folder(folder)
        except PermissionError as cause:
            yield problem("folder", f"{cause.filename} cannot be read.", "Run this as the folder's owner.")
        except (EdgenodeError, OSError) as error:
            yield problem(
                "folder", str(error), "Mend that, and run `edgenode doctor` again for the other checks."
            )


def _examine_folder(folder: Folder) -> Iterator[Finding]:
    from edgenode.client.bootstrap import load_cluster
    from edgenode.client.session import Session
    from edgenode.doctor.home import check_home
    from edgenode.doctor.reach import check_reach
    from edgenode.local.folders import node_folder
    from edgenode.node import lock

    if not folder.cluster_file.exists():
        remedy = "Paste the line from `edgenode invite`, run `edgenode up`, or give another --dir."
        yield problem("folder", f"There is no cluster in {folder.path}.", remedy)
        return
    try:
        cluster = load_cluster(folder)
    except UnavailableError as error:
        pending = PendingCluster.read(folder.cluster_file)
        yield from check_keys(folder, None)
        if pending and pending.founder:
            yield problem("cluster", f"Its first node, {pending.founder}, is not found.", str(error))
        else:
            yield warning(
                "cluster", "It has no node yet.", "Run `edgenode invite NAME` for the first device."
            )
        return
    membership = cluster.membership
    yield fine("cluster", f"{membership.cluster_name}, in epoch {membership.epoch}")
    own_keys = list(check_keys(folder, membership))
    yield from own_keys

    stopped, own = [], folder.certificate_file(NODE)
    for node in membership.nodes:
        if own.exists() and own.read_bytes() == node.certificate:
            home, start_with = folder, "edgenode run"
        elif (home := node_folder(folder, node.name)).path.is_dir():
            start_with = "edgenode up"
            yield from check_keys(home, membership, prefix=f"{node.name} ")
        else:
            continue
        yield from check_home(home, node.name, cluster, start_with)
        if lock.running_pid(home.path) is None:
            stopped.append(node.name)
    # With an unusable key, every node would seem to be at fault.
    if all(finding.verdict == "ok" for finding in own_keys):
        with contextlib.closing(Session(folder.path)) as session:
            yield from check_reach(session, stopped)
