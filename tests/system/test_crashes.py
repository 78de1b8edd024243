"""Kills, failed writes, damage and rivals. None may cost a recorded result or change the answer."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter

import pytest
from hpcrun.model.records import Finished
from hpcrun.operations.verifying import verify
from hpcrun.store import summary
from hpcrun.store.layout import FORMAT, RunDirectory
from hpcrun.views.status import inspect_run

from support.lab import ROOT, until
from support.recorded import finished, recorded

SMALL = """
    def evaluate(n):
        note(hpcrun.current().id)
        if n == 0:
            hpcrun.checkpoint(hpcrun.restore(0))
        return random.random(), bytes(70_000 * (n == 1))
    step, total = hpcrun.restore((0, 0.0))
    for step in range(step, int(sys.argv[1])):
        total += sum(value for value, _ in hpcrun.map(evaluate, [step, total + 5]))
        hpcrun.checkpoint((step + 1, total))
    print("RESULT", total)
"""


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("KILL_CYCLES", 20)) // 10))
def test_ten_kill_and_resume_cycles(lab, seed):
    lab.script("""
        def evaluate(x):
            first, total = hpcrun.restore((0, x))
            for epoch in range(first, 2):
                time.sleep(0.002)
                hpcrun.checkpoint((epoch + 1, total := total / 2 + random.random()))
            note(hpcrun.current().id)
            return total
        class Search(list):
            asked = 0
            def ask(self):
                self.asked += 1
                return random.random() + sum(self[-2:]) / 9 if self.asked <= 90 else None
            def tell(self, x, y):
                self.append(y)
        step, xs = hpcrun.restore((0, [1.0] * 6))
        for step in range(step, 15):
            xs = hpcrun.map(evaluate, random.sample(xs, 6))
            hpcrun.checkpoint((step + 1, xs))
        print("RESULT", xs, sum(hpcrun.drive(Search, evaluate, ordered=True, in_flight=3)))
        hold()
    """)
    expected, rng, safe = lab.unbroken(), random.Random(seed), {}
    lab.raise_flag()
    for _ in range(10):
        before = len(lab.lines())
        command = lab.start("--resume", "AUTO", "--workers", rng.randint(1, 3))
        more = rng.randint(1, 25) if rng.random() < 0.8 else 0  # else while it starts up
        command.until(
            lambda: len(lab.lines()) >= before + more or "holding" in lab.lines()[before:]
        )
        time.sleep(rng.uniform(0, 0.005 if more else 0.4))  # the moment is what is being varied
        command.signal(signal.SIGKILL, everyone=rng.random() < 0.3).ends(-9, 1)
        lab.assert_no_process()
        assert not {str(id) for id in safe} & set(lab.lines()[before:])
        assert safe.items() <= (safe := recorded(lab.path / "run")).items()
    lab.drop_flag()
    assert lab.start("--resume", "AUTO").ends(0).result == expected
    journal = summary.load(RunDirectory(lab.path / "run")).journal
    assert Counter(r.id for _, r in journal.scan() if isinstance(r, Finished)) == dict.fromkeys(
        range(180), 1
    )


@pytest.mark.slow
@pytest.mark.parametrize("lasts", ["once", "from then on"])
@pytest.mark.parametrize("share", range(2))
def test_every_write_fsync_rename_and_link_fails_in_turn(lab, lasts, share):
    lab.script(SMALL)
    expected = lab.unbroken("--", 2)
    for at in itertools.count(1 + share, 2):
        run, counter = lab.path / f"run{at}", lab.path / f"run{at}.count"
        flags, safe = ("--resume", "AUTO", "--workers", 1, "--", 2), {}
        faults = {
            "PYTHONPATH": str(ROOT / "tests" / "support" / "faults"),
            "FAULT_DIR": str(run),
            "FAULT_LASTS": lasts,
        }
        for fault_at in (at, at // 2 + 1):  # and again during recovery
            counter.write_text("")
            command = lab.start(*flags, run=run, env=faults | {"FAULT_AT": str(fault_at)}).ends(
                0, 1
            )
            if fault_at == at > counter.stat().st_size:
                assert at > 40
                return
            assert (
                command.result == expected
                if command.process.returncode == 0
                else "Free some space" in command.err
            )
            assert safe.items() <= (safe := recorded(run)).items()
        lab.witness.write_text("")
        assert lab.start(*flags, run=run).ends(0).result == expected
        assert not {str(id) for id in safe} & set(lab.lines())


@pytest.mark.slow
def test_a_full_file_system_stops_the_run_and_flushes_the_mirror(lab, small_disk):
    lab.script(
        "print('RESULT', sum(map(len, hpcrun.map(lambda n: note(n) or bytes(9000), range(120)))))"
    )
    assert "Free some space" in lab.start("--remote", "mirror", run="disk/run").ends(1).err
    status = lab.status("disk/run")
    assert (status["state"], status["reason"]) == ("failed", "storage")
    assert lab.counts("mirror")["finished"] == status["counts"]["finished"] > 0
    safe = recorded(small_disk / "run")
    lab.resume(run="disk/run").ends(1)
    subprocess.run(["mount", "-o", "remount,size=9m", small_disk], check=True)
    assert lab.resume(run="disk/run").ends(0).result == "1080000"
    assert {lab.notes()[str(id)] for id in safe} == {1}


@pytest.mark.slow
def test_a_journal_cut_at_every_byte_and_with_each_byte_changed(lab):
    lab.script(SMALL)
    lab.start("--", 1).ends(0)
    expected = lab.resume("--", 2).ends(0).result
    run, rng = RunDirectory(lab.path / "run"), random.Random(1)
    run.summary.unlink()
    truth, cases = recorded(run.root), []
    for path in (run.segment(1), run.segment(2)):
        whole = path.read_bytes()
        for at in range(len(whole)):
            changed = whole[:at] + bytes([whole[at] ^ rng.randint(1, 255)]) + whole[at + 1 :]
            for data, most_lost in ((whole[:at], 4), (changed, 2)):
                path.write_bytes(data)
                found = inspect_run(run)
                assert (left := finished(found)).items() <= truth.items()
                assert len(left) >= len(truth) - most_lost
                torn_tail = path == run.segment(2) and (data is not changed or at == len(whole) - 1)
                assert bool(found.damage) != torn_tail, (path, at)
                json.dumps(found.as_json())
                cases.append((path.name, data))
        path.write_bytes(whole)
    for number, (name, data) in enumerate(
        rng.sample(cases, 12)
    ):  # resuming every one would take hours
        shutil.copytree(run.root, copy := lab.path / f"copy{number}")
        (copy / "journal" / name).write_bytes(data)
        assert lab.hpcrun("resume", copy, "--", 2).ends(0).result == expected


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize("what", ["record", "segment", "value", "checkpoint"])
@pytest.mark.parametrize("repair", [False, True])
def test_damage_is_named_and_only_what_it_took_runs_again(lab, what, repair):
    lab.script(SMALL)
    lab.start("--", 2).ends(0)
    lab.resume("--", 4).ends(0)
    expected = lab.resume("--", 6).ends(0).result
    run = RunDirectory(lab.path / "run")
    assert verify(str(run.root), False, print) == 0
    if what == "record":
        path, lost = run.segment(3), ["9"]
        flip(path, (at := path.read_bytes().index(b'["Finished",9,')) + 3)
        named = f"{path} is damaged at offset {at - 9}"
    elif what == "segment":
        (path := run.segment(2)).unlink()
        named, lost = f"{path} is missing", ["4", "5", "6", "7"]
    elif what == "value":
        flip(path := next(run.root.glob("values/*")), 100)
        named, lost = f"{path} is damaged at offset 0", ["2"]
    else:
        flip(path := min(run.root.glob("checkpoints/000003-*")), 10)
        named, lost = f"{path} is damaged", []
    assert named in lab.hpcrun("verify", "run").ends(1).out
    if repair:
        lab.hpcrun("verify", "run", "--repair").ends(0)
        lab.hpcrun("verify", "run").ends(0)
        assert len(list(run.root.glob(f"damaged/*{path.name}"))) == (what != "segment")
    lab.witness.write_text("")
    resumed = lab.resume(*["--from-top"] * (what != "checkpoint")).ends(0)
    assert (resumed.result, sorted(lab.lines()), str(path) in resumed.err) == (
        expected,
        lost,
        not repair,
    )


def test_the_summary_says_what_the_journal_says(lab):
    lab.script(
        SMALL
        + "    hpcrun.map(lambda n: (hpcrun.restore(0), hpcrun.checkpoint(1), 1 / n), [0, 1])\n"
    )
    lab.start("--", 3).ends(3)
    lab.resume("--seed", 1, "--on-divergence", "recompute").ends(3)
    run = RunDirectory(lab.path / "run")
    folded = summary.load(run, use_summary=False).state
    flip(run.segment(1), 300)  # which only a reader that skips the old journal overlooks
    assert (summary.load(run).state, summary.load(run).damage) == (folded, [])
    flip(run.summary, 20)
    assert summary.load(run).damage


def test_a_newer_format_is_refused(lab):
    lab.script("")
    lab.start().ends(0)
    lab.edit(f'"hpcrun_format": {FORMAT}', f'"hpcrun_format": {FORMAT + 1}', "run/run.json")
    assert "Upgrade hpcrun" in lab.resume().ends(2).err


@pytest.mark.slow
def test_forty_race_and_one_wins(lab):
    lab.script("note('won'); hold()")
    lab.raise_flag()
    rivals = [lab.start("--resume", "AUTO") for _ in range(40)]
    until(
        lambda: sum(rival.process.poll() is not None for rival in rivals) == 39,
        "the losers",
        pause_s=0.2,
    )
    lab.drop_flag()
    assert Counter(rival.ends(0, 5).process.returncode for rival in rivals) == {0: 1, 5: 39}
    assert lab.notes()["won"] == 1


@pytest.mark.slow
def test_an_owner_that_is_paused_taken_over_and_woken_changes_nothing(lab):
    lab.script(
        "print('RESULT', hpcrun.map(lambda n: (who := os.environ['WHO'], hold(who))[0], [1, 2]))"
    )
    lab.raise_flag("old")
    old = lab.start("--remote", "mirror", env={"WHO": "old"}).until(lambda: lab.notes()["holding"])
    old.signal(signal.SIGSTOP)
    lab.drop_flag("old")
    lab.resume(env={"WHO": "new", "HPCRUN_TAKEOVER_SECONDS": "2"}).ends(0)
    before = lab.results(), lab.status(), lab.results("mirror")
    assert "taken over" in old.signal(signal.SIGCONT).ends(5).err
    assert (lab.results(), lab.status(), lab.results("mirror")) == before
    assert [row["result"] for row in before[0]] == ["new", "new"]


@pytest.mark.slow
def test_a_claim_from_another_host_is_held_while_it_beats_and_needs_no_unlocking(lab):
    lab.script("hold()")
    lab.raise_flag()
    owner = lab.start().until(lambda: lab.notes()["holding"])
    (lab.path / "run/attempts/000001").write_text(
        json.dumps([1, "node7", "another machine", 1, 0.0])
    )
    assert "node7" in lab.resume().ends(5).err
    owner.signal(signal.SIGKILL).ends(-9)
    lab.drop_flag()
    lab.resume(env={"HPCRUN_TAKEOVER_SECONDS": "2"}).ends(0)
