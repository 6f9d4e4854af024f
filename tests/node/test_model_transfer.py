"""A model's transfer is paced, and a cut costs only what was on its way."""

import contextlib
import hashlib
import io
import os
import random
import socket
import threading
from collections import deque
from dataclasses import replace

import onnx
import pytest

from edgenode import Client, limits
from edgenode.client.admin import Admin
from edgenode.cluster import addresses, model_transfer
from edgenode.errors import ModelError, UnavailableError
from edgenode.joining.device import DeviceJoin
from edgenode.serving.model_store import ModelStore
from edgenode.wire.admin_pb2 import ModelReceipt
from tests.joining.deployment import Deployment
from tests.support import colour_model, edgenode

SIZE = 3_000_000


class CuttingProxy:
    """Once it has carried `budget` bytes, its open connections go silent, as when a NAT forgets them."""

    def __init__(self, target, budget):
        self.carried, self.budget, self._cuts, self._target = 0, budget, 0, addresses.split(target)
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.address = f"127.0.0.1:{self._sockets[0].getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._sockets[0].accept()[0]:
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=(*ends, self._cuts), daemon=True).start()

    def _carry(self, source, sink, cuts):
        with contextlib.suppress(OSError):
            while (content := source.recv(16_384)) and cuts == self._cuts:
                sink.sendall(content)
                self.carried += len(content)
                if self.carried > self.budget:
                    self.budget, self._cuts = float("inf"), self._cuts + 1

    def close(self):
        for each in self._sockets:
            with contextlib.suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def large(tmp_path):
    model = onnx.load(path := colour_model(tmp_path / "large.onnx"))
    model.doc_string = random.Random(0).randbytes(SIZE // 2).hex()
    onnx.save(model, path)
    return path


@pytest.fixture(autouse=True)
def short_patience(monkeypatch):
    monkeypatch.setattr(model_transfer, "SILENCE_MIN_S", 2.5)
    # So that little is on its way at a cut, as on a slow link.
    monkeypatch.setattr("edgenode.cluster.pacing._WINDOW_MAX_BYTES", SIZE // 20)


def push_through(cluster, path, budget=float("inf")):
    """How many bytes the push moved."""
    with Admin(cluster.folder.path) as admin:
        known = admin.session.cluster
        with contextlib.closing(CuttingProxy(known.addresses["node-0"], budget)) as proxy:
            admin.session.cluster = replace(known, addresses={"node-0": proxy.address})
            admin.push_models({"node-0": path})
    with Client(cluster.folder.path) as client:
        assert client.status().nodes[0].model == path.stem
    return proxy.carried


def test_a_push_goes_on_after_a_silent_cut_and_a_held_model_is_not_sent(start_cluster, tmp_path, large):
    cluster = start_cluster([colour_model(tmp_path / "old.onnx")])
    assert SIZE < push_through(cluster, large, SIZE // 2) < 1.2 * SIZE
    edgenode("model", "rollback", "--all", "--dir", cluster.folder.path)
    assert push_through(cluster, large) < SIZE / 50

    store = ModelStore(cluster.node_folders()["node-0"].path)
    store.path(store.slots.current).write_bytes(b"damaged")
    push_through(cluster, large)
    assert store.read(store.slots.current) == large.read_bytes()


def test_a_push_that_was_given_up_resumes_after_a_restart(start_cluster, tmp_path, large, monkeypatch):
    cluster = start_cluster([colour_model(tmp_path / "old.onnx")])
    with monkeypatch.context() as patch, pytest.raises(UnavailableError, match=r"silent.*command again"):
        patch.setattr(limits, "MODEL_CUT_MAX_S", 0)
        push_through(cluster, large, 0.7 * SIZE)
    cluster.down()
    models = cluster.node_folders()["node-0"].path / "models"
    (stale := models / f"{'0' * 64}.part").touch()
    os.utime(stale, (0, stale.stat().st_mtime - limits.MODEL_PART_MAX_AGE_S - 1))
    cluster.up()
    assert not stale.exists()
    assert push_through(cluster, large) < 0.5 * SIZE
    assert not list(models.glob("*.part"))


def test_a_joiner_fetches_the_rest_after_a_cut(tmp_path, large, monkeypatch):
    deployment = Deployment(tmp_path)
    try:
        deployment.add("ridge", "--model", large)
        with contextlib.closing(CuttingProxy(deployment.addresses["ridge"], SIZE // 3)) as proxy:
            invitation = deployment.invite("mast")
            with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="same command again"):
                patch.setattr(limits, "MODEL_CUT_MAX_S", 0)
                DeviceJoin(invitation, tmp_path / "mast", [proxy.address]).run()
            proxy.budget = 2 * SIZE // 3
            assert DeviceJoin(invitation, tmp_path / "mast", [proxy.address]).run().model == "large"
        assert SIZE < proxy.carried < 1.3 * SIZE
    finally:
        deployment.stop()


@pytest.mark.parametrize(("bytes_per_s", "round_trip_s"), [(16_000, 0.6), (16_000, 0.05), (1_000_000, 0.1)])
def test_a_simulated_link_is_kept_busy_and_its_queue_short(bytes_per_s, round_trip_s, monkeypatch):
    monkeypatch.undo()
    now, content = round_trip_s, bytes(60 * bytes_per_s)
    monkeypatch.setattr(model_transfer, "time", type("Clock", (), {"monotonic": lambda: now}))
    sender = model_transfer.ModelSender(io.BytesIO(content), b"")
    receipts, free_at, sent, queued_s = deque([(now + round_trip_s, 0)]), 0.0, 0, []
    while receipts:
        now, offset = receipts.popleft()
        for chunk in sender.on_receipt(ModelReceipt(offset=offset)):
            free_at, sent = max(free_at, now) + len(chunk.content) / bytes_per_s, sent + len(chunk.content)
            receipts.append((free_at + round_trip_s, sent))
            queued_s.append(free_at - now)
    assert sent == len(content) and now < 60 / 0.7
    assert max(queued_s) < 3 * limits.LINK_QUEUE_TARGET_S


def test_a_store_keeps_one_part_and_refuses_what_was_not_offered(tmp_path, monkeypatch):
    store, digest = ModelStore(tmp_path), hashlib.sha256(b"whole").digest()
    first = store.receive(bytes(32), 9)
    second = store.receive(digest, 5)
    with pytest.raises(ModelError, match="Another push"):
        first.add(b"late")
    with pytest.raises(ModelError, match="past the size"):
        second.add(b"too long")
    second.add(b"wrong")
    with pytest.raises(ModelError, match="did not arrive whole"):
        second.content()
    with pytest.raises(ModelError, match="SHA-256"):
        store.receive(b"", 5)
    monkeypatch.setattr(limits, "LEDGER_ROOM_MIN_BYTES", 2**60)
    with pytest.raises(ModelError, match="make room"):
        store.receive(digest, 5)
    assert not list((tmp_path / "models").iterdir())
