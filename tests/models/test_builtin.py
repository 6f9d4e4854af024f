import numpy as np

from edgenode import builtin
from edgenode.images.dataset import open_dataset
from edgenode.serving.model import Model


def test_seven_different_int8_models_do_better_together():
    samples = open_dataset(builtin.SAMPLES)
    models = [Model.load(path) for path in builtin.model_paths()]
    assert len({model.digest for model in models}) == 7
    assert {(model.card.labels, model.card.notes["precision"]) for model in models} == {
        (samples.classes, "int8")
    }
    answers = np.stack([model.run(samples.images) for model in models])
    alone = np.mean(answers.argmax(axis=2) == samples.labels, axis=1)
    together = np.mean(answers.mean(axis=0).argmax(axis=1) == samples.labels)
    assert alone.min() > 0.88
    assert together > alone.mean() + 0.005


def test_the_built_in_files_stay_small():
    assert sum(path.stat().st_size for path in [builtin.SAMPLES, *builtin.model_paths()]) < 3_000_000
