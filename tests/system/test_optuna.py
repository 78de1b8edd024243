"""Unchanged Optuna scripts under --adopt."""

import shutil
import signal
import sys

import optuna
import pytest

from support.kills import kill_twice_and_finish

pytestmark = pytest.mark.slow

HEAD = """
    import optuna
    from optuna.samplers import *
    def summary(study):
        return [(t.number, t.state.name, t.params, t.values, t.intermediate_values, t.user_attrs) for t in study.trials]
    STORAGE = "sqlite:///" + os.environ.get("DATABASE", "study.db")
"""
STUDIES = {
    "TPE with a pruner on SQLite": """
    def objective(trial):
        x = trial.suggest_float("x", -3, 3)
        if trial.suggest_categorical("kind", ["a", "b"]) == "b":
            x += trial.suggest_int("shift", 1, 3) / 7
        note(trial.number)
        if trial.number == 2:
            study.enqueue_trial({"x": 0.5})
        if trial.number == 4:
            raise KeyError
        for step in range(4):
            time.sleep(0.005)
            trial.report(x * x + 1 / (step + 1), step)
            trial.set_user_attr("steps", step)
            if trial.should_prune():
                raise optuna.TrialPruned
        trial.set_user_attr("others", len(study.trials))
        return x * x
    study = optuna.create_study(study_name="s", storage=STORAGE, sampler=TPESampler(seed=1))
    study.enqueue_trial({"x": 1.0})
    seen = []
    study.optimize(objective, 30 - len(study.trials), catch=KeyError, callbacks=[lambda _, t: seen.append(t.number)])
    print("RESULT", summary(study), seen)
    """,
    "NSGA-II": """
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        note(trial.number)
        time.sleep(0.02)
        if trial.number == 29:
            trial.study.stop()
        return x * y, (1 - x) ** 2 + y
    study = optuna.create_study(directions=["minimize"] * 2, sampler=NSGAIISampler(population_size=6, seed=1))
    study.optimize(objective)
    print("RESULT", summary(study))
    """,
    "CMA-ES": """
    def objective(trial):
        note(trial.number)
        time.sleep(0.02)
        return (trial.suggest_float("x", -3, 3) - 1) ** 2 + trial.suggest_float("y", -3, 3) ** 2
    study = optuna.create_study(sampler=CmaEsSampler(seed=1))
    study.optimize(objective, 12)
    study.optimize(objective, callbacks=[optuna.study.MaxTrialsCallback(30)])
    print("RESULT", summary(study))
    """,
}
SIMPLE = """
    def objective(trial):
        x = trial.suggest_float("x", -3, 3)
        note(trial.number)
        time.sleep(0.05)
        return x * x / (trial.number != 3 or not flag("broken"))
"""


def stored(lab, name="study.db"):
    trials = optuna.load_study(study_name=None, storage=f"sqlite:///{lab.path / name}").trials
    return [
        (t.number, t.state.name, t.params, t.values, t.intermediate_values, t.user_attrs)
        for t in trials
    ]


@pytest.mark.parametrize("name", STUDIES)
def test_killed_twice_it_prints_what_plain_python_prints(lab, name):
    lab.script(HEAD + STUDIES[name])
    expected = lab.shell(sys.executable, "script.py", env={"DATABASE": "plain.db"}).ends(0).result
    trials, last = len(lab.lines()), kill_twice_and_finish(lab, every=8)
    assert (last.result, "hpcrun: Warning" in last.err) == (expected, False)
    assert len(lab.lines()) <= trials + 2
    if "SQLite" in name:
        assert stored(lab) == stored(lab, "plain.db")
        assert "PRUNED" in expected


@pytest.mark.parametrize("backend", ["local", "spawn"])
def test_with_four_jobs_each_trial_is_stored_once_after_those_from_before(lab, backend):
    earlier = optuna.create_study(study_name="s", storage=f"sqlite:///{lab.path / 'study.db'}")
    earlier.optimize(lambda trial: trial.suggest_float("x", -3, 3), 2)
    earlier.enqueue_trial({"x": 2.0})
    lab.script(f"""{HEAD}{SIMPLE}
    study = optuna.create_study(study_name="s", storage=STORAGE, load_if_exists=True)
    study.optimize(objective, 40, n_jobs=4)
    print("RESULT", summary(study))
    """)
    assert kill_twice_and_finish(lab, "--backend", backend).result == str(trials := stored(lab))
    assert [(trial[0], trial[1]) for trial in trials] == [
        (number, "COMPLETE") for number in range(42)
    ]
    assert trials[2][3] == [4.0]


