"""Checkpoints of the script's own work outlive edits, and none is deleted because of a difference."""

import pickle
import shutil
import textwrap

import pytest

from support.scripts import edited

TRAINING = """
    import numpy as np
    class Model:
        def __init__(self):
            self.weights, self.rate = np.zeros(3), 1
    first, model = hpcrun.restore((0, Model()))
    for epoch in range(first, int(sys.argv[1])):
        model.weights += model.rate * random.random()
        note(epoch)
        hpcrun.checkpoint((epoch + 1, model))
    print("RESULT", model.weights.sum())
"""


def files(lab):
    return {path.name: path.read_bytes() for path in (lab.path / "run/checkpoints").iterdir()}


def trained(lab, script=TRAINING):
    lab.script(script)
    lab.start("--", 4).ends(0)
    return files(lab)


@pytest.mark.slow
def test_a_training_goes_on_after_an_edit_with_a_warning_that_names_it(lab):
    trained(lab)
    lab.edit("np.zeros(3), 1", "np.zeros(3), 1\n        self.verbose = True")
    lab.edit("note(epoch)", "note(epoch, model.verbose)")
    resumed = lab.resume("--", 6).ends(0)
    assert lab.lines() == ["0", "1", "2", "3", "4 True", "5 True"]
    assert "state[1].verbose was missing, and is True" in resumed.err
    assert resumed.result == lab.unbroken("--", 6)
    assert any("state[1].verbose" in text for text in lab.status()["warnings"])


@pytest.mark.slow
def test_a_clock_in_the_default_costs_nothing_and_its_path_turns_the_warning_off(lab):
    trained(lab, edited(TRAINING, "(3), 1", "(3), 1; self.made = time.time()"))
    for epochs in (5, 6):
        assert "add --ignore 'state[1].made'" in lab.resume("--", epochs).ends(0).err
    assert len([text for text in lab.status()["warnings"] if "restore()" in text]) == 1
    assert "restore()" not in lab.resume("--ignore", "state[1].made", "--", 7).ends(0).err
    assert lab.lines() == list("0123456")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "flags", "saying"),
    [
        (
            ("zeros(3)", "zeros(5)"),
            [],
            "state[1].weights is a float64 array of shape (3,) in the checkpoint",
        ),
        (("Model", "Network"), [], "cannot be loaded"),
        (
            ("first, model =", "hpcrun.map(abs, [1]); first, model ="),
            [],
            "now begins after 1 evaluation",
        ),
        (("import", "import"), ["--seed", 8], "another seed"),
    ],
)
def test_what_cannot_go_on_changes_nothing_until_it_is_recomputed(lab, edit, flags, saying):
    before = trained(lab)
    lab.edit(*edit)
    assert saying in lab.resume(*flags).ends(4).err
    assert (files(lab), len(lab.lines())) == (before, 4)
    resumed = lab.resume("--on-divergence", "recompute", *flags).ends(0)
    assert resumed.result == lab.unbroken(*flags, "--", 4)
    assert all(name in resumed.err for name in before)
    assert before.items() < files(lab).items()


@pytest.mark.slow
def test_from_the_top_the_old_checkpoints_stay_and_that_attempt_is_no_progress(lab):
    before = trained(lab)
    error = lab.resume("--from-top", "--remote", "mirror", "--", 3).ends(0).err
    assert all(name in error for name in before)
    lab.resume("--", 6).ends(0)
    assert lab.lines() == list("0123" + "012" + "345")
    assert (before.items() < files(lab).items(), len(files(lab))) == (True, 4)
    assert [attempt.progressed for attempt in lab.attempts()] == [True, False, True]
    lab.hpcrun("verify", "run").ends(0)
    shutil.rmtree(lab.path / "run")
    lab.resume("--remote", "mirror").ends(0)
    assert before.items() < files(lab).items()


@pytest.mark.slow
def test_recomputing_keeps_the_checkpoints_of_the_script_and_of_evaluations(lab):
    lab.script("""
        def train(rate):
            hpcrun.checkpoint(hpcrun.restore(rate))
            assert not flag("broken")
        hpcrun.map(train, [1 + flag("other")], on_error=lambda error: None)
        hpcrun.checkpoint(hpcrun.restore(0) + 1)
    """)
    lab.raise_flag("broken")
    lab.start().ends(0)
    before = files(lab)
    lab.drop_flag("broken")
    lab.raise_flag("other")
    error = lab.resume("--on-divergence", "recompute").ends(0).err
    lab.resume().ends(0)
    assert sorted(pickle.loads(files(lab)[name])[0] for name in before if name in error) == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("epochs", "code"), [(0, 4), (3, 0)])
