import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgenode.fusion import combine, imsp
from edgenode.fusion.combine import top_classes


def one_image(*answers):
    return np.array(answers, np.float32)[:, None]


def test_a_vote_counts_heads_where_the_mean_counts_confidence():
    answers = one_image([0.55, 0.45], [0.55, 0.45], [0.0, 1.0])
    assert combine.mean(answers).argmax() == 1
    assert combine.vote(answers)[0] == pytest.approx([2 / 3, 1 / 3], abs=1e-3)


def test_a_tied_vote_goes_to_the_higher_mean():
    assert combine.vote(one_image([0.6, 0.4], [0.1, 0.9])).argmax() == 1


def test_imsp_takes_for_each_class_only_the_peers_above_the_origin():
    answers = one_image([0.5, 0.3, 0.2], [0.1, 0.8, 0.1], [0.4, 0.4, 0.2], [0.45, 0.45, 0.1])
    by_mean, by_median = np.array([0.5, 0.55, 0.2]), np.array([0.5, 0.45, 0.2])
    assert imsp.mean(answers)[0] == pytest.approx(by_mean / by_mean.sum())
    assert imsp.median(answers)[0] == pytest.approx(by_median / by_median.sum())
    assert imsp.median(answers[:3])[0] == pytest.approx(np.array([0.5, 0.6, 0.2]) / 1.3)


def test_imsp_vote_hears_only_surer_peers():
    assert imsp.vote(one_image([0.7, 0.3], [0.2, 0.8], [0.6, 0.4], [0.6, 0.4])).argmax() == 1
    assert imsp.vote(one_image([0.7, 0.3], [0.4, 0.6], [0.4, 0.6]))[0] == pytest.approx([0.7, 0.3])


@given(st.integers(1, 9), st.integers(1, 40), st.integers(2, 30), st.integers(0, 2**32))
def test_every_rule_gives_probabilities_and_ranking_agrees_with_a_sort(nodes, images, classes, seed):
    answers = np.random.default_rng(seed).dirichlet(np.full(classes, 0.3), (nodes, images)).astype(np.float32)
    for rule in (*combine.ENSEMBLE_RULES.values(), *imsp.IMSP_RULES.values()):
        fused = rule(answers)
        assert fused.min() >= 0
        assert fused.sum(axis=1) == pytest.approx(1, abs=1e-4)
        count = 1 + seed % classes
        indices, values = top_classes(fused, count)
        assert (indices == np.argsort(-fused, axis=1, kind="stable")[:, :count]).all()
        assert (values == -np.sort(-fused, axis=1)[:, :count]).all()