@pytest.mark.parametrize("copied_at", ["start", "4"])
def test_a_storage_that_is_ahead_of_the_run_gets_no_extra_trials(lab, copied_at):
    earlier = optuna.create_study(study_name="s", storage=f"sqlite:///{lab.path / 'study.db'}")
    earlier.enqueue_trial({"x": 2.0})
    lab.script(f"""{HEAD}
    def objective(trial):
        hold(str(trial.number))
        return trial.suggest_float("x", -3, 3) + 10 * flag("later")
    hold("start")
    study = optuna.create_study(study_name="s", storage=STORAGE, load_if_exists=True)
    study.optimize(objective, 12)
    print("RESULT", len(study.trials), study.trials[0].params)
    """)
    lab.raise_flag(copied_at)
    lab.start("--adopt").until(lab.lines).signal(signal.SIGKILL).ends(-9)
    lab.assert_no_process()
    shutil.copytree(lab.path / "run", lab.path / "trailing")
    lab.drop_flag(copied_at)
    lab.raise_flag("8")
    lab.resume().until(lambda: lab.notes()["holding"] == 2).signal(signal.SIGKILL).ends(-9)
    lab.drop_flag("8")
    ahead = stored(lab)

    lab.raise_flag("later")
    command = lab.resume(run="trailing").ends(0)
    assert command.result == "12 {'x': 2.0}"
    assert command.err.count("storage is ahead") == 1
    assert (len(ahead), len(stored(lab))) == (8, 12)
    assert stored(lab)[:8] == ahead


def test_a_trial_that_is_retried_is_stored_beside_its_failure(lab):
    lab.script(f"""{HEAD}{SIMPLE}
    optuna.create_study(study_name="s", storage=STORAGE, load_if_exists=True).optimize(objective, 5)
    """)
    lab.raise_flag("broken")
    lab.start("--adopt").ends(3)
    lab.drop_flag("broken")
    for _ in range(2):
        assert "storage is ahead" not in lab.resume("--resume", "ERRORED").ends(0).err
        assert [trial[1] for trial in stored(lab)] == [*["COMPLETE"] * 3, "FAIL", *["COMPLETE"] * 2]


def test_a_trial_goes_on_from_its_checkpoint_with_the_same_parameters(lab):
    lab.script(f"""{HEAD}
    def objective(trial):
        x = trial.suggest_float("x", -3, 3)
        for step in range(hpcrun.restore(0), 3):
            note(x, step)
            trial.report(x, step)
            hpcrun.checkpoint(step + 1)
            hold()
        return x
    study = optuna.create_study()
    study.optimize(objective, 1)
    print("RESULT", study.best_value, list(study.best_trial.intermediate_values))
    """)
    lab.raise_flag()
    lab.interrupt(lab.start("--adopt", "--grace", "2s"))
    lab.drop_flag()
    x, steps = lab.resume().ends(0).result.split(" ", 1)
    assert (lab.lines(), steps) == ([f"{x} 0", "holding", f"{x} 1", f"{x} 2"], "[0, 1, 2]")


def test_a_trial_that_starts_over_does_not_see_what_its_earlier_try_has_set(lab):
    lab.script(f"""{HEAD}
    def objective(trial):
        trial.suggest_float("x", -3, 3)
        first = list(trial.params)
        trial.suggest_float("y", -3, 3)
        for step in range(hpcrun.restore(0), 2):
            trial.set_user_attr("steps", [*trial.user_attrs["steps"], step])
            if trial.number == 1:
                hpcrun.checkpoint(step + 1)
            if hpcrun.current().tries == 1:
                os._exit(1)
        return len(first)
    study = optuna.create_study()
    for _ in range(2):
        study.enqueue_trial(dict(), user_attrs=dict(steps=[-1]))
    study.optimize(objective, 2)
    print("RESULT", study.trials[0].value, [one.user_attrs["steps"] for one in study.trials])
    """)
    assert lab.start("--adopt", "--retries", "1").ends(0).result == "1.0 [[-1, 0, 1], [-1, 0, 1]]"


def test_the_timeout_counts_over_all_attempts(lab):
    lab.script(f"{HEAD}{SIMPLE}    optuna.create_study().optimize(objective, timeout=3)")
    lab.start("--adopt").until(lambda: len(lab.lines()) > 15).signal(signal.SIGKILL).ends(-9)
    assert "ended by its timeout" in lab.resume().ends(0).err
    assert 1.5 < sum(row["seconds"] for row in lab.results() if row["tries"] == 1) < 3.2
    done = len(lab.lines())
    lab.resume().ends(0)
    assert len(lab.lines()) == done


@pytest.mark.parametrize("jobs", [1, 3])
def test_an_error_that_ended_the_study_runs_again(lab, jobs):
    lab.script(
        f"""{HEAD}{SIMPLE}
    study = optuna.create_study()
    study.optimize(objective, 9, n_jobs={jobs})
    print("RESULT", [trial.value == trial.params["x"] * trial.params["x"] for trial in study.trials])
    """
    )
    lab.raise_flag("broken")
    lab.start("--adopt").ends(3)
    lab.drop_flag("broken")
    for _ in range(2):
        resumed = lab.resume("--resume", "ERRORED").ends(0)
        assert resumed.result == str([True] * 9)
        assert "timeout" not in resumed.err


