import numpy as np
import pytest
from msgspec.structs import replace

from coordinator.job import ModelSettings
from edgenode.errors import ModelError, SettingsError
from edgenode.learning.config import ModelSpec, TrainingConfig
from edgenode.learning.samples import Samples
from tests.learning.support import HAS_TORCH, needs_torch

if HAS_TORCH:
    import torch

    from coordinator.initial_model import initial_model
    from edgenode.learning.torch_model import TorchModel, build_module

pytestmark = needs_torch

CLASSES = ("a", "b")
RANDOM = np.random.default_rng(0)
SAMPLES = Samples(RANDOM.integers(256, size=(32, 8, 8, 3), dtype=np.uint8), RANDOM.integers(2, size=32))


def model(architecture="cnn", seed=0, **more):
    return initial_model(ModelSettings(architecture, 8, **more), CLASSES, seed)


def test_flat_weights_carry_the_whole_trained_state_to_another_module():
    first, second = model(), model(seed=1)
    start = first.weights()
    trained = start.after(first.train(start, SAMPLES, TrainingConfig(batch_size=8), seed=0))
    second.load(trained)
    assert trained.counters.tolist() == [4, 4, 4] and len(trained.variances) == 16 + 32 + 64
    torch.testing.assert_close(second.module.state_dict(), first.module.state_dict())


def test_the_proximal_term_holds_a_learner_near_the_start():
    learner = model("mlp")
    start, config = learner.weights(), TrainingConfig(8, 8, "sgd", 0.01)
    free, held, free_again = (
        np.linalg.norm(learner.train(start, SAMPLES, replace(config, proximal_mu=mu), 0).parameters)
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
    spec = model("mine", modules={"mine": tmp_path / "mine.py"}).spec
    assert (
        len(TorchModel(build_module(spec, {"mine": tmp_path / "mine.py"}), spec).weights().parameters) == 386
    )
    with pytest.raises(ModelError, match="other layers here"):
        TorchModel(build_module(spec, {"mine": tmp_path / "other.py"}), spec)
    # A task that names a file gets no further than one that names nothing known.
    with pytest.raises(ModelError, match="no architecture"):
        build_module(replace(spec, architecture=str(tmp_path / "mine.py")), {})


def test_a_learner_builds_a_timm_architecture_without_the_hub():
    pytest.importorskip("timm")
    assert build_module(ModelSpec("timm:resnet10t", CLASSES, 32), {})(torch.zeros(2, 3, 32, 32)).shape == (
        2,
        2,
    )
    with pytest.raises(ModelError, match="no architecture"):
        build_module(ModelSpec("timm:hf-hub:timm/resnet18", CLASSES, 32), {})


def test_a_huge_model_is_refused_before_it_is_built():
    with pytest.raises(SettingsError, match="past the limit"):
        initial_model(ModelSettings("mlp", 4096), CLASSES, 0)
