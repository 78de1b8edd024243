"""What replay accepts, what it refuses, and how it says so."""

import signal

import pytest

from support.scripts import GENERATIONS, edited

SEARCH = """
    import numpy as np
    def evaluate(x):
        if hpcrun.current().id >= 40:
            hold()
        note(hpcrun.current().id)
        time.sleep(0.01 * os.urandom(1)[0] / 255)
        return x * x
    outside = np.random.default_rng()
    class Search:
        def __init__(self):
            self.rng, self.asked, self.told, self.high = np.random.default_rng(), 0, [], 5
        def ask(self):
            if self.asked == int(sys.argv[1]):
                return None
            self.asked += 1
            return self.rng.uniform(0, self.high) + 0.01 * sum(self.told[-3:])
        def tell(self, x, y):
            self.told.append(y)
        def summary(self):
            return self.told
    search = hpcrun.drive(Search, evaluate, ordered=True, in_flight=3)
    print("RESULT", isinstance(search, Search), search.summary())
"""


def drain_search(lab, *flags):
    lab.raise_flag()
    command = lab.start("--resume", "AUTO", *flags, "--", 60).until(lambda: lab.notes()["holding"])
    command.signal(signal.SIGUSR1).until(lambda: "nothing new" in command.err)
    lab.drop_flag()
    return command.ends(75)


def assert_diverges(lab, *args, saying):
    before = lab.results()
    error = lab.resume(*args).ends(4).err
    assert saying in error
    assert "is not the one that was recorded" in error
    assert lab.results() == before
    assert lab.status()["state"] == "diverged"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["map alone", "checkpoints", "drive"])
def test_a_raised_budget_runs_only_the_extra(lab, how):
    lab.script(SEARCH if how == "drive" else GENERATIONS)
    if how == "map alone":
        lab.edit("hpcrun.checkpoint", "id")
    lab.start("--", 10).ends(0)
    assert lab.resume("--workers", 1, "--", 15).ends(0).result == lab.unbroken("--", 15)
    assert lab.resume("--", 20).ends(0).result == lab.unbroken("--", 20)
    assert set(lab.notes().values()) == {1}
    assert len(lab.lines()) == (20 if how == "drive" else 60)


@pytest.mark.slow
@pytest.mark.parametrize("draws_before_checkpoint", [False, True])
def test_a_generator_left_out_is_caught_with_the_stop_exactly_at_a_checkpoint(
    lab, draws_before_checkpoint
):
    lab.script(f"""
        import numpy as np
        rng = np.random.default_rng()
        generation, xs = hpcrun.restore((0, rng.random(3)))
        while generation < int(sys.argv[1]):
            hpcrun.map(abs, xs if {draws_before_checkpoint} else rng.random(3))
            generation, xs = generation + 1, rng.random(3)
            hpcrun.checkpoint((generation, xs))
    """)
    lab.start("--", 6).ends(0)
    assert_diverges(lab, "--", 8, saying="missing from the checkpointed state")
    lab.resume("--from-top", "--", 8).ends(0)


@pytest.mark.slow
def test_a_generator_left_out_of_a_search_is_caught(lab):
    lab.script(edited(SEARCH, "self.rng.uniform", "outside.uniform", "0.01 * os", "0.3 * os"))
    drain_search(lab)
    assert_diverges(lab, saying="such as a random generator")


@pytest.mark.slow
def test_a_changed_partial_argument_diverges_and_can_be_recomputed(lab):
    lab.script(edited(GENERATIONS, "hpcrun.checkpoint", "id"))
    lab.start("--", 2).ends(0)
    lab.edit("shift=1", "shift=2")
    assert_diverges(lab, saying="shift= was 1, and is 2")
    assert lab.status()["warnings"] == []
    assert lab.resume("--on-divergence", "recompute").ends(0).result == lab.unbroken("--", 2)
    assert [(row["id"], row["state"]) for row in lab.results()] == [
        (id, state) for id in range(6) for state in ("superseded", "finished")
    ]


@pytest.mark.slow
def test_an_edited_search_space_diverges(lab):
    lab.script(SEARCH)
    drain_search(lab)
    lab.edit("[], 5", "[], 6")
    assert_diverges(lab, saying="replays from its top")


