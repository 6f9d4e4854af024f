"""`classify_many` of both clients, fed by a capture loop."""

import asyncio

import pytest
from PIL import Image

from edgenode import AsyncClient, Client
from tests.support import COLOURS


def blocking(folder, images, labels):
    with Client(folder) as client:
        for result in client.classify_many(images, timeout=60):
            labels.append(result.error or result.label)


def with_asyncio(folder, images, labels):
    async def run():
        async with AsyncClient(folder) as client:
            async for result in client.classify_many(images, timeout=60):
                labels.append(result.error or result.label)

    asyncio.run(run())


@pytest.mark.parametrize("classify", [blocking, with_asyncio])
def test_each_frame_that_is_saved_under_one_name_gets_its_own_answer(four_nodes, tmp_path, classify):
    def capture():
        for colour in COLOURS * 8:
            Image.new("RGB", (300, 200), colour).save(tmp_path / "latest.ppm")
            yield tmp_path / "latest.ppm"

    classify(four_nodes, capture(), labels := [])
    assert labels == [*COLOURS * 8]


@pytest.mark.parametrize("classify", [blocking, with_asyncio])
def test_a_generators_error_comes_after_the_results_of_all_that_it_gave(four_nodes, classify):
    def capture():
        yield from (Image.new("RGB", (8, 8), colour) for colour in COLOURS * 5)
        raise OSError("unplugged")

    with pytest.raises(OSError, match="unplugged"):
        classify(four_nodes, capture(), labels := [])
    assert labels == [*COLOURS * 5]
