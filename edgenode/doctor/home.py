"""Checks of a node's own folder, which need no running daemon."""

from collections.abc import Iterator

import onnxruntime

from edgenode.cluster import addresses
from edgenode.cluster.cluster_file import ClusterFile
from edgenode.cluster.folder import Folder
from edgenode.doctor.credentials import REJOIN
from edgenode.doctor.finding import Finding, fine, problem, warning
from edgenode.errors import ModelError, SettingsError
from edgenode.node import lock
from edgenode.serving.card import check_classes
from edgenode.serving.model import Model
from edgenode.serving.model_store import ModelStore
from edgenode.settings.node import NodeSettings, read_settings
from edgenode.voting import ledger


def check_home(home: Folder, name: str, cluster: ClusterFile, start_with: str) -> Iterator[Finding]:
    try:
        settings = read_settings(home)
        yield fine(f"{name} settings", "valid")
    except SettingsError as error:
        settings = NodeSettings()
        yield problem(f"{name} settings", str(error), "Correct it: docs/devices.md lists every key.")
    if strangers := sorted(settings.peers.keys() - cluster.membership.by_name.keys()):
        detail = f"[peers] names {', '.join(strangers)}, which the cluster does not have."
        yield warning(f"{name} settings", detail, "Correct the name, or delete the line.")
    yield _check_model(home, name, cluster, settings)
    # Opening the ledger would lock out a daemon that is starting, so the daemon is the judge of its content.
    if not (home.path / ledger.FILE_NAME).exists():
        yield problem(
            f"{name} ledger", f"{home.path / ledger.FILE_NAME} is missing, so it cannot vote.", REJOIN
        )
    yield _check_daemon(home, name, settings.listen or cluster.addresses.get(name), start_with)


def _check_model(home: Folder, name: str, cluster: ClusterFile, settings: NodeSettings) -> Finding:
    subject = f"{name} model"
    try:
        store = ModelStore(home.path)
        if store.slots.current is None:
            raise ModelError("The node has no model.")
        model = Model(store.read(store.slots.current), str(store.path(store.slots.current)), settings.threads)
        check_classes(model.card, cluster.membership.classes, "the cluster")
    except ModelError as error:
        return problem(
            subject, str(error), f"From the admin's folder: `edgenode model push FILE --node {name}`."
        )
    detail = f"{model.card.name} passed its self-test on {model.provider}"
    if model.provider == "CPU" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        remedy = "Install the CUDA and cuDNN that this onnxruntime-gpu was built for, and let this user open the GPU."
        return warning(subject, f"{detail}, but does not run on the GPU.", remedy)
    return fine(subject, detail)


def _check_daemon(home: Folder, name: str, listen: str | None, start_with: str) -> Finding:
    subject = f"{name} daemon"
    if pid := lock.running_pid(home.path):
        return fine(subject, f"running, as pid {pid}")
    if listen and not addresses.is_free(listen):
        return problem(
            subject,
            f"It is not running, and {listen} is in use or is not this machine's.",
            "Stop what holds the port, or change `listen` in node.toml.",
        )
    return problem(subject, "It is not running.", f"Start it with `{start_with}`.")
