import subprocess
import sys
from pathlib import Path

import pytest

from coordinator.job import lesson_for, read_job
from coordinator.study.scenario import read_scenario
from edgenode.errors import SettingsError
from edgenode.settings.learner import LearnerSettings
from edgenode.settings.toml import build

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_job, 'scheme = "federated"', "scheme is one of ael, cl, fl, rel"),
        (read_job, "rounds.cuont = 3", "Did you mean rounds.count?"),
        (read_job, "rounds = {learners = 2, min_replies = 3}", "rounds.min_replies is from 1 to 2"),
        (read_job, 'aggregation.method = "krum"', "aggregation.method is one of fedavg"),
        (read_job, "training.learning_rate = 0", "training.learning_rate is from"),
        (read_job, 'name = "../other"', "name is up to 63"),
        (read_job, 'listen = "7461"', "listen: '7461' is not an address: write HOST:PORT"),
        (read_job, "[rollout]", "rollout needs held_out"),
        (read_scenario, "network.cell_up = 0", "network.cell_up is from"),
        (read_scenario, "data.partitions = 0", "data.partitions is from 1"),
        (read_scenario, "mobility.start_hours = []", "mobility.start_hours holds"),
        (read_scenario, "model = 3", "model is a table"),
    ],
)
def test_a_mistake_is_named_with_its_key(tmp_path, read, text, message):
    (tmp_path / "file.toml").write_text(text)
    with pytest.raises(SettingsError) as caught:
        read(tmp_path / "file.toml")
    assert message in str(caught.value)


def test_the_examples_are_valid_and_the_papers_have_its_ratios():
    assert read_job(EXAMPLES / "federated.toml").rounds.compress
    assert read_job(EXAMPLES / "regional-edge.toml").scheme == "rel"
    assert read_scenario(EXAMPLES / "small-study.toml").training.optimizer == "adamw"
    for ratio in (2.1, 8.5):
        scenario = read_scenario(EXAMPLES / f"paper-r{ratio}.toml")
        assert round(scenario.data.partition_bytes / scenario.data.model_bytes, 1) == ratio
        assert (scenario.model.architecture, scenario.training.optimizer) == ("mlp", "sgd")


def test_fedprox_switches_the_proximal_term_on(tmp_path):
    (tmp_path / "job.toml").write_text('aggregation.method = "fedprox"')
    job = read_job(tmp_path / "job.toml")
    assert job.training.proximal_mu == 0 < lesson_for(job.training, job.aggregation).proximal_mu


def test_a_device_shares_no_images_unless_it_says_so(tmp_path):
    assert build(LearnerSettings, {"data": "photos"}, tmp_path / "node.toml").share_images_with == ()
    with pytest.raises(SettingsError, match="name it as access_edge"):
        build(LearnerSettings, {"data": "photos", "share_images_with": ["edge"]}, tmp_path / "node.toml")


def test_an_idle_learner_imports_nothing_heavy():
    code = "import sys, edgenode.learning.learner, edgenode.node.subprocess_start; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "numpy", "onnxruntime"} & set(loaded.split())
