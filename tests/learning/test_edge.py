import asyncio
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import asdict
from PIL import Image

from edgenode import limits
from edgenode.errors import DataError
from edgenode.learning import array_file, chunks
from edgenode.learning.config import ModelSpec
from edgenode.learning.edge import EdgeUploads
from edgenode.learning.local_trainer import LocalTrainer
from edgenode.learning.samples import Samples
from edgenode.learning.weights import ModelWeights, encode
from edgenode.membership import Member
from edgenode.settings.learner import LearnerSettings
from edgenode.wire import training_pb2 as wire


async def upload(uploads, device, content, task=b"now", keep_s=1000):
    stream = chunks.split([content], wire.TaskReport(task=task, keep_s=keep_s))

    async def read():
        return next(stream, None)

    await uploads.receive(None, SimpleNamespace(read=read), Member(device, "node", b""))


def test_an_edge_keeps_images_only_for_their_round():
    async def scenario():
        uploads = EdgeUploads()
        await upload(uploads, "chosen", b"1")
        await upload(uploads, "stale", b"2", task=b"earlier")
        await upload(uploads, "unasked", b"3")
        await upload(uploads, "expired", b"4", keep_s=0)
        await asyncio.sleep(0.01)
        assert uploads.take(b"now", ["chosen", "stale", "expired"]) == [b"1"]
        with pytest.raises(DataError):
            uploads.take(b"now", ["chosen", "unasked"])

    asyncio.run(scenario())


def test_an_edge_holds_a_bounded_amount(monkeypatch):
    monkeypatch.setattr(limits, "UPLOADS_MAX_BYTES", 10)

    async def scenario():
        uploads = EdgeUploads()
        await upload(uploads, "first", bytes(6))
        with pytest.raises(DataError, match="past the limit"):
            await upload(uploads, "second", bytes(6))

    asyncio.run(scenario())


def test_a_malformed_upload_does_not_cost_the_others_their_round():
    trainer, zero = LocalTrainer(LearnerSettings(edge_port=1), b"run", poison=False), np.zeros(1, np.float32)
    trainer.catch_up([b"".join(encode(ModelWeights(zero, zero, zero, np.zeros(1, np.int64))))], b"version")
    config = {"epochs": 0, "batch_size": 8, "optimizer": "sgd", "learning_rate": 0.1}
    task = wire.TrainingTask(spec=asdict(ModelSpec("mlp", ("a", "b"), 8)), config=config)
    good = b"".join(Samples(np.zeros((3, 8, 8, 3), np.uint8), np.array([0, 1, 1])).encode())
    _, examples, devices = trainer.train(task, [good, b"rubbish", good], threading.Event())
    assert (examples, devices) == (6, 2)
    newer = b"".join(array_file.write(array_file.read(good) | {"boxes": zero}))
    with pytest.raises(DataError, match="does not know the array 'boxes'"):
        trainer.train(task, [newer], threading.Event())


def test_a_device_that_has_seen_just_one_class_takes_part(tmp_path):
    for name in ("fire", "forest"):
        (tmp_path / name).mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "forest" / "one.png")
    trainer = LocalTrainer(LearnerSettings(tmp_path), b"run", poison=False)
    spec = ModelSpec("cnn", ("fire", "forest"), 8)
    parts = trainer.own_images(wire.TrainingTask(spec=asdict(spec))).encode()
    assert Samples.decode(b"".join(parts), spec).labels.tolist() == [1]
