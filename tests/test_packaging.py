"""What an installation with the oldest allowed packages needs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def version(pattern, path):
    return tuple(map(int, re.search(pattern + r"(\d+)\.(\d+)", path.read_text()).groups()))


def test_no_generated_code_is_newer_than_the_oldest_protobuf_allowed():
    generated = [version("Protobuf Python Version: ", path) for path in ROOT.glob("edgenode/wire/*_pb2.py")]
    assert max(generated) <= version('"protobuf>=', ROOT / "pyproject.toml") <= (5, 29)
