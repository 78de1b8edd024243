"""Generators that a function inherits from the script, and those that travel in candidates."""

import random

import numpy as np
import pytest


@pytest.mark.slow
def test_an_evaluation_inside_another_is_seeded_and_resumes(lab):
    lab.script("""
        def inner(_):
            return hpcrun.current().rng.random()
        def outer(_):
            draws = hpcrun.restore([])
            while len(draws) < 9:
                if len(draws) == 3:
                    hold()
                with hpcrun.Executor() as executor:
                    draws += [*executor.map(inner, [0, 0]), hpcrun.current().rng.spawn(1)[0].random()]
                hpcrun.checkpoint(draws)
            return draws
        draws = sum(hpcrun.map(outer, [0, 1]), [])
        print("RESULT", len(set(draws)), draws)
    """)
    lab.raise_flag()
    lab.interrupt(lab.start("--grace", "1s"))
    lab.drop_flag()
    result = lab.resume().ends(0).result
    assert result.startswith("18 ")
    assert result == lab.unbroken()


SEEDED = """
    import functools, numpy as np
    STREAMS = [np.random.default_rng(seed) for seed in (1, 2)]
    class Model:
        def __init__(self):
            self.legacy, self.for_the_loop = np.random.RandomState(3), random.Random(4)
        def run(self, n):
            return self.legacy.normal()
    def by_global(n):
        return STREAMS[n % 2].spawn(1)[0].random() + STREAMS[n % 2].random()
    def by_argument(noise, n):
        return noise.random()
    with hpcrun.Executor() as executor:
        bound = list(executor.map(functools.partial(by_argument, random.Random(5)), range(4)))
    print("RESULT", [hpcrun.map(by_global, range(4)), hpcrun.map(Model().run, range(4)), bound])
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["local", "spawn"])
def test_a_seed_that_is_replaced_gets_one_warning_and_can_be_kept(lab, backend):
    lab.script(SEEDED)
    split = lab.start("--backend", backend, "--workers", 2).ends(0)
    warnings = lab.status()["warnings"]
    assert [text.split()[6] for text in warnings] == ["noise", "STREAMS", "self.legacy"]
    assert split.err.count("--generators keep") == 3

    streams = [np.random.default_rng(seed) for seed in (1, 2)]
    first_draws = [stream.spawn(1)[0].random() + stream.random() for stream in streams]
    expected = [
        first_draws * 2,
        [np.random.RandomState(3).normal()] * 4,
        [random.Random(5).random()] * 4,
    ]
    assert lab.start("--backend", backend, "--workers", 1, "--generators", "keep", run="kept").ends(
        0
    ).result == str(expected)
    assert lab.status("kept")["warnings"] == []


@pytest.mark.parametrize("backend", ["local", "spawn"])
def test_generators_that_lose_no_seed_get_no_warning(lab, backend):
    lab.script("""
        import numpy as np
        unseeded = [np.random.default_rng(), np.random.RandomState(), random.Random()]
        seeded_anew = [np.random.RandomState(1), random.Random(1)]
        class Search:
            def __init__(self):
                self.rng = np.random.default_rng(42)
            def propose(self):
                return [(self.rng, n) for n in self.rng.integers(99, size=6).tolist()]
            def evaluate(self, candidate):
                for generator in seeded_anew:
                    generator.seed(candidate[1])
                return [generator.random() for generator in unseeded + seeded_anew]
        search = Search()
        hpcrun.map(search.evaluate, search.propose())
        hpcrun.map(lambda rng: rng.random(), [np.random.default_rng(1) for _ in range(4)] + search.rng.spawn(4))
    """)
    lab.start("--backend", backend).ends(0)
    assert lab.status()["warnings"] == []


def test_a_generator_copied_into_candidates_gets_one_warning(lab):
    lab.script("""
        rng = random.Random()
        def simulate(settings):
            return settings["rng"].random()
        for _ in range(2):
            hpcrun.map(simulate, [{"n": n, "rng": rng} for n in range(6)])
    """)
    assert lab.start("--workers", 2).ends(0).err.count("copies of one random generator") == 1
    assert len(lab.status()["warnings"]) == 1


@pytest.mark.parametrize(
    "use", ["copy.deepcopy(seeded).random()", "random.Random().setstate(seeded.getstate())"]
)
def test_a_seeded_generator_that_is_only_copied_gets_the_warning_too(lab, use):
    lab.script(f"import copy\nseeded = random.Random(1)\nhpcrun.map(lambda _: {use}, range(3))")
    assert lab.start().ends(0).err.count("The seed that the script gave seeded") == 1


def test_so_does_one_that_scikit_learn_clones_with_its_estimator(lab):
    lab.script("""
        import numpy as np
        from sklearn import base, tree
        model = tree.DecisionTreeRegressor(random_state=np.random.RandomState(1))
        hpcrun.map(lambda _: base.clone(model).fit([[0], [1]], [0, 1]).get_depth(), range(3))
    """)
    assert "The seed that the script gave model.random_state" in lab.start().ends(0).err
