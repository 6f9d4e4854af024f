import json
from dataclasses import asdict
from pathlib import Path

import pytest
from msgspec.structs import replace

from coordinator.rounds import GlobalState, run_rounds
from coordinator.study import page
from coordinator.study.scenario import (
    DataSettings,
    GoalSettings,
    MobilitySettings,
    NetworkSettings,
    Scenario,
    StudyRoundSettings,
    read_scenario,
)
from coordinator.study.simulation import SimulatedFederation
from coordinator.study.summary import SchemeResult, advise
from coordinator.study.trace import Trace, trace_of
from coordinator.study.trace_file import TraceRow
from tests.learning.support import needs_torch, weights

# Six devices, each alone in its cell. A partition is 10 MB and 6,000 images, and the model is 2 MB.
SIMPLE = Scenario(
    "simple",
    data=DataSettings(gigabytes=0.06, images=36_000, model_megabytes=2, partitions=6),
    mobility=MobilitySettings(devices=6, cells=6),
    network=NetworkSettings(cell_up=2, cell_down=4, spread=0, metro=1e12, backbone=1e12),
)


def simulate(scheme, scenario=SIMPLE, trace=None):
    """The rounds' summaries, the partitions of each training, and the federation."""
    trainings = []

    def train_on(current, partitions, seed):
        trainings.append(list(partitions))
        return current.weights

    federation = SimulatedFederation(scenario, scheme, trace or trace_of(scenario.mobility), 0, train_on)
    rounds_run = run_rounds(federation, GlobalState(weights([0])), scenario, lambda _: None)
    summaries = []
    while federation.can_go_on():
        summaries.append(next(rounds_run)[1])
    return summaries, trainings, federation


@pytest.mark.parametrize(
    ("scheme", "sizes", "megabytes", "seconds", "joules"),
    [
        ("fl", [1] * 6, 24, 0.5 + 48 + 1 + 0.6, [6 * (0.75 + 96 + 2.2), 0, 24 * 1.12, 9]),
        ("ael", [1] * 6, 60 + 24, 5 + 1 + 0.6, [66, 300, 24 * 1.12, 9]),
        ("rel", [2] * 3, 60 + 12, 5 + 2 + 0.3, [66, 300, 60 * 0.32 + 12 * 0.8, 4.5]),
        ("cl", [6], 60, 5 + 0.9, [66, 0, 60 * 1.12, 0.9 * 384]),
    ],
)
def test_a_rounds_costs_match_a_calculation_by_hand(scheme, sizes, megabytes, seconds, joules):
    (summary,), trainings, _ = simulate(scheme)
    assert list(map(len, trainings)) == sizes
    assert (summary.bytes, summary.seconds, summary.learners) == (megabytes * 1e6, pytest.approx(seconds), 6)
    assert list(summary.energy_j.values()) == pytest.approx(joules)


def test_each_partition_is_used_once():
    summaries, trainings, _ = simulate("fl", replace(SIMPLE, rounds=StudyRoundSettings(learners=4)))
    assert [summary.chosen for summary in summaries] == [4, 2]
    assert sorted(trainings) == [[partition] for partition in range(6)]


def test_a_dropout_costs_its_partition_and_an_empty_network_is_waited_out():
    trace = Trace([TraceRow("early", (0, 0), 0, 3), TraceRow("late", (0, 0), 100, 999)])
    summaries, trainings, federation = simulate("cl", trace=trace)
    assert (summaries[0].failed, summaries[0].bytes, summaries[0].problems) == (
        True,
        10e6,
        {"early": "It dropped out."},
    )
    assert trainings == [[1], [2], [3], [4], [5]]
    assert (federation.figures.dropouts, federation.now()) == (1, pytest.approx(5 + 120 + 5 * 5.15))


def test_the_deadline_and_the_time_limit_end_the_wait():
    summaries, trainings, _ = simulate(
        "fl", replace(SIMPLE, rounds=StudyRoundSettings(1, deadline_s=10, time_limit_s=25))
    )
    assert [(summary.seconds, summary.failed) for summary in summaries] == [(10, True)] * 3
    assert not trainings


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        (GoalSettings(), "rel"),
        (GoalSettings(tolerance=0), "cl"),
        (GoalSettings("traffic", tolerance=20), "fl"),
        (GoalSettings(images_may_leave=False), "fl"),
    ],
)
def test_the_advice_follows_the_goal(goal, expected):
    results = [
        SchemeResult(scheme, accuracy, 0, 1, traffic, {"devices": joules}, 1, 1, 0, 0, [])
        for scheme, accuracy, traffic, joules in (
            ("fl", 0.7, 0.2, 9),
            ("rel", 0.795, 1.1, 4),
            ("cl", 0.8, 1, 5),
        )
    ]
    scheme, sentence = advise(results, goal)
    assert scheme == expected and sentence.startswith(expected.upper())


@needs_torch
def test_a_small_study_really_learns_and_its_page_keeps_text_as_text():
    from coordinator.study.experiment import run_study

    scenario = read_scenario(Path(__file__).parents[2] / "examples/small-study.toml")
    scenario = replace(
        scenario, name="<b>$x", schemes=("rel", "cl"), data=replace(scenario.data, subsample=0.005)
    )
    study = run_study(scenario, trace_of(scenario.mobility))
    for result in study.schemes:
        assert result.runs[0].points[0].accuracy < 0.3 and result.accuracy > 0.55
    assert json.loads(json.dumps(asdict(study)))["recommended"] in scenario.schemes
    html = page.render(study)
    assert "&lt;b&gt;$x" in html and "<b>" not in html and ".legend" in html and html.count("<figure>") == 4
