import numpy as np
import pytest

from edgenode.fusion.fitting import policy_search


@pytest.mark.parametrize("images", [10, 300, 1000])
def test_it_picks_views_that_complement_each_other_within_its_budget(images):
    likelihoods = np.full((276, images), 0.05, np.float32)
    likelihoods[100:115, 0::2] = 0.9
    likelihoods[200, 1::2] = 0.8
    views = []

    def trial(candidates, among):
        views.append(len(candidates) * len(among))
        return likelihoods[np.ix_(candidates, among)]

    chosen = policy_search.search(trial, 276, np.full(images, 0.5, np.float32))
    assert chosen == [100, 200, *range(101, 109)]
    assert sum(views) == policy_search.views_needed(276, images)
