"""`hpcrun.loop` on real processes. tests/simulator/test_loops.py tries its nests."""

import signal
import sys

import hpcrun
import pytest

from support.scripts import edited

EVERY_ITEM = ("--checkpoint-every", "0s", "--grace", "1s")
SERIAL = """
    import numpy as np
    def work():
        rows, field, rng = [], np.zeros(4), np.random.default_rng(1)
        view = field[:2]
        for rate in hpcrun.loop(range(8), rows=rows, field=field):
            if rate == 5:
                hold()
            note(rate)
            field += rng.random(4) + random.random()
            rows.append(float(view.sum()))
        return rows
    print("RESULT", CALL)
"""


def stopped_at_hold_and_resumed(lab, *flags):
    lab.raise_flag()
    lab.interrupt(lab.start(*EVERY_ITEM, *flags))
    lab.drop_flag()
    return lab.resume().ends(0)


@pytest.mark.parametrize(
    "call", ["work()", "hpcrun.map(lambda _: work(), [0])", "hpcrun.recorded(work)()"]
)
def test_it_goes_on_at_the_next_item(lab, call):
    lab.script(edited(SERIAL, "CALL", call))
    assert stopped_at_hold_and_resumed(lab).result == lab.unbroken()
    assert set(lab.notes().values()) == {1}
    assert lab.status()["warnings"] == []


def test_plain_python_gives_the_same_and_the_state_can_be_read_by_its_names(lab):
    lab.script(edited(SERIAL, "CALL", "random.seed(0) or work()"))
    result = lab.start().ends(0).result
    assert lab.shell(sys.executable, "script.py").ends(0).result == result
    state = hpcrun.open_run(lab.path / "run").checkpoint()
    assert (sorted(state), str(state["rows"])) == (["field", "rows"], result)
    lab.witness.write_text("")
    assert (lab.resume().ends(0).result, lab.lines()) == (result, [])


def test_with_no_save_due_a_stop_saves_and_a_loop_with_no_state_makes_progress(lab):
    lab.script("""
        from tqdm import tqdm
        bar = tqdm(hpcrun.loop(range(10**9)))
        print("total", bar.total, flush=True)
        for n in bar:
            note(n)
            time.sleep(0.01)
    """)
    for _ in range(2):
        done = len(lab.lines())
        attempt = lab.start("--checkpoint-every", "1h", "--resume", "AUTO")
        attempt.until(lambda done=done: len(lab.lines()) > done + 3).signal(signal.SIGUSR1).ends(75)
        assert attempt.out == f"total {10**9 - done}\n"
    assert lab.lines() == [str(n) for n in range(len(lab.lines()))]
    assert [attempt.progressed for attempt in lab.attempts()] == [True, True]


def test_in_an_evaluation_a_stop_saves_too_and_an_edit_is_refused_or_warned_of(lab):
    lab.script("""
        import numpy as np
        def work(_):
            for n in hpcrun.loop(range(10**9), field=np.zeros(2)):
                note(n)
                time.sleep(0.01)
        hpcrun.map(work, [0])
    """)
    first = lab.start("--checkpoint-every", "1h")
    first.until(lambda: len(lab.lines()) > 3).signal(signal.SIGUSR1).ends(75)
    assert lab.counts() == {"paused": 1}
    lab.edit("np.zeros(2)", "np.zeros(3)")
    assert "field cannot be put back" in lab.resume().ends(3).err
    lab.edit("np.zeros(3)", "np.zeros(2)")
    lab.edit("10**9", "2")
    assert "it now has only 2" in lab.resume("--resume", "ERRORED").ends(0).err


def test_a_stage_that_restore_has_saved_is_not_taken_for_a_loops(lab):
    lab.script("state = hpcrun.restore({})\nfor n in range(3): hpcrun.checkpoint({'n': n})")
    lab.start().ends(0)
    lab.script("for n in hpcrun.loop(range(3)): pass")
    assert "made by restore() and checkpoint()" in lab.resume().ends(4).err


def test_a_loop_round_evaluations_resumes(lab):
    lab.script("""
        def score(x):
            if x[0] == 4:
                hold()
            note(x)
            return x[1] + random.random()
        best = {"x": 0.0}
        for generation in hpcrun.loop(range(6), best=best):
            best["x"] = max(hpcrun.map(score, [(generation, best["x"] + random.random())]))
        print("RESULT", best)
    """)
    assert stopped_at_hold_and_resumed(lab).result == lab.unbroken()
    assert set(lab.notes().values()) == {1}


def test_what_it_wrote_before_a_save_is_kept_and_its_length_stays(lab):
    lab.script("""
        file = open("rows", "a")
        items = hpcrun.loop(range(8))
        count = len(items)
        for n in items:
            if n == 5:
                hold()
            file.write(str(n))
        file.close()
        print("RESULT", open("rows").read(), count, len(items))
    """)
    assert stopped_at_hold_and_resumed(lab).result == "01234567 8 8"


