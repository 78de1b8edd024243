"""A divergence names its path and its cause, and a harmless one can be got past."""

import re
import shlex

import pytest

STAMPED = """
    import functools, types
    def evaluate(cfg, row, started):
        note(row["n"])
        return cfg.rate * row["n"]
    cfg = types.SimpleNamespace(rate=2, meta={"host": os.urandom(4).hex()})
    function = functools.partial(evaluate, cfg, started=time.time())
    print("RESULT", hpcrun.map(function, [{"n": n, "made": time.time()} for n in range(int(sys.argv[1]))]))
"""


def advised(error):
    """The arguments of the one command in a divergence's text."""
    (command,) = re.findall(r"  hpcrun (resume .*)", error)
    return shlex.split(command)


@pytest.mark.slow
@pytest.mark.parametrize("by_name", [False, True])
def test_ignore_gets_past_each_harmless_difference_and_no_other(lab, by_name):
    lab.script(STAMPED)
    lab.start("--", 3).ends(0)
    error = lab.resume().ends(4).err
    for part in (
        "cfg.meta['host'] was '",
        "started= was 1",
        "candidate['made'] was 1",
        "time stamp",
    ):
        assert part in error
    assert advised(error)[2:] == [
        "--ignore",
        "cfg.meta.host",
        "--ignore",
        "started",
        "--ignore",
        "candidate.made",
    ]
    if by_name:
        command = advised(lab.resume("--ignore", "host", "--ignore", "made", "--", 4).ends(4).err)
    else:
        command = [*advised(error), "--", 4]
    assert lab.hpcrun(*command).ends(0).result == "[0, 2, 4, 6]"
    assert lab.resume("--ignore", "another").ends(0).result == "[0, 2, 4, 6]"
    assert (sorted(lab.lines()), len(lab.status()["warnings"])) == (
        ["0", "1", "2", "3"],
        1,
    )  # the arguments
    lab.edit("rate=2", "rate=3")
    assert "cfg.rate was 2, and is 3" in lab.resume().ends(4).err


@pytest.mark.slow
def test_the_advice_says_when_its_command_leaves_out_a_new_setting(lab):
    lab.script(STAMPED)
    lab.start("--retries", 1, "--", 1).ends(0)
    reminder = "Give those options again"
    assert reminder not in lab.resume("--retries", 1, "--ignore", "host", "--", 2).ends(4).err
    assert reminder in lab.resume("--retries", 2).ends(4).err


@pytest.mark.slow
def test_a_position_is_ignored_for_one_function_and_an_adopted_script_hears_of_no_key(lab):
    lab.script("""
        import pickle
        from concurrent.futures import ProcessPoolExecutor
        def score(blob, x):
            return pickle.loads(blob)["weight"] * x
        with ProcessPoolExecutor() as pool:
            first = pool.submit(score, pickle.dumps({"weight": 3, "started": time.time()}), 2).result()
            print("RESULT", first, pool.submit(pow, 2 + flag("other"), 2).result())
            pool.submit(len, [random.SystemRandom().random() * flag("noisy")]).result()
    """)
    lab.start("--adopt").ends(0)
    command = advised(lab.resume().ends(4).err)
    assert command[2:] == ["--ignore", "score:candidate[0]"]
    assert lab.hpcrun(*command).ends(0).result == "6 4"
    lab.raise_flag("noisy")
    error = lab.resume().ends(4).err
    assert ("candidate[0] was 0.0" in error, "key=" in error, "--ignore" in error) == (
        True,
        False,
        False,
    )
    assert "no way past it is suggested" in error
    lab.raise_flag("other")
    assert "candidate[0] was 2, and is 3" in lab.resume().ends(4).err
    assert (
        "lets changed calls of builtins.pow get"
        in lab.resume("--ignore", "candidate[0]").ends(0).err
    )


def test_a_path_that_hides_changes_of_two_lambdas_gets_a_warning(lab):
    lab.script("""
        hpcrun.map(lambda row: row[0], [(1, time.time())])
        hpcrun.map(lambda row: row[0] * row[1], [(1, flag("other"))])
    """)
    lab.start().ends(0)
    assert "Warning" not in lab.resume("--ignore", "candidate[1]").ends(0).err
    lab.raise_flag("other")
    assert "lets changed calls of <lambda> in line" in lab.resume().ends(0).err


def test_a_path_that_is_ignored_for_one_function_counts_for_another_with_the_same_bound_data(lab):
    lab.script("""
        import functools
        def count(cfg, x):
            return x
        def scale(cfg, x):
            return cfg["rate"] * x
        cfg = {"rate": 2 + flag("other")}
        hpcrun.map(functools.partial(count, cfg), [1])
        hpcrun.map(functools.partial(scale, cfg), [1])
    """)
    lab.start().ends(0)
    lab.raise_flag("other")
    assert "cfg['rate'] was 2, and is 3" in lab.resume("--ignore", "count:cfg.rate").ends(4).err


