"""Loops on real libraries, and the examples, under drains and kills at seeded random moments."""

import itertools
import json
import math
import random
import signal
import statistics
from collections import Counter

import pytest

from support.lab import LOOPS, ROOT

pytestmark = pytest.mark.slow


def batter(lab, script, evaluations):
    """Returns how many evaluations a kill may have made run twice."""
    rng, in_flight = random.Random(script.name), 0
    moments = sorted(rng.sample(range(1, evaluations), 3))
    for moment, number in zip(
        moments, rng.sample([signal.SIGKILL, signal.SIGKILL, signal.SIGUSR1], 3), strict=True
    ):
        workers = rng.randint(1, 3)
        command = lab.start("--resume", "AUTO", "--workers", workers, script=script)
        target = max(moment, len(lab.lines()) + 1)
        command.until(lambda target=target: len(lab.lines()) >= target).signal(number).ends(75, -9)
        lab.assert_no_process()
        in_flight += workers * (number == signal.SIGKILL)
    return in_flight


@pytest.mark.parametrize(
    "name", sorted({path.name for path in LOOPS.glob("*_*.py")} - {"cma_clock.py"})
)
def test_a_loop_resumes_exactly(lab, name):
    in_flight = batter(lab, LOOPS / name, 60)
    result = lab.resume("--workers", 4).ends(0).result
    runs = Counter(line.split()[0] for line in lab.lines())
    assert runs.total() - len(runs) <= in_flight
    if (
        name == "tmc_adaptive.py"
    ):  # it depends on the order of completion, so its own journal is the reference
        assert result == lab.resume("--workers", 1).ends(0).result
        assert len(lab.lines()) == runs.total()
    else:
        assert result == lab.unbroken("--workers", 5, script=LOOPS / name)


def test_pycma_seeded_from_the_clock_diverges(lab):
    lab.start(script=LOOPS / "cma_clock.py").until(lambda: len(lab.lines()) > 15).signal(
        signal.SIGUSR1
    ).ends(75)
    before = lab.results()
    error = lab.resume().ends(4).err
    assert "Evaluation 0 is not" in error
    assert "clock" in error
    assert lab.results() == before


def example(lab, name):
    """Its result, which a replay must repeat."""
    result = lab.start(script=ROOT / "examples" / name).ends(0).result
    assert lab.resume("--workers", 3).ends(0).result == result
    assert lab.status()["attempts"][1]["finished"] == 0
    return result


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("deap_ga.py", 26, 30),
        ("leap_generational.py", 0, 1),
        ("leap_steady_state.py", 0, 2),
        ("scipy_de.py", 0, 0.01),
    ],
)
def test_an_example_finds_its_optimum(lab, name, low, high):
    assert low <= float(example(lab, name).split()[0]) <= high


def test_the_optuna_example_resumes_in_mid_trial(lab):
    script = ROOT / "examples" / "optuna_training.py"
    command = lab.start(script=script)
    command.until(
        lambda: (
            list(lab.path.glob("run/checkpoints/*-e0-1-1-2.pkl"))
            or list(lab.path.glob("run/*/*-e1*"))
        )
    )
    command.signal(signal.SIGKILL).ends(-9)
    assert lab.counts().get("finished", 0) < 20
    assert lab.resume().ends(0).result == lab.unbroken(script=script)


def test_the_shapley_example_finds_the_exact_values(lab):
    runways = [1, 2, 4, 7, 8]
    orders = list(itertools.permutations(range(5)))

    def gain(player, order):
        return max(
            0,
            runways[player]
            - max((runways[other] for other in order[: order.index(player)]), default=0),
        )

    exact = [statistics.mean(gain(player, order) for order in orders) for player in range(5)]
    estimate = json.loads(example(lab, "tmc_shapley.py"))
    assert estimate == pytest.approx(exact, abs=4 * 0.08)
    assert math.isclose(sum(estimate), 8)