@pytest.mark.slow
def test_another_seed_diverges_and_is_not_kept(lab):
    lab.script(edited(GENERATIONS, "rng.uniform(0, 5, 3)", "range(3)"))
    first = lab.start("--", 6).ends(0)
    assert_diverges(lab, "--seed", 8, saying="another seed")
    assert lab.resume().ends(0).result == first.result


@pytest.mark.slow
@pytest.mark.parametrize("fresh", ["0", "os.urandom(8)"])
def test_a_search_that_cannot_be_replayed_crosses_drains_with_recompute(lab, fresh):
    text = edited(
        SEARCH, "self.rng.uniform(0, self.high)", "int.from_bytes(os.urandom(2), 'big') / 65536"
    )
    lab.script(edited(text, "[], 5", f"[], {fresh}"))
    drain_search(lab, "--on-divergence", "recompute")
    lab.resume("--on-divergence", "recompute").ends(0)
    assert lab.counts() == {"finished": 60}
    assert [id for id, count in lab.notes().items() if count > 1 and id != "holding"] == []


def test_an_edited_method_runs_on_the_old_state(lab):
    lab.script(SEARCH)
    drain_search(lab)
    lab.edit("return self.told", "return len(self.told)")
    resumed = lab.resume("--on-divergence", "recompute").ends(0)
    assert resumed.result == "True 60"
    assert "script.py (Search)" in resumed.err


def test_a_removed_class_is_named(lab):
    lab.script("""
        class Notebook: pass
        step, notebook = hpcrun.restore((0, None))
        for step in range(step, 5):
            hpcrun.map(abs, [step])
            hpcrun.checkpoint((step + 1, Notebook()))
    """)
    lab.start().ends(0)
    lab.edit("Notebook", "Diary")
    error = lab.resume().ends(1).err
    assert "'Notebook'" in error
    assert "--from-top" in error
    lab.resume("--from-top").ends(0)


def test_classes_made_in_a_function_keep_their_identity(lab):
    lab.script("""
        import dataclasses
        def main():
            @dataclasses.dataclass
            class Point:
                x: int
            def make_own(x):
                class Own: value = x
                return Own()
            points = hpcrun.map(lambda p: Point(p.x + 1), [Point(1)])
            print("RESULT", points == [Point(2)], hpcrun.map(make_own, [3])[0].value)
        main()
    """)
    assert lab.start().ends(0).result == "True 3" == lab.resume().ends(0).result


def test_named_tuples_of_one_name_keep_their_own_fields(lab):
    lab.script("""
        import collections
        def row(keys):
            return collections.namedtuple("Row", keys)(1, 2)
        print("RESULT", hpcrun.map(row, ["a b", "b a"]))
    """)
    expected = "[Row(a=1, b=2), Row(b=1, a=2)]"
    assert lab.start("--isolate").ends(0).result == expected == lab.resume().ends(0).result


@pytest.mark.slow
def test_a_search_that_becomes_unpicklable_warns_once_and_resumes(lab):
    spoil = (
        "self.told.append(y)\n            if len(self.told) == 30: self.stream = (x for x in ())"
    )
    lab.script(edited(SEARCH, "self.told.append(y)", spoil))
    assert drain_search(lab).err.count("search.stream cannot be pickled") == 1
    assert lab.resume().ends(0).result == lab.unbroken("--", 60)


@pytest.mark.slow
def test_a_candidate_caught_in_mid_evaluation_goes_on_and_is_told_once(lab):
    lab.script("""
        def train(one):
            for epoch in range(hpcrun.restore(0), 3):
                if (one.n, epoch) == (7, 2):
                    hold()
                note(one.n, epoch)
                hpcrun.checkpoint(epoch + 1)
        class One:
            def __init__(self, n):
                self.n, self.born, self.told = n, time.time(), 0
        class Search:
            def __init__(self):
                self.all = []
            def ask(self):
                if len(self.all) < 12:
                    self.all.append(One(len(self.all)))
                    return self.all[-1]
            def tell(self, one, result):
                one.told += 1
        print("RESULT", [one.told for one in hpcrun.drive(Search, train, key=lambda one: one.n).all])
    """)
    lab.raise_flag()
    lab.interrupt(lab.start("--grace", "2s"))
    lab.drop_flag()
    assert lab.resume("--workers", 3).ends(0).result == str([1] * 12)
    assert set(lab.notes().values()) == {1}