def test_a_loop_over_evaluations_replays_from_its_top_unless_it_began_with_own_work(
    lab, epochs, code
):
    lab.script(f"""
        step, x = hpcrun.restore((0, 1 + flag("other")))
        for step in range(step, {epochs} + {6 if epochs else 3}):
            hpcrun.checkpoint((step, x))
            if step >= {epochs}:
                hpcrun.map(abs, [x])
    """)
    lab.start().ends(0)
    lab.raise_flag("other")
    assert ("replays from its top" if code else "state[1] was 1, and is 2") in lab.resume().ends(
        code
    ).err


@pytest.mark.slow
def test_checkpoints_whose_journal_is_lost_are_not_tidied_away(lab):
    trained(lab)
    lab.resume("--", 6).ends(0)
    before = files(lab)
    (
        lab.path / "run/checkpoints/000001-script-99.pkl"
    ).touch()  # as a kill leaves one that no record names yet
    (lab.path / "run/journal/000002.log").unlink()
    lab.resume("--", 1).ends(0)
    assert {name: data for name, data in files(lab).items() if name < "000003"} == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "loop",
    [
        "hpcrun.checkpoint((epoch, model)); model.weights += 1; note(epoch)",
        "stages.OWN_WORK_S = 0; note(epoch); hpcrun.map(abs, [epoch]); hpcrun.checkpoint((epoch + 1, model))",
    ],
    ids=["it checkpoints before each epoch", "it trains for long between evaluations"],
)
def test_other_shapes_of_training_go_on_too(lab, loop):
    lab.script(f"""
        import types, numpy as np
        from hpcrun.script.checkpoints import stages
        first, model = hpcrun.restore((0, types.SimpleNamespace(weights=np.zeros(2), verbose=flag("edited"))))
        for epoch in range(first, {4 if "map" in loop else 2}):
            {loop}
    """)
    lab.start().ends(0)
    lab.raise_flag("edited")
    assert "state[1].verbose was False, and is True" in lab.resume().ends(0).err
    assert lab.notes()["0"] == 1


@pytest.mark.slow
def test_a_stage_that_replays_from_its_top_costs_a_later_training_nothing(lab):
    lab.script("""
        hpcrun.restore(time.time())
        hpcrun.checkpoint(hpcrun.map(abs, [1]))
        for epoch in range(hpcrun.restore(0), int(sys.argv[1])):
            note(epoch)
            hpcrun.checkpoint(epoch + 1)
    """)
    lab.start("--", 2).ends(0)
    first_stages = min(files(lab))
    assert first_stages in lab.resume("--", 4).ends(0).err
    assert (lab.lines(), first_stages in files(lab), lab.attempts()[1].progressed) == (
        list("0123"),
        True,
        True,
    )


@pytest.mark.slow
def test_a_stage_does_not_get_the_checkpoint_of_one_that_was_taken_out(lab):
    lab.script("""
        for start in (10, 20)[flag("only the second") :]:
            hpcrun.checkpoint(hpcrun.restore(start) + 1)
    """)
    lab.start().ends(0)
    before = files(lab)
    lab.raise_flag("only the second")
    assert "the very default that stage 2 had" in lab.resume().ends(4).err
    assert files(lab) == before


def test_an_edit_of_a_module_outside_the_scripts_folder_gets_a_warning(lab):
    (lab.path / "scripts").mkdir()
    (lab.path / "physics.py").write_text("RATE = 1\n")
    lab.script(
        "sys.path.append(os.getcwd())\nimport physics\n" + textwrap.dedent(TRAINING),
        "scripts/train.py",
    )
    lab.start("--", 2, script="scripts/train.py").ends(0)
    assert "Warning" not in lab.resume().ends(0).err
    lab.edit("1", "20", "physics.py")
    warning = "physics.py changed before attempt 3. The script's checkpoints came before that."
    assert warning in lab.resume().ends(0).err
