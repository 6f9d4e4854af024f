import subprocess
import sys

import pytest

from edgenode.errors import SettingsError
from edgenode.settings.learner import LearnerSettings
from edgenode.settings.toml import build


def test_a_device_shares_no_images_unless_it_says_so(tmp_path):
    assert build(LearnerSettings, {"data": "photos"}, tmp_path / "node.toml").share_images_with == ()
    with pytest.raises(SettingsError, match="name it as access_edge"):
        build(LearnerSettings, {"data": "photos", "share_images_with": ["edge"]}, tmp_path / "node.toml")


def test_an_idle_learner_imports_nothing_heavy():
    code = "import sys, edgenode.learning.learner, edgenode.node.subprocess_start; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "numpy", "onnxruntime"} & set(loaded.split())