def test_a_bound_argument_whose_name_another_part_has_is_named_with_its_function(lab):
    lab.script("""
        import functools
        def evaluate(row, start):
            return row["start"]
        hpcrun.map(functools.partial(evaluate, start=time.time()), [{"start": flag("other")}])
    """)
    lab.start().ends(0)
    lab.hpcrun(*advised(lab.resume().ends(4).err)).ends(0)
    lab.raise_flag("other")
    assert "candidate['start'] was False" in lab.resume().ends(4).err


def test_a_name_ignored_later_costs_no_checkpoint(lab):
    lab.script("""
        state = hpcrun.restore({"name": "a", "step": 0})
        while state["step"] < 3:
            note(state["step"])
            hpcrun.checkpoint(state := state | {"step": state["step"] + 1})
    """)
    lab.start().ends(0)
    lab.resume("--ignore", "name").ends(0)
    assert lab.lines() == ["0", "1", "2"]


def test_bytes_show_their_offset_and_an_executor_can_be_given_a_key(lab):
    lab.script("""
        with hpcrun.Executor() as executor:
            print("RESULT", executor.submit(lambda data: note("ran") or len(data), bytes(300) + os.urandom(8)).result())
    """)
    lab.start().ends(0)
    error = lab.resume().ends(4).err
    assert "candidate differs at offset 30" in error
    assert ("key=" in error, "recorded:" in error) == (True, False)
    lab.edit("Executor()", "Executor(key=lambda data: data[:300])")
    assert (lab.resume().ends(0).result, lab.lines()) == ("308", ["ran"])


def test_a_key_that_changes_for_the_same_candidate_diverges(lab):
    lab.script("hpcrun.map(abs, [1], key=lambda x: (x, flag('version 2')))")
    lab.start().ends(0)
    lab.raise_flag("version 2")
    assert "the key itself has changed" in lab.resume().ends(4).err


