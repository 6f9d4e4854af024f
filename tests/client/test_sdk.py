import asyncio
import io
import itertools
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from PIL import Image

from edgenode import AsyncClient, Client, ClusterError, EdgenodeError, ImageError, OverloadedError, UsageError
from tests.conftest import SHARPNESS
from tests.support import COLOURS, colour_model, colour_probabilities, flat

NODES = [f"node-{index}" for index in range(4)]
ORANGE = (200, 150, 20)


@pytest.fixture
def client(four_nodes):
    with Client(four_nodes) as client:
        yield client


def pure(index):
    return flat(np.eye(3)[index % 3] * 255)


def test_models_of_different_sizes_and_class_orders_give_the_right_ensemble(client):
    result = client.classify(flat(ORANGE, 40), mode="ensemble", probabilities=True)
    expected = np.mean([colour_probabilities(ORANGE, each) for each in SHARPNESS], axis=0)
    assert client.classes == COLOURS
    assert result.probabilities == pytest.approx(expected, abs=1e-5)
    assert [label for label, _ in result.top] == list(COLOURS)
    assert (result.label, result.nodes, result.missing, result.stages) == ("red", NODES, [], 1)


def test_local_is_the_named_nodes_own_answer(client):
    for node, sharpness in zip(NODES, SHARPNESS, strict=True):
        result = client.classify(flat(ORANGE), mode="local", node=node)
        assert result.nodes == [node]
        assert result.confidence == pytest.approx(colour_probabilities(ORANGE, sharpness)[0], abs=1e-5)


def test_a_cascade_asks_the_largest_models_first_and_stops_when_sure(client):
    images = [flat((255, 0, 0)), flat((190, 0, 0)), flat((90, 90, 90))]
    sure, unsure, hopeless = client.classify_many(images, node="node-0", parallel=2, threshold=0.9)
    assert sure.nodes_by_stage == [["node-0"]]
    assert unsure.nodes_by_stage == [["node-0"], ["node-3", "node-2"]]
    assert hopeless.nodes_by_stage == [["node-0"], ["node-3", "node-2"], ["node-1"]]
    assert unsure.confidence == pytest.approx(
        np.mean([colour_probabilities((190, 0, 0), s)[0] for s in (3, 9, 7)])
    )


def test_imsp_and_votes(client):
    own, *peers = (colour_probabilities(ORANGE, each) for each in SHARPNESS)
    improved = np.array([np.mean([peer[0] for peer in peers]), own[1], own[2]])
    assert client.classify(flat(ORANGE), mode="imsp").confidence == pytest.approx(
        improved[0] / improved.sum()
    )
    assert client.classify(flat(ORANGE), mode="ensemble", rule="vote").confidence == pytest.approx(
        1, abs=1e-3
    )


def test_every_kind_of_source_gives_the_same_answer(client, tmp_path):
    pixels = flat(ORANGE, 600)
    picture, path, file = Image.fromarray(pixels), tmp_path / "été [1].bmp", io.BytesIO()
    picture.save(path)
    picture.save(file, "PNG")
    results = list(client.classify_many([pixels, pixels[:8, :8], picture, path, str(path), file.getvalue()]))
    assert [result.confidence for result in results] == pytest.approx([results[1].confidence] * 6, abs=0.02)
    assert [result.file for result in results] == [None, None, None, str(path), str(path), None]


def test_a_24_megapixel_frame_is_within_the_limits_as_pixels_too(client):
    frame = np.full((4000, 6000, 3), (0, 0, 255), np.uint8)
    results = client.classify_many([frame, Image.fromarray(frame)], mode="consensus")
    assert [result.error or result.label for result in results] == ["blue", "blue"]


@pytest.mark.parametrize("mode", ["local", "ensemble", "cascade", "imsp", "consensus"])
def test_a_bad_image_fails_alone(client, tmp_path, mode):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(file, "JPEG")
    (tmp_path / "cut.jpg").write_bytes(file.getvalue()[:1500])
    bad = [b"text", tmp_path / "cut.jpg", tmp_path / "absent.jpg", np.zeros((8, 8, 3)), b"", 7]
    results = list(
        client.classify_many([each for image in bad for each in (image, flat((0, 60, 0)))], mode=mode)
    )
    assert [result.label for result in results[1::2]] == ["green"] * 6
    assert all(isinstance(result.exception, ImageError) for result in results[::2])
    assert "cut.jpg: The image is damaged or cut short" in results[2].error
    with pytest.raises(ImageError, match="not a JPEG"):
        client.classify(b"text", mode=mode)


