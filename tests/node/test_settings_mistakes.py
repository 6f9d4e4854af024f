"""Mistakes that people make in node.toml are named, with what to write."""

import re

import pytest

from edgenode.cluster.folder import Folder
from edgenode.errors import SettingsError
from edgenode.settings.node import read_settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('metrics = "9464"', "metrics: '9464' is not an address"),
        ('listen = "7410"', "listen: '7410' is not an address"),
        ('[peers]\nbarn = "7410"', "peers: '7410' is not an address"),
        ('[watch]\nsource = "photos"\nalert_on = ["fire"]', "watch is written as [[watch]]"),
    ],
)
def test_the_mistake_is_named(tmp_path, text, message):
    (tmp_path / "node.toml").write_text(text)
    with pytest.raises(SettingsError, match=re.escape(message)):
        read_settings(Folder(tmp_path))