@pytest.mark.slow
@pytest.mark.parametrize("ordered", [False, True])
def test_untold_errors_end_a_drive_and_can_run_again(lab, ordered):
    lab.script(f"""
        def evaluate(n):
            assert n != 3 or flag("mended")
            return n
        class Search:
            asked, told = 0, ()
            def ask(self):
                self.asked += self.asked < 11
                return self.asked if self.asked < 11 else None
            def tell(self, n, result):
                self.told += (result,)
            #def tell_error(self, n, error): self.told += (-error.candidate,)
        print("RESULT", sorted(hpcrun.drive(Search, evaluate, ordered={ordered}, in_flight=2).told))
    """)
    lab.start().ends(3)
    assert lab.counts() == {"errored": 1, "finished": 3 if ordered else 9}
    lab.raise_flag("mended")
    assert lab.resume("--resume", "ERRORED").ends(0).result == str(list(range(1, 11)))
    lab.drop_flag("mended")
    lab.edit("#def", "def")
    assert lab.unbroken() == str([-3, 1, 2, *range(4, 11)])


@pytest.mark.slow
def test_inherited_generators_give_distinct_draws_on_any_number_of_workers(lab):
    (lab.path / "helper.py").write_text("import random\nrng = random.Random(1)\n")
    lab.script("""
        import helper, numpy as np
        modern, legacy = np.random.default_rng(1), np.random.RandomState(1)
        class Problem:
            own = np.random.Generator(np.random.PCG64(1))
            def evaluate(self):
                return [modern.random(), modern.spawn(1)[0].random(), legacy.normal(), self.own.random(),
                        helper.rng.random(), random.random(), np.random.rand(), np.random.default_rng().random(),
                        random.Random().random(), hpcrun.current().rng.random()]
        draws = sum(hpcrun.map(lambda problem: problem.evaluate(), [Problem()] * 8), [])
        print("RESULT", len(set(draws)), draws)
    """)
    alone = lab.unbroken("--workers", 1)
    assert alone.startswith("80 ")
    assert alone == lab.unbroken("--workers", 4) != lab.unbroken("--seed", 8)


@pytest.mark.slow
def test_uuids_replay_and_differ_between_runs(lab):
    lab.script("import uuid\nprint('RESULT', hpcrun.map(str, [uuid.uuid4(), uuid.uuid4()]))")
    assert lab.start().ends(0).result == lab.resume().ends(0).result != lab.unbroken()


@pytest.mark.slow
def test_changed_globals_warn_and_do_not_stop_a_resume(lab):
    lab.script("""
        import threading
        T0, LOG, LOCK, RATE = time.time(), open(os.devnull, "w"), threading.Lock(), 1
        def evaluate(x):
            with LOCK:
                print(time.time() - T0, generation, file=LOG)
            return x * RATE
        for generation in range(hpcrun.restore(0), 6):
            hpcrun.map(evaluate, [generation])
            hpcrun.checkpoint(generation + 1)
    """)
    lab.start().ends(0)
    lab.edit("Lock(), 1", "Lock(), 2")
    lab.resume().ends(0)
    warnings = lab.status()["warnings"]
    assert sorted(text.split(",")[0] for text in warnings if "which evaluate reads" in text) == [
        "RATE",
        "T0",
    ]


def test_the_function_sees_the_script_as_it_is_at_each_call(lab):
    lab.script(
        "print('RESULT', [hpcrun.map(lambda x: x + OFFSET, [0])[0] for n in (1, 2) if (OFFSET := n)])"
    )
    assert lab.start().ends(0).result == "[1, 2]"


@pytest.mark.slow
def test_stages_side_effects_and_seeding_another_run(lab):
    lab.script("""
        for name in ("coarse", "fine"):
            step, xs = hpcrun.restore((0, [1.0, 2.0]))
            while step < 6:
                xs = hpcrun.map(lambda x: (name == "fine" and step == 4 and hold()) or x + random.random(), xs)
                if not hpcrun.replaying():
                    note(name, step)
                step += 1
                hpcrun.checkpoint((step, xs))
        print("RESULT", xs)
    """)
    lab.raise_flag()
    lab.interrupt(lab.start("--grace", "1s", "--workers", 1))
    lab.drop_flag()
    result = lab.resume().ends(0).result
    assert result == lab.unbroken()
    assert (len(lab.notes()), set(lab.notes().values())) == (13, {1})
    lab.script(
        """
        old = hpcrun.open_run("run")
        assert old.state == "complete" and old.checkpoint(1) != old.checkpoint(2) == old.checkpoint()
        assert [one.result for one in old.evaluations()[-2:]] == old.checkpoint()[1]
        print("RESULT", hpcrun.map(float, old.checkpoint()[1]))
        """,
        "second.py",
    )
    assert lab.unbroken(script="second.py") == result


