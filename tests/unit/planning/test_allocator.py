"""How evaluations of mixed sizes share the cores and GPUs."""

import random
from collections import Counter

import pytest
from hpcrun.model import records as r
from hpcrun.model.resources import Need, Node
from hpcrun.model.settings import Options, Settings
from hpcrun.planning.allocator import Allocator, never_fits
from hpcrun.planning.evaluation import Evaluation

from simulator.run import Run
from simulator.scenario import Call, Conditions, Scenario, Work


@pytest.mark.parametrize("seed", range(20))
def test_no_cpu_or_gpu_is_given_twice(seed):
    rng = random.Random(seed)
    nodes = [Node(rng.randint(1, 8), list("abcd")[: rng.randint(0, 4)]) for _ in range(3)]
    allocator, held = Allocator(nodes), []
    for id in range(300):
        need = Need(rng.randint(1, 3), rng.choice([0, 0, 1, 2]), rng.choice([0, 1, 2, 4, 6]))
        if allocator.pick([evaluation := Evaluation(id, need=need)]):
            held.append(grant := allocator.take(evaluation))
            assert sum(share.ranks for share in grant.shares) == max(1, need.ranks)
            assert sum(len(share.gpus) for share in grant.shares) == need.gpus
            assert need.ranks or grant.shares[0].node == 0
        elif held:
            allocator.give_back(held.pop(rng.randrange(len(held))))
        else:
            assert never_fits(need, nodes)
        for index, node in enumerate(nodes):
            here = [
                (one.need, share) for one in held for share in one.shares if share.node == index
            ]
            assert sum(need.cpus * share.ranks for need, share in here) <= node.cpus
            assert Counter(gpu for _, share in here for gpu in share.gpus) <= Counter(node.gpus)


def play(work, nodes):
    run = Run(
        Scenario([Call(work)], Settings(), [Conditions(1, nodes=nodes)], tick_s=1), watched=False
    ).play()
    began = {record.id: record.time for record in run.journal if isinstance(record, r.Started)}
    return run, began


@pytest.mark.parametrize("eight", [Need(1, 0, 8), Need(8, 0, 1)])
@pytest.mark.parametrize("weights", [(1, 1, 1), (64, 8, 1), (10, 10, 1)])
def test_a_mix_of_sizes_keeps_nine_tenths_of_the_cores_busy(eight, weights):
    rng = random.Random(1)
    needs = rng.choices([Need(1, 0, 1), eight, Need(1, 0, 64)], weights, k=1200)
    work = [Work(rng.uniform(20, 100), need=need) for need in needs]
    run, began = play(work, [Node(32, [])] * 16)
    waits_until = max(began.values())
    busy = sum(
        one.need.cores * min(one.seconds, waits_until - began[id]) for id, one in enumerate(work)
    )
    assert 0.9 < busy / (512 * waits_until) <= 1
    assert run.state.attempts[0].useful_s == pytest.approx(
        sum(one.need.cores * one.seconds for one in work), rel=0.01
    )


@pytest.mark.parametrize("drain", ["auto", "strict"])
def test_cores_that_wait_for_a_wide_one_do_not_end_the_attempt_early(drain):
    rng = random.Random(1)
    work = [Work(rng.uniform(20, 100), need=Need(rng.choice([1, 2, 4]))) for _ in range(100)]
    limited = Conditions(1, Options(walltime_s=1000), nodes=[Node(4, [])])
    run = Run(
        Scenario([Call(work)], Settings(drain=drain), [limited] * 20, tick_s=1), watched=False
    ).play()
    assert min(attempt.seconds for attempt in run.state.attempts[:-1]) > 800


def test_a_wide_one_is_not_starved():
    rng = random.Random(1)
    work = [Work(rng.uniform(5, 15), need=Need(1, 0, 8 if id == 8 else 1)) for id in range(500)]
    assert play(work, [Node(4, [])] * 2)[1][8] < 45
