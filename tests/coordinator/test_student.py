import numpy as np
import pytest
from msgspec.structs import replace

pytest.importorskip("torch")

import torch

from coordinator.job import ModelChoice
from coordinator.start import first_student
from edgenode.errors import DataError, ModelError, SettingsError
from edgenode.learning import networks
from edgenode.learning.recipe import Lesson, Network
from edgenode.learning.samples import Samples
from edgenode.learning.student import Student

CLASSES = ("a", "b")
RANDOM = np.random.default_rng(0)
SAMPLES = Samples(RANDOM.integers(256, size=(32, 8, 8, 3), dtype=np.uint8), RANDOM.integers(2, size=32))


def student(architecture="cnn", seed=0, **more):
    return first_student(ModelChoice(architecture, 8, **more), CLASSES, seed)


def test_flat_weights_carry_the_whole_trained_state_to_another_module():
    first, second = student(), student(seed=1)
    start = first.weights()
    trained = start.after(first.learn(start, SAMPLES, Lesson(batch_size=8), seed=0))
    second.load(trained)
    assert trained.counters.tolist() == [4, 4, 4] and len(trained.variances) == 16 + 32 + 64
    torch.testing.assert_close(second.module.state_dict(), first.module.state_dict())


def test_the_proximal_term_holds_a_learner_near_the_start():
    learner = student("mlp")
    start, lesson = learner.weights(), Lesson(8, 8, "sgd", 0.01)
    free, held, free_again = (
        np.linalg.norm(learner.learn(start, SAMPLES, replace(lesson, proximal_mu=mu), 0).parameters)
        for mu in (0, 50, 0)
    )
    assert held < free / 3 and free_again == pytest.approx(free)


def test_an_own_module_is_built_from_the_local_file_and_must_match(tmp_path):
    source = (
        "from torch import nn\ndef build(classes, size):\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(3 * size**2, classes{}))"
    )
    (tmp_path / "mine.py").write_text(source.format(""))
    (tmp_path / "other.py").write_text(source.format(", bias=False"))
    network = student("mine", modules={"mine": tmp_path / "mine.py"}).network
    assert (
        len(Student(networks.build(network, {"mine": tmp_path / "mine.py"}), network).weights().parameters)
        == 386
    )
    with pytest.raises(ModelError, match="other layers here"):
        Student(networks.build(network, {"mine": tmp_path / "other.py"}), network)
    # A task that names a file gets no further than one that names nothing known.
    with pytest.raises(ModelError, match="no architecture"):
        networks.build(replace(network, architecture=str(tmp_path / "mine.py")), {})


def test_a_learner_builds_a_timm_architecture_without_the_hub():
    pytest.importorskip("timm")
    assert networks.build(Network("timm:resnet10t", CLASSES, 32), {})(torch.zeros(2, 3, 32, 32)).shape == (
        2,
        2,
    )
    with pytest.raises(ModelError, match="no architecture"):
        networks.build(Network("timm:hf-hub:timm/resnet18", CLASSES, 32), {})


def test_a_huge_model_is_refused_before_it_is_built():
    with pytest.raises(SettingsError, match="past the limit"):
        first_student(ModelChoice("mlp", 4096), CLASSES, 0)


def test_uploads_are_checked_against_the_network():
    network = Network("cnn", CLASSES, 8)
    assert np.array_equal(Samples.decode(b"".join(SAMPLES.encode()), network).pixels, SAMPLES.pixels)
    for content, other in (
        (SAMPLES, replace(network, size=9)),
        (Samples(SAMPLES.pixels, SAMPLES.labels + 1), network),
    ):
        with pytest.raises(DataError):
            Samples.decode(b"".join(content.encode()), other)


def test_successive_rounds_go_through_all_of_a_devices_images():
    numbered = Samples(SAMPLES.pixels, np.arange(32))
    assert sorted(np.concatenate([numbered.for_round(number, 8).labels for number in (1, 2, 3, 4)])) == list(
        range(32)
    )