def test_recorded_trials_keep_their_parameters_when_the_sampler_changes(lab):
    lab.script(f"""{HEAD}{SIMPLE}
    study = optuna.create_study(sampler=RandomSampler(flag("other")))
    study.optimize(objective, 3)
    print("RESULT", summary(study))
    """)
    first = lab.start("--adopt").ends(0).result
    lab.raise_flag("other")
    resumed = lab.resume().ends(0)
    assert (resumed.result, "sampler now suggests other values" in resumed.err) == (first, True)


def test_the_script_sees_the_trials_that_its_pool_has_stored(lab):
    lab.script(f"""{HEAD}{SIMPLE}
    import multiprocessing
    def search(_):
        optuna.load_study(study_name="s", storage=STORAGE).optimize(objective, 2)
    study = optuna.create_study(study_name="s", storage=STORAGE)
    multiprocessing.Pool(2).map(search, range(2))
    print("RESULT", len(study.trials))
    """)
    assert (
        lab.start("--adopt").ends(0).result
        == lab.resume().ends(0).result
        == "4"
        == str(len(stored(lab)))
    )


def test_what_objectives_do_with_their_trials_works_as_in_plain_python(lab):
    lab.script(f"""{HEAD}
    import copy, pickle
    def objective(trial):
        x = pickle.loads(pickle.dumps(copy.deepcopy(trial))).number + trial.suggest_float("x", -3, 3)
        for _ in range(2 * (trial.number == 1)):
            trial.study.enqueue_trial({{"x": 0.5}})
        for step in (9, 3, 8, 1, 7, 0, 2, 5):
            trial.report(x + step / 99, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return x
    study = optuna.create_study(storage=STORAGE, sampler=RandomSampler(1), pruner=optuna.pruners.WilcoxonPruner())
    study.optimize(objective, 8)
    pickle.dump(study, open("study.pkl", "wb"))
    print("RESULT", [(*one[:4], sorted(one[4])) for one in summary(study)])
    """)
    expected = lab.shell(sys.executable, "script.py", env={"DATABASE": "plain.db"}).ends(0).result
    assert (lab.start("--adopt").ends(0).result, "PRUNED" in expected) == (expected, True)
    assert b"hpcrun.libraries" not in (lab.path / "study.pkl").read_bytes()


def test_trials_that_the_script_asks_and_tells_itself_reach_the_storage(lab):
    earlier = optuna.create_study(study_name="s", storage=f"sqlite:///{lab.path / 'study.db'}")
    earlier.ask()
    lab.script(f"""{HEAD}
    study = optuna.load_study(study_name="s", storage=STORAGE)
    study.tell(0, 1.5)
    study.ask().suggest_int("n", 4, 4)
    study.tell(study.ask(), 2.5)
    """)
    for _ in range(2):
        lab.start("--adopt", "--resume", "AUTO").ends(0)
        assert [one[1:4] for one in stored(lab)] == [
            ("COMPLETE", {}, [1.5]),
            ("RUNNING", {"n": 4}, None),
            ("COMPLETE", {}, [2.5]),
        ]


def test_check_leaves_the_storage_alone(lab):
    lab.script(
        f"{HEAD}{SIMPLE}    optuna.create_study(study_name='s', storage=STORAGE).optimize(objective, 3)"
    )
    assert "Checked on" in lab.hpcrun("check", "script.py", "--adopt").ends(0).out
    assert optuna.get_all_study_names(f"sqlite:///{lab.path / 'study.db'}") == []


def test_what_the_script_does_to_whole_studies_reaches_the_storage(lab):
    lab.script(
        HEAD
        + """
    optuna.create_study(study_name="old", storage=STORAGE)
    optuna.delete_study(study_name="old", storage=STORAGE)
    study = optuna.create_study(study_name="s", storage=STORAGE)
    study.set_user_attr("who", "me")
    study.set_metric_names(["loss"])
    study.optimize(lambda trial: len(trial.relative_params), 1)
    print("RESULT", optuna.get_all_study_names(STORAGE), study.best_value)
    """
    )
    assert lab.start("--adopt").ends(0).result == "['s'] 0.0"
    (stored,) = optuna.get_all_study_summaries(f"sqlite:///{lab.path}/study.db")
    study = optuna.load_study(
        study_name=stored.study_name, storage=f"sqlite:///{lab.path}/study.db"
    )
    assert (study.user_attrs, study.metric_names) == ({"who": "me"}, ["loss"])


def test_an_objective_that_fills_a_global_gets_a_warning(lab):
    lab.script(f"""{HEAD}
    scores = {{}}
    optuna.create_study().optimize(lambda trial: scores.setdefault(trial.number, 1), 2)
    """)
    assert "changes scores as it runs. Adopted" in lab.start("--adopt").ends(0).err
