from collections import Counter

import numpy as np
import pytest
from scipy import optimize, stats

from robot_cl.evaluate.gate import Finding, Gate, _log_likelihood, overall
from robot_cl.evaluate.metrics import Score, forgetting


def verdicts(rate, drop, trials=200):
    rng = np.random.default_rng(0)
    rates = {f"task{index}": (rate - drop * (index == 3), rate) for index in range(10)}

    def sample(tasks, numbers):
        return {task: (rng.random((len(numbers), 2)) < rates[task]).tolist() for task in tasks}

    return Counter(overall(Gate().by_rollouts(list(rates), sample)) for _ in range(trials))


@pytest.mark.parametrize("rate", [0.5, 0.8, 0.95])
def test_over_ten_tasks_an_equal_candidate_passes_and_a_20_point_drop_is_refused(rate):
    assert verdicts(rate, 0.0)["pass"] >= 180
    assert verdicts(rate, 0.2)["refuse"] >= 190


def test_sampling_stops_as_soon_as_it_can_and_never_repeats_a_start():
    asked = []

    def sample(tasks, numbers):
        asked.append((list(tasks), numbers))
        close = [(n % 10 > 0, True) for n in numbers]
        return {task: close if task == "close" else [(True, True)] * len(numbers) for task in tasks}

    findings = Gate(max_pairs=60).by_rollouts(["same", "close"], sample)
    assert asked == [
        (["same", "close"], range(25)),
        (["close"], range(25, 50)),
        (["close"], range(50, 60)),
    ]
    assert findings == [
        Finding("same", "rollouts", "pass", 25, 1.0, 1.0),
        Finding("close", "rollouts", "undecided", 60, 0.9, 1.0),
    ]
    assert overall(findings) == "undecided"


def test_rollouts_in_which_nothing_works_decide_nothing():
    def sample(tasks, numbers):
        return {task: [(n == 0, False) for n in numbers] for task in tasks}

    assert overall(Gate().by_rollouts(["a", "b"], sample)) == "undecided"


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