CAUSES = {
    "An earlier attempt wrote count.json": """
        import json
        done = json.load(open("count.json")) if flag("count.json") else 0
        with open("count.json", "w") as file:
            json.dump(done + 1, file)
        hpcrun.map(abs, [done])
    """,
    "trials.db has changed since an earlier attempt": """
        import sqlite3
        with sqlite3.connect("trials.db") as database:
            database.execute("create table if not exists trials (x)")
            number = database.execute("insert into trials values (1)").lastrowid
        hpcrun.map(abs, [number])
    """,
    "main().agents is a set of objects that hash by address": """
        class Agent:
            def __init__(self, n):
                self.n = n
        def main():
            spacers = [Agent(0) for _ in range(os.getpid() % 97)]
            agents = {Agent(n) for n in range(300)}
            hpcrun.map(abs, [agent.n for agent in agents])
        main()
    """,
    "Pickling tracker (a Tracker) changes it": """
        class Tracker:
            issued = 0
            def __getstate__(self):
                self.issued += 1
                return {"next": self.issued}
        tracker = Tracker()
        hpcrun.restore(None)
        for _ in range(2):
            hpcrun.map(id, [tracker])
            hpcrun.checkpoint(tracker)
    """,
    "such as the clock": "hpcrun.map(abs, [random.Random(time.time()).random()])",
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_cause_that_applies_is_named_and_no_other(lab, cause):
    lab.script(CAUSES[cause])
    lab.start().ends(0)
    error = lab.resume().ends(4).err
    assert cause in error
    marks = ["earlier attempt wrote", "by address", "Pickling", "the clock", "checkpointed"]
    assert [mark for mark in marks if mark in error] == [mark for mark in marks if mark in cause]
    assert ("recompute" in error) == ("clock" in cause or "has changed" in cause)


def test_a_changed_input_is_named(lab):
    (lab.path / "rate.txt").write_text("1")
    lab.script("SOURCE = 'rate.txt'\nhpcrun.map(abs, [int(open(SOURCE).read())])")
    lab.start().ends(0)
    lab.status()
    (lab.path / "rate.txt").write_text("2")
    assert "rate.txt has changed since an earlier attempt" in lab.resume().ends(4).err


LIBRARIES = {
    "hydra": """
        import hydra
        hydra.core.config_store.ConfigStore.instance().store(name="c", node={"rate": 2, "out": "${now:%f}"})
        @hydra.main(version_base=None, config_name="c")
        def main(cfg):
            assert cfg.out
            print("RESULT", hpcrun.map(lambda n: note("ran") or cfg.rate * n, [1]))
        main()
    """,
    "sklearn": """
        from sklearn.feature_extraction.text import CountVectorizer
        words = CountVectorizer(stop_words=["aa"]).fit(["aa bb", "cc"])
        print("RESULT", hpcrun.map(lambda one: note("ran") or len(words.vocabulary_), [words]))
    """,
    "deap": """
        from deap import gp
        kinds = [type(name, (), {"pad": [type("", (), {}) for _ in range(os.urandom(1)[0])]}) for name in "ABCDEF"]
        primitives = gp.PrimitiveSetTyped("main", kinds, kinds[0])
        for kind in kinds:
            primitives.addPrimitive(max, kinds, kind, name=kind.__name__)
        trees = [gp.PrimitiveTree(gp.genFull(primitives, 2, 2)) for _ in range(2)]
        children = [str(gp.cxOnePoint(*trees)[0]) for _ in range(9)]
        print("RESULT", hpcrun.map(lambda _: note("ran") or 2, [children]))
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("library", LIBRARIES)
def test_what_a_library_varies_harmlessly_needs_no_flag(lab, library):
    pytest.importorskip(library, reason="make large-libraries installs it")
    lab.script(LIBRARIES[library])
    assert lab.start().ends(0).result == "[2]" == lab.resume().ends(0).result
    assert (lab.lines(), lab.status()["warnings"]) == (["ran"], [])


@pytest.mark.slow
@pytest.mark.parametrize("rules", [2, 3])
def test_a_librarys_name_counts_among_the_users_own_or_an_older_run_says_that_it_does_not(
    lab, rules
):
    lab.script("""
        import sklearn
        print("RESULT", hpcrun.map(lambda row: row["fit_time"], [{"fit_time": 600 if flag("other") else 10}]))
    """)
    lab.start_under_rules(rules).ends(0)
    lab.raise_flag("other")
    if rules == 2:
        assert "holds a part called fit_time" in lab.resume().ends(0).err
    else:
        assert "candidate['fit_time'] was 10, and is 600" in lab.resume().ends(4).err


@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_changed_global_is_noticed_for_any_lambda(lab, checkpoints):
    lab.script(f"""
        RATE = 1 + flag("other")
        for step in range(hpcrun.restore(0) if {checkpoints} else 0, 6):
            hpcrun.map(lambda x: x, [0])
            hpcrun.map(lambda x: x * RATE, [1])
            {checkpoints} and hpcrun.checkpoint(step + 1)
    """)
    lab.start().ends(0)
    lab.raise_flag("other")
    assert (
        lab.resume()
        .ends(0)
        .err.count("RATE, which <lambda> reads, has changed between attempts, from 1 to 2")
        == 1
    )


def test_a_global_that_differs_only_at_a_later_map_is_noticed(lab):
    lab.script("""
        def simulate(x):
            return temperature * x
        for temperature in (1, 20 if flag("other") else 2, 3):
            hpcrun.map(simulate, [1, 2])
    """)
    lab.start().ends(0)
    assert "Warning" not in lab.resume().ends(0).err
    lab.raise_flag("other")
    warning = "temperature, which simulate reads, has changed between attempts, from 2 to 20"
    assert warning in lab.resume().ends(0).err


def test_an_edit_is_noticed_in_a_module_that_only_workers_import(lab):
    (lab.path / "model").mkdir()
    (lab.path / "model" / "__init__.py").write_text("from .physics import RATE")
    (lab.path / "model" / "physics.py").write_text("RATE = 1")
    lab.script("def f(x):\n    import model\n    return model.RATE\nhpcrun.map(f, [0])")
    lab.start().ends(0)
    lab.edit("1", "22", "model/physics.py")
    assert "edited between attempts: model/physics.py" in lab.resume().ends(0).err


def test_a_script_with_no_evaluations_has_its_modules_kept_and_compared(lab):
    (lab.path / "model.py").write_text("RATE = 1")
    lab.script("import model\nhpcrun.checkpoint(hpcrun.restore(0) + model.RATE)")
    lab.start().ends(0)
    assert (lab.path / "run" / "script" / "model.py").exists()
    lab.edit("1", "22", "model.py")
    assert "edited between attempts: model.py" in lab.resume().ends(0).err


def test_a_wait_that_comes_before_a_recorded_submission_diverges(lab):
    lab.script("""
        from concurrent.futures import as_completed
        with hpcrun.Executor() as pool:
            futures = [pool.submit(abs, 1)]
            if flag("waits"):
                list(as_completed(futures))
            futures.append(pool.submit(abs, 2))
            futures[0].cancel()
    """)
    lab.start().ends(0)
    lab.raise_flag("waits")
    assert "Evaluation 1 was recorded here, but the script now waits" in lab.resume().ends(4).err