@pytest.mark.slow
@pytest.mark.parametrize("make", ["eval(f'lambda: {n}')", "[lambda: 1, lambda: 2][n]"])
def test_functions_as_candidates_are_told_apart(lab, make):
    lab.script(f"n = int(flag('other'))\nhpcrun.map(lambda function: function(), [{make}])")
    lab.start().ends(0)
    lab.resume().ends(0)
    lab.raise_flag("other")
    assert_diverges(lab, saying="Evaluation 0")


@pytest.mark.slow
def test_a_search_that_the_script_also_holds_is_replayed(lab):
    lab.script(
        edited(
            SEARCH,
            "search = hpcrun.drive(Search,",
            "search = Search()\n    hpcrun.drive(lambda: search,",
        )
    )
    assert drain_search(lab).err.count("made outside it") == 1
    assert lab.resume().ends(0).result == lab.unbroken("--", 60)


@pytest.mark.slow
def test_a_lowered_budget_does_not_pass_off_a_later_state(lab):
    lab.script(GENERATIONS)
    lab.start("--", 10).ends(0)
    assert "--from-top" in lab.resume("--", 3).ends(4).err
    assert lab.resume("--from-top", "--", 3).ends(0).result == lab.unbroken("--", 3)


def test_the_scripts_own_work_before_any_submission_is_not_redone(lab):
    lab.script("""
        if (data := hpcrun.restore(None)) is None:
            note("prepared")
            hpcrun.checkpoint(data := os.urandom(4))
        hpcrun.map(len, [data])
    """)
    lab.start().ends(0)
    lab.resume().ends(0)
    assert lab.lines() == ["prepared"]


def test_a_long_line_of_parents_and_a_frozen_exception(lab):
    lab.script("""
        import dataclasses, types
        @dataclasses.dataclass(frozen=True)
        class Infeasible(Exception):
            pass
        def evaluate(one):
            raise Infeasible
        one = None
        for _ in range(150):
            one = types.SimpleNamespace(parent=one)
        print("RESULT", hpcrun.map(evaluate, [one], on_error=lambda error: error.cause))
    """)
    assert lab.start().ends(0).result == "[Infeasible()]"


@pytest.mark.slow
def test_a_map_beyond_what_may_be_in_flight_waits_and_unpickles_in_order(lab):
    lab.script("""
        import itertools
        from hpcrun.api import mapping
        mapping.MOST_IN_FLIGHT, counter = 10, itertools.count()
        def count():
            return next(counter)
        class Counted:
            def __reduce__(self):
                return count, ()
        def evaluate(n):
            if n < 20:
                hold()
            return 1 / 0 if n == 5 else Counted()
        results = hpcrun.map(evaluate, range(3000), on_error=lambda error: None)
        print("RESULT", results == [*range(5), None, *range(5, 2999)])
    """)
    lab.raise_flag()
    lab.interrupt(lab.start("--grace", "2s"))
    assert lab.counts() == {"pending": 1024}
    lab.drop_flag()
    assert lab.resume().ends(0).result == "True"


def test_a_lambda_from_a_checkpoint_is_the_function_that_it_was(lab):
    lab.script("""
        state = hpcrun.restore({"step": 0, "total": 0, "function": lambda n: 2 * n})
        while state["step"] < 7:
            if state["step"] == 5 and flag("stop"):
                sys.exit(9)
            state["total"] += sum(hpcrun.map(state["function"], [state["step"]]))
            state["step"] += 1
            hpcrun.checkpoint(state)
        print("RESULT", state["total"])
    """)
    lab.raise_flag("stop")
    lab.start().ends(1)
    lab.drop_flag("stop")
    assert lab.resume().ends(0).result == "42"