def test_classify_many_keeps_order_and_reads_only_a_little_ahead(client):
    taken, buffer = itertools.count(), pure(0)

    def camera():
        for index in taken:
            buffer[:] = pure(index)
            yield buffer

    labels = [
        result.label for result in itertools.islice(client.classify_many(camera(), mode="ensemble"), 3000)
    ]
    assert labels == list(COLOURS) * 1000
    assert next(taken) < 3300


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(16) as pool:
        labels = pool.map(lambda index: client.classify(pure(index), top=1 + index % 2).label, range(600))
        assert list(labels) == list(COLOURS) * 200


def test_the_async_client_does_the_same_on_one_loop_after_another(four_nodes):
    async def use():
        async with AsyncClient(four_nodes) as client:
            # With the usual timeout, a busy machine would rightly refuse part of the burst.
            burst = [client.classify(pure(index), timeout=300) for index in range(3000)]
            results = await asyncio.gather(*burst)
            results += [
                result async for result in client.classify_many(map(pure, range(30)), mode="consensus")
            ]
            assert [result.label for result in results] == list(COLOURS) * 1010
            assert results[-1].request_id in [entry.request_id async for entry in client.history()]
            with pytest.raises(ImageError):
                await client.classify(b"text")

    asyncio.run(use())
    asyncio.run(use())


@pytest.mark.parametrize(
    "keywords",
    [
        {"mode": "fast"},
        {"rule": "vote"},
        {"mode": "ensemble", "rule": "qoi"},
        {"mode": "local", "parallel": 2},
        {"threshold": 95},
        {"timeout": 0},
        {"timeout": float("nan")},
        {"top": 0},
        {"node": "node-9"},
        {"request_id": "a"},
        {"mode": "consensus", "request_id": "x" * 129},
    ],
)
def test_wrong_usage_is_refused(client, keywords):
    with pytest.raises(UsageError):
        client.classify(pure(0), **keywords)


def test_what_would_wait_too_long_is_refused_and_what_was_let_in_is_answered(start_cluster, tmp_path):
    cluster = start_cluster([colour_model(tmp_path / "m.onnx")])

    async def use(pid):
        async with AsyncClient(cluster.folder.path) as client:
            ask = partial(client.classify, pure(0), node="node-0", timeout=20)
            await ask()
            os.kill(pid, signal.SIGSTOP)
            try:
                let_in = asyncio.gather(*(ask() for _ in range(100)))
                await asyncio.sleep(1.2)
                with pytest.raises(OverloadedError, match="faster than the node answers"):
                    await ask()
            finally:
                os.kill(pid, signal.SIGCONT)
            assert [result.label for result in [*await let_in, await ask()]] == ["red"] * 101

    asyncio.run(use(cluster.pids()["node-0"]))


def test_a_missing_cluster_and_a_closed_client_say_so(client, tmp_path):
    with pytest.raises(ClusterError, match="edgenode up"):
        Client(tmp_path)
    client.close()
    with pytest.raises(EdgenodeError, match="closed"):
        client.classify(pure(0))


def test_a_proxy_in_the_environment_is_ignored(four_nodes, monkeypatch):
    for name in ("http_proxy", "https_proxy", "grpc_proxy"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    monkeypatch.delenv("no_proxy", raising=False)
    with Client(four_nodes) as client:
        assert client.classify(pure(1)).label == "green"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_a_fork_the_client_says_why_it_cannot_work(client):
    client.classify(pure(0))
    context = multiprocessing.get_context("fork")
    said = context.SimpleQueue()

    def child():
        try:
            said.put(client.classify(pure(0)).label)
        except EdgenodeError as error:
            said.put(str(error))

    process = context.Process(target=child)
    process.start()
    assert "spawn" in said.get()
    process.join()
    assert client.classify(pure(2)).label == "blue"