@pytest.mark.parametrize(("epochs", "warns"), [(1, False), (2, True)])
def test_an_iterable_that_cannot_be_drawn_again_gets_a_warning(lab, epochs, warns):
    lab.script(f"""
        def shuffled():
            for _ in range({epochs}):
                yield from random.sample(range(10**6), 8 // {epochs})
        for n, item in hpcrun.loop(enumerate(shuffled())):
            if n == 6:
                hold()
            random.random()
    """)
    assert ("draws random numbers as it goes" in stopped_at_hold_and_resumed(lab).err) == warns


@pytest.mark.parametrize(
    ("old", "new", "code", "saying"),
    [
        ("range(8)", "range(9)", 0, "code was edited"),
        ("range(8)", "range(1, 9)", 0, "its first ones are now others"),
        ("range(8)", "range(3)", 0, "it now has only 3"),
        ("np.zeros(4)", "np.zeros(5)", 4, "does not fit"),
    ],
)
def test_an_edit_keeps_the_work_and_says_what_no_longer_fits(lab, old, new, code, saying):
    lab.script(edited(SERIAL, "CALL", "work()"))
    lab.raise_flag()
    lab.interrupt(lab.start(*EVERY_ITEM))
    lab.drop_flag()
    lab.edit(old, new)
    error = lab.resume().ends(code).err
    assert saying in error
    assert ("start it over" in error) == (new in ("range(1, 9)", "range(3)"))
    assert lab.notes()["0"] == 1


def test_a_number_is_refused_with_the_cure_and_one_that_is_left_out_is_named(lab):
    lab.script("total = 0\nfor n in hpcrun.loop(range(3), total=total):\n    total += n")
    assert "state = {'total': total}" in lab.start().ends(1).err
    lab.edit(", total=total", "")
    assert "carries total beyond one item" in lab.resume().ends(0).err


TRAINING = """
    import torch
    torch.manual_seed(0)
    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return 12
        def __getitem__(self, n):
            return n, torch.randn(3)
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.drop, self.calls = torch.nn.Linear(3, 1), torch.nn.Dropout(), 0
            self.sum, self.means, self.total = torch.zeros(3), [], total
            self.shown = [1]
            self.register_buffer("peak", torch.zeros(()), persistent=False)
        def forward(self, x):
            self.calls += 1
            self.sum, self.peak = self.sum + x[0], self.peak + x.max()
            self.means.append(x.mean())
            return self.layer(self.drop(x)) / self.calls
    seen, total = [], torch.zeros(3)
    model = Model()
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    loader = torch.utils.data.DataLoader(Noisy(), 2, shuffle=True, num_workers=int(sys.argv[1]))
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    for epoch in hpcrun.loop(range(3), **state, seen=seen, total=total):
        seen.append([])
        for step, (numbers, x) in hpcrun.loop(enumerate(loader)):
            if (epoch, step) == (1, 3):
                hold()
            note(epoch, step)
            model(x).square().mean().backward()
            if step % 2:  # so the stop comes between the two batches of one step
                optimizer.step()
                optimizer.zero_grad()
            seen[-1] += numbers.tolist()
            total += x[0]
        scheduler.step()
    kept = [one.tolist() for one in (model.sum, model.peak, model.total, *model.means)]
    print("RESULT", seen, total.tolist(), model.layer.weight.tolist(), kept)
    print("SHOWN", model.shown)
"""


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_a_training_goes_on_at_its_next_batch_even_after_an_edit_of_its_model(lab, workers):
    pytest.importorskip("torch")
    lab.script(TRAINING)
    plain = lab.shell(sys.executable, "script.py", workers, env={"WITNESS": "/dev/null"})
    lab.raise_flag()
    lab.interrupt(lab.start(*EVERY_ITEM, "--", workers))
    lab.drop_flag()
    lab.edit("super().__init__()", "super().__init__(); self.verbose = True")
    lab.edit("shown = [1]", "shown = [2]")
    resumed = lab.resume().ends(0)
    assert resumed.result == plain.ends(0).result
    assert "SHOWN [2]" in resumed.out
    assert set(lab.notes().values()) == {1}


NESTED = """
    state = {"x": 0.0}
    speed = {"v": 0.0}
    for epoch in hpcrun.loop(range(3), state=state, KEPT):
        for step in hpcrun.loop(range(5)):
            speed.update(v=speed["v"] + random.random())
            state["x"] += speed["v"]
    print("RESULT", state)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("kept", "code"), [("speed=speed", 0), ("", 4)])
def test_check_finds_what_is_missing_from_the_state(lab, kept, code):
    lab.script(edited(NESTED, "KEPT", kept))
    said = lab.hpcrun("check", "script.py", "--time", "100s").ends(code).out
    assert ("missing from its state" if code else "It resumes exactly") in said
