from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from robot_cl.evaluate.metrics import Score, forgetting
from robot_cl.gate.sprt import Finding, Gate, _log_likelihood, best_of, overall


def judged(rng, rates, gate=Gate()):  # noqa: B008
    """`rates` gives each task's true success, by role."""

    def sample(cells):
        return [(rng.random(len(at)) < rates[task][role]).tolist() for task, role, at in cells]

    return gate.by_rollouts({task: [*roles][1:] for task, roles in rates.items()}, sample)


def verdicts(rate, drop, trials=200):
    rng = np.random.default_rng(0)
    rates = {f"task{n}": {"candidate": rate - drop * (n == 3), "current": rate} for n in range(10)}
    return Counter(overall(judged(rng, rates)) for _ in range(trials))


@pytest.mark.parametrize("rate", [0.5, 0.8, 0.95])
def test_over_ten_tasks_an_equal_candidate_passes_and_a_20_point_drop_is_refused(rate):
    assert verdicts(rate, 0.0)["pass"] >= 180
    assert verdicts(rate, 0.2)["refuse"] >= 190


def test_sampling_stops_as_soon_as_it_can_and_never_repeats_a_start():
    asked = []

    def sample(cells):
        asked.append(list(cells))
        return [
            [(task, role) != ("close", "candidate") or n % 10 > 0 for n in numbers]
            for task, role, numbers in cells
        ]

    rivals = {"same": ["current"], "close": ["current"]}
    findings = Gate(max_pairs=60).by_rollouts(rivals, sample)
    assert asked == [
        [(task, role, numbers) for task in tasks for role in ("candidate", "current")]
        for tasks, numbers in (
            (["same", "close"], range(25)),
            (["close"], range(25, 50)),
            (["close"], range(50, 60)),
        )
    ]
    assert [replace(finding, counts={}) for finding in findings] == [
        Finding("same", "rollouts", "pass", 25, 1.0, 1.0),
        Finding("close", "rollouts", "undecided", 60, 0.9, 1.0),
    ]
    assert findings[1].counts == {"candidate": [54, 60], "current": [60, 60]}
    assert overall(findings) == "undecided"


def test_rollouts_in_which_nothing_works_decide_nothing():
    def sample(cells):
        return [[role == "candidate" and n == 0 for n in numbers] for _, role, numbers in cells]

    findings = Gate().by_rollouts({"a": ["current"], "b": ["current"], "new": []}, sample)
    assert {finding.verdict for finding in findings} == {"undecided"}


@pytest.mark.parametrize(("rate", "verdict"), [(0.0, "refuse"), (0.5, "pass"), (1.0, "pass")])
def test_a_new_task_must_have_been_learned(rate, verdict):
    rates = {"old": {"candidate": 1, "current": 1}, "new": {"candidate": rate}}
    old, new = judged(np.random.default_rng(0), rates)
    assert (old.verdict, new.verdict, new.episodes, new.current) == ("pass", verdict, 25, None)


def test_a_small_loss_is_refused_once_it_is_a_large_one_beside_the_best():
    rng, rates = np.random.default_rng(0), {"candidate": 0.71, "current": 0.75}
    alone = Counter(overall(judged(rng, {"task": rates})) for _ in range(100))
    held = Counter(overall(judged(rng, {"task": rates | {"best": 0.95}})) for _ in range(100))
    assert alone["pass"] > 80 and held["pass"] == 0


@pytest.mark.parametrize(
    ("rollouts", "best"),
    [
        ([], None),
        ([("v1", 90, 100), ("v2", 92, 100), ("v3", 80, 100)], "v1"),
        ([("v1", 50, 100), ("v2", 92, 100), ("v3", 93, 100)], "v2"),
        ([("v1", 25, 25), ("v1", 350, 500), ("v2", 400, 500)], "v2"),
    ],
)
def test_the_best_is_the_oldest_that_is_not_clearly_behind_and_luck_wears_off(rollouts, best):
    assert best_of(rollouts) == best


@pytest.mark.parametrize("counts", [(3, 9, 40), (0, 0, 25), (0, 25, 0), (25, 0, 0), (7, 0, 1)])
@pytest.mark.parametrize("drop", [0.0, 0.2])
def test_the_closed_form_is_the_greatest_likelihood(counts, drop):
    def minus_log_likelihood(p):
        return -np.dot(counts, np.log([p, p + drop, 1 - 2 * p - drop]))

    best = optimize.minimize_scalar(
        minus_log_likelihood, bounds=(0, (1 - drop) / 2), options={"xatol": 1e-10}
    )
    assert _log_likelihood(*counts, drop) == pytest.approx(-best.fun, abs=1e-4)


@pytest.mark.parametrize(
    ("candidate", "current", "verdict"),
    [
        ([0.5, 0.6, 0.55], [0.1, 0.1, 0.1], "refuse"),
        ([0.01, 0.01, 0.01], [0.1, 0.1, 0.1], "undecided"),
        ([0.9, 0.05, 0.1], [0.1, 0.1, 0.1], "undecided"),
        ([0.5], [0.1], "undecided"),
        ([], [], "undecided"),
        ([float("nan")], [0.1], "refuse"),
    ],
)
def test_offline_evidence_can_refuse_but_never_pass(candidate, current, verdict):
    assert Gate().offline("task", candidate, current).verdict == verdict


@pytest.mark.parametrize("successes", [0, 1, 50, 97, 100])
def test_intervals_are_wilsons(successes):
    expected = stats.binomtest(successes, 100).proportion_ci(method="wilson")
    assert Score(successes, 100).interval == pytest.approx(tuple(expected), abs=1e-6)


def test_forgetting_is_the_fall_since_each_task_was_learned():
    matrix = [[Score(n, 10) for n in row] for row in ([9, 0, 0], [1, 8, 0], [5, 6, 10])]
    assert forgetting(matrix) == pytest.approx(0.3)
