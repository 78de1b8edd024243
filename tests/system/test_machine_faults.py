"""What the scheduler, the node or the file system does to an evaluation is never its result or its error."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from hpcrun.model.records import Began
from hpcrun.store.journal import frame

from support.lab import HPCRUN, until
from support.scripts import edited

SOLVER = "echo holding >> $WITNESS; echo $PPID > worker; while [ -e hold ]; do sleep 0.01; done; echo y=$0"
KILLED_ON_HOLD = ["sh", "-c", "if [ -e hold ]; then kill $$; fi"]
PENALTY = f"""
    def evaluate(x):
        solver = subprocess.run(["sh", "-c", {SOLVER!r}, str(x)], capture_output=True, text=True)
        return int(solver.stdout[2:]) if solver.returncode == 0 else 10**6
    print("RESULT", hpcrun.map(evaluate, range(3)))
"""


def test_a_penalty_for_a_solver_that_the_jobs_signal_ended_is_not_recorded(lab):
    lab.script(PENALTY)
    lab.raise_flag()
    command = lab.start("--workers", 1, "--grace", "3s").until(lambda: lab.notes()["holding"])
    command.signal(signal.SIGTERM, everyone=True).ends(75)
    lab.drop_flag()
    assert lab.resume().ends(0).result == "[0, 1, 2]"


@pytest.mark.slow
def test_a_signal_that_comes_while_the_terminal_is_stalled_still_drops_the_penalty(lab):
    stalling = """if True:
        import runpy, signal, time
        from hpcrun.supervisor.driver.main_loop import Driver
        do_chores = Driver._do_chores
        def stall(driver, now):
            do_chores(driver, now)
            if driver._core.evaluations.held:
                signal.raise_signal(signal.SIGTERM)
                time.sleep(0.7)  # the stall itself, which outlasts the wait for a signal
        Driver._do_chores = stall
        runpy.run_module("hpcrun", run_name="__main__")
    """
    lab.script(f"print('RESULT', hpcrun.map(lambda _: subprocess.call({KILLED_ON_HOLD}), [0]))")
    lab.raise_flag()
    lab.shell(sys.executable, "-c", stalling, "start", "script.py", "--dir", "run").ends(75)
    lab.drop_flag()
    assert lab.resume().ends(0).result == "[0]"


@pytest.mark.slow
def test_a_signal_that_comes_while_a_penalty_is_being_stored_still_drops_it(lab):
    lab.script(f"""
        class Penalty:
            def __reduce__(self):
                hold()
                return int, (10**6,)
        def evaluate(_):
            return Penalty() if subprocess.call({KILLED_ON_HOLD}) else 1
        print("RESULT", hpcrun.map(evaluate, [0]))
    """)
    lab.raise_flag()
    command = lab.start("--grace", "30s").until(lambda: lab.notes()["holding"])
    command.signal(signal.SIGTERM, everyone=True)
    time.sleep(
        1.5
    )  # the slow storage itself, which outlasts the time that a signal is taken to reach
    lab.drop_flag()
    command.ends(75)
    assert lab.resume().ends(0).result == "[1]"


def test_a_child_that_ends_before_its_exec_counts_as_a_child():
    """A failed exec leaves as little behind as a solver that the job's signal ends while it is being started."""
    code = """if True:
        import contextlib, subprocess, time
        from hpcrun.system.processes import Children
        children, began = Children(), time.monotonic() - 1
        with contextlib.suppress(FileNotFoundError):
            subprocess.run(["./no-such-solver"])
        print(children.any_since(began), children.any_since(began))
    """  # in a process of its own, since other tests leave children to this one
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "True",
        "False",
    ]


def test_a_stray_signal_to_a_worker_costs_one_try(lab):
    lab.raise_flag()
    command = lab.hpcrun(
        "sweep",
        "--dir",
        "run",
        "--grid",
        "x=1,2,3",
        "--workers",
        1,
        "--",
        "sh",
        "-c",
        SOLVER,
        "{x}",
    )
    command.until(lambda: (lab.path / "worker").exists() and (lab.path / "worker").read_text())
    os.kill(int((lab.path / "worker").read_text()), signal.SIGTERM)
    lab.drop_flag()
    command.ends(0)
    assert [row["tries"] for row in lab.results()] == [2, 1, 1]


def test_a_program_that_always_signals_its_worker_still_ends(lab):
    lab.hpcrun(
        "sweep", "--dir", "run", "--grid", "x=1", "--", "sh", "-c", "kill $PPID; echo y={x}"
    ).ends(0)
    assert [(row["tries"], row["result"]) for row in lab.results()] == [(2, {"y": 1})]


@pytest.mark.slow
def test_a_hang_up_under_nohup_costs_nothing(lab):
    lab.script(
        f"[hpcrun.map(hpcrun.Command(['sh', '-c', {SOLVER!r}, '1']), [{{}}]) for _ in range(3)]"
    )
    lab.raise_flag()
    command = lab.shell("nohup", *HPCRUN, "start", "script.py", "--dir", "run").until(
        lambda: lab.notes()["holding"]
    )
    os.killpg(command.process.pid, signal.SIGHUP)
    lab.drop_flag()
    command.ends(0)
    assert [row["tries"] for row in lab.results()] == [1, 1, 1]


@pytest.mark.slow
def test_a_solver_that_a_preemption_signals_long_before_hpcrun_runs_again(lab):
    squeue = lab.path / "bin" / "squeue"
    squeue.parent.mkdir()
    preempted = '$([ -e "$LAB/preempted" ] && echo 1 || echo N/A)'
    squeue.write_text(f'#!/bin/sh\necho "5|RUNNING|None|{preempted}|0|N/A|1|/|job.sh|(null)|"')
    squeue.chmod(0o755)
    lab.script(edited(PENALTY, "$PPID", "$$"))
    lab.raise_flag()
    command = lab.start(
        "--workers", 1, env={"SLURM_JOB_ID": "5", "PATH": f"{squeue.parent}:{lab.env['PATH']}"}
    )
    command.until(lambda: (lab.path / "worker").exists() and (lab.path / "worker").read_text())
    lab.raise_flag("preempted")
    os.kill(int((lab.path / "worker").read_text()), signal.SIGTERM)
    lab.drop_flag()
    assert command.ends(0).result == "[0, 1, 2]"


@pytest.mark.slow
def test_a_suspended_job_uses_none_of_its_timeout(lab):
    lab.script("print('RESULT', hpcrun.map(lambda _: hold(), [0]))")
    lab.raise_flag()
    command = lab.start("--timeout", "3s").until(lambda: lab.notes()["holding"])
    command.signal(signal.SIGSTOP, everyone=True)
    time.sleep(4)  # the suspension itself
    command.signal(signal.SIGCONT, everyone=True)
    lab.drop_flag()
    assert command.ends(0).result == "[None]"


FAULTS = """
import errno, io, os, pathlib
real_open = pathlib.Path.open
def stale_twice(path, mode="r", *args, **kwargs):
    counter = os.environ["LAB"] + "/stale"
    if "/values/" in str(path) and mode == "rb" and (not os.path.exists(counter) or os.path.getsize(counter) < 2):
        with open(counter, "a") as file:
            file.write(".")
        raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
    return real_open(path, mode, *args, **kwargs)
pathlib.Path.open = stale_twice
real_fsync = os.fsync
def not_for_directories(fd):
    if os.path.isdir(f"/proc/self/fd/{fd}"):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    real_fsync(fd)
os.fsync = not_for_directories
"""


def test_a_stale_read_is_tried_again_and_a_directory_need_not_sync(lab):
    (lab.path / "faults").mkdir()
    (lab.path / "faults" / "sitecustomize.py").write_text(FAULTS)
    lab.script("print('RESULT', hpcrun.map(len, [bytes(100_000)], on_error=str))")
    assert lab.start(env={"PYTHONPATH": str(lab.path / "faults")}).ends(0).result == "[100000]"
    assert (lab.path / "stale").read_text() == ".."


@pytest.mark.parametrize("prints", ["print('output')", "hpcrun.Command(['echo', 'output'])({})"])
def test_a_log_that_cannot_be_written_fails_the_attempt_and_not_the_evaluation(lab, prints):
    lab.script(f"""
        def evaluate(x):
            if flag("full"):
                os.dup2(os.open("/dev/full", os.O_WRONLY), 1)
            try:
                {prints}
            except OSError:
                return -1
            return x
        print("RESULT", hpcrun.map(evaluate, [1]))
    """)
    lab.raise_flag("full")
    assert "No space left" in lab.start().ends(1).err
    lab.drop_flag("full")
    assert lab.resume().ends(0).result == "[1]"


@pytest.mark.parametrize("replaced", [False, True])
def test_an_attempt_whose_directory_is_gone_stops_and_leaves_a_new_run_alone(lab, replaced):
    lab.script("hpcrun.map(lambda _: hold(), [0])")
    lab.raise_flag()
    old = lab.start().until(lambda: lab.notes()["holding"]).signal(signal.SIGSTOP)
    shutil.rmtree(lab.path / "run")
    new = replaced and lab.start().until(lambda: lab.notes()["holding"] == 2)
    assert "has been deleted, moved or replaced" in old.signal(signal.SIGCONT).ends(1).err
    assert lab.status()["state"] == "running" if replaced else not (lab.path / "run").exists()
    lab.drop_flag()
    assert not new or new.ends(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "code", "saying"),
    [
        ("hpcrun start script.py --dir '~nosuch/x'", 2, "leads nowhere"),
        ("ln -s loop loop; hpcrun start script.py --dir loop", 2, "loop"),
        ("ulimit -n 100; hpcrun start script.py --dir run --workers 100000000", 2, "ulimit -Hn"),
        ("prlimit --nproc=200 hpcrun start script.py --dir run --workers 300", 2, "ulimit -u"),
        ("hpcrun start script.py --dir run --timeout 99999999999999d", 2, "250 years"),
        ("hpcrun start script.py --dir run --timeout 0s", 0, "no limit"),
        (f"hpcrun start script.py --dir run --walltime {'9' * 400}", 0, "complete"),
        ("hpcrun sweep --dir run --params deep.jsonl -- echo {a}", 2, "nested too deeply"),
        (
            "hpcrun start script.py --dir run <&- >&- 2>&- && hpcrun results run > /dev/full",
            1,
            "No space left",
        ),
        ("hpcrun start script.py --dir run -- 1", 1, "on_error= takes a function"),
        (
            "hpcrun start script.py --dir r; touch r/attempts/000002; HPCRUN_TAKEOVER_SECONDS=60s hpcrun resume r",
            2,
            "plain number",
        ),
    ],
    ids=lambda value: str(value)[:60],
)
def test_bad_input_gets_no_traceback(lab, line, code, saying):
    (lab.path / "deep.jsonl").write_text('{"a":' + "[" * 100_000 + "]" * 100_000 + "}")
    lab.script("""
        hpcrun.Executor().submit(time.sleep, 0.05).result(timeout=9999999)
        hpcrun.map(abs, [1], on_error=0 if sys.argv[1:] else None)
    """)
    assert (
        saying
        in lab.shell("bash", "-c", edited(line, "hpcrun ", "python -m hpcrun ")).ends(code).err
    )


def test_a_run_from_a_newer_release_is_refused_and_does_not_hide_its_neighbours(lab):
    lab.script("")
    for run in ("runs/a", "runs/b"):
        lab.start(run=run).ends(0)
    with (lab.path / "runs/a/journal/000001.log").open("ab") as journal:
        journal.write(frame(Began(2, 0.0, "", 1, None, {"novelty": 1})))
    assert "'novelty', from a newer hpcrun" in lab.resume(run="runs/a").ends(2).err
    status = lab.hpcrun("status", "runs").ends(0)
    assert ("runs/b is complete" in status.out, "Upgrade hpcrun" in status.err) == (True, True)


COUNTING = """
    def evaluate(_):
        (steps := hpcrun.current().directory / "steps").touch()
        for step in range(len(steps.read_text().split()), 400):
            note(os.environ["WHO"])
            time.sleep(0.05 * flag("slowly"))
            with steps.open("a") as file:
                file.write(f"{step}\\n")
        return sum(map(int, steps.read_text().split()))
    print("RESULT", hpcrun.map(evaluate, [0]))
"""
HANGS = """
import os, signal, time
def hanging(name):
    real = getattr(os, name)
    def call(target, *args, **kwargs):
        path = os.readlink(f"/proc/self/fd/{target}") if isinstance(target, int) else str(target)
        while os.environ["HANGS_ON"] in path and os.path.exists(os.environ["LAB"] + "/hang"):
            with open(os.environ["WITNESS"], "a") as file:
                file.write("hanging\\n" * ("WHO" not in os.environ))
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # as in a dead file system
            time.sleep(5)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return real(target, *args, **kwargs)
    setattr(os, name, call)
for name in ("open", "fsync", "write"):
    hanging(name)
"""


def hanging_on(lab, part_of_path):
    """Variables under which such files do not answer while the flag `hang` is up."""
    (lab.path / "faults").mkdir(exist_ok=True)
    (lab.path / "faults" / "sitecustomize.py").write_text(HANGS)
    return {"PYTHONPATH": str(lab.path / "faults"), "HANGS_ON": part_of_path}


def disown(lab):
    """From here on the claim looks as if it were from another node."""
    (lab.path / "run/attempts/000001").write_text(
        json.dumps([1, "node7", "another machine", 1, 0.0])
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault", ["suspended", "suspended with its workers", "suspended elsewhere", "cut off"]
)
def test_an_attempt_that_is_replaced_has_stopped_its_workers_by_then(lab, fault):
    lab.script(COUNTING)
    lab.raise_flag("slowly")
    lab.env["HPCRUN_TAKEOVER_SECONDS"] = "4"
    old = lab.start(env={"WHO": "old"} | hanging_on(lab, ".beat")).until(lambda: lab.notes()["old"])
    if fault in ("suspended elsewhere", "cut off"):
        disown(lab)
    if fault == "cut off":
        lab.raise_flag("hang")
    else:
        old.signal(signal.SIGSTOP, everyone="workers" in fault)
    new = lab.resume(env={"WHO": "new"}).until(lambda: lab.notes()["new"])
    (lab.path / "hang").unlink(missing_ok=True)
    assert "taken over" in old.signal(signal.SIGCONT, everyone="workers" in fault).ends(5).err
    lab.drop_flag("slowly")
    assert new.ends(0).result == str([sum(range(400))])
    assert lab.lines() == sorted(lab.lines(), reverse=True)


@pytest.mark.slow
def test_workers_that_were_frozen_go_on_if_nobody_has_taken_over(lab):
    lab.script("print('RESULT', hpcrun.map(lambda _: (note(os.getpid()), hold())[1], [0]))")
    lab.raise_flag()
    command = lab.start(env={"HPCRUN_TAKEOVER_SECONDS": "2"}).until(lambda: lab.notes()["holding"])
    command.signal(signal.SIGSTOP)
    until(
        lambda: psutil.Process(int(lab.lines()[0])).status() == psutil.STATUS_STOPPED,
        "the worker to be frozen",
    )
    lab.drop_flag()
    assert (command.signal(signal.SIGCONT).ends(0).result, lab.notes()["holding"]) == ("[None]", 1)


@pytest.mark.slow
def test_the_heartbeat_goes_on_while_the_journal_hangs(lab):
    lab.script("hpcrun.map(lambda _: (hold(), hpcrun.report(step=1), hold('end')), [0])")
    lab.raise_flag()
    lab.raise_flag("end")
    old = lab.start(env=hanging_on(lab, "journal/")).until(lambda: lab.notes()["holding"])
    disown(lab)
    lab.raise_flag("hang")
    lab.drop_flag()
    old.until(lambda: lab.notes()["holding"] == 2)
    for _ in range(2):
        assert "in use by" in lab.resume(env={"HPCRUN_TAKEOVER_SECONDS": "4"}).ends(5).err
    lab.drop_flag("hang")
    lab.drop_flag("end")
    old.ends(0)


def test_no_program_outlives_the_keeper_and_the_nursery(lab):
    command = lab.hpcrun(
        "sweep",
        "--dir",
        "run",
        "--grid",
        "x=1",
        "--",
        "sh",
        "-c",
        "echo $PPID >> witness; sleep 600",
    )
    nursery, _, keeper, *_ = psutil.Process(int(until(lab.lines)[0])).parents()
    for process in (keeper, nursery):
        process.suspend()
    for process in (nursery, keeper):
        process.kill()
    command.ends(1)
    lab.assert_no_process()


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["signal", "time limit"])
def test_while_the_journal_hangs_a_program_is_told_to_stop_and_the_attempt_ends_in_time(
    lab, ending
):
    saves = "trap 'echo saved >> witness; exit' TERM; echo holding >> witness; while :; do echo y=1; sleep 0.1; done"
    flags = ["--grace", "4s"] if ending == "signal" else ["--walltime", "9s"]
    command = lab.hpcrun(
        "sweep",
        "--dir",
        "run",
        "--grid",
        "x=1",
        *flags,
        "--",
        "sh",
        "-c",
        saves,
        env=hanging_on(lab, "journal/"),
    )
    command.until(lambda: lab.notes()["holding"])
    lab.raise_flag("hang")
    if ending == "signal":
        command.until(lambda: lab.notes()["hanging"]).signal(signal.SIGTERM)
    assert "does not answer" in command.ends(75, timeout_s=10).err
    assert lab.notes()["saved"] == 1


@pytest.mark.parametrize("starter", ["os.fork", "subprocess.Popen"])
def test_no_room_for_a_process_ends_the_attempt_and_is_no_error(lab, starter):
    lab.script(f"""
        script, real = os.getpid(), {starter}
        def refuse(*args, **kwargs):
            if flag("full") and os.getpid() != script:
                raise BlockingIOError(11, "Resource temporarily unavailable")
            return real(*args, **kwargs)
        {starter} = refuse
        print("RESULT", hpcrun.map(hpcrun.Command(["echo", "y=1"]), [{{}}], on_error=str))
    """)
    lab.raise_flag("full")
    assert "ulimit -u" in lab.start().ends(1).err
    lab.drop_flag("full")
    assert lab.resume().ends(0).result == "[{'y': 1}]"


@pytest.mark.slow
def test_a_mirror_that_hangs_holds_up_neither_the_start_nor_the_end(lab):
    lab.script("print('RESULT', hpcrun.map(abs, range(int(sys.argv[1]))))")
    lab.start("--remote", "mirror", "--", 1).ends(0)
    next((lab.path / "mirror/manifests").iterdir()).with_name("000000009-a").symlink_to(
        lab.path / "pipe"
    )
    os.mkfifo(lab.path / "pipe")  # opening it waits for a writer
    resumed = lab.resume("--", 2).ends(0, timeout_s=40)
    assert (resumed.result, "gave no answer" in resumed.err, "is behind" in resumed.err) == (
        "[0, 1]",
        True,
        True,
    )


def test_without_hard_links_nothing_is_written(lab):
    (lab.path / "sitecustomize.py").write_text(
        "import os\ndef link(*_): raise OSError(1, 'No')\nos.link = link"
    )
    lab.script("")
    assert "has no hard links" in lab.start(env={"PYTHONPATH": str(lab.path)}).ends(2).err
    assert not (lab.path / "run").exists()


@pytest.mark.slow
def test_a_penalty_for_a_solver_that_met_a_full_disk_is_not_recorded(lab, small_disk):
    lab.script(
        "print('RESULT', hpcrun.map(lambda _: subprocess.call(['head', '-c2M', '/dev/zero']), [0]))"
    )
    assert "Free some space" in lab.start(run="disk/run").ends(1).err
    subprocess.run(["mount", "-o", "remount,size=9m", small_disk], check=True)
    assert lab.resume(run="disk/run").ends(0).result == "[0]"


def test_a_resume_says_that_it_passes_over_an_evaluations_damaged_checkpoint(lab):
    lab.script("""
        def evaluate(_):
            for step in range(first := hpcrun.restore(0), 2):
                hpcrun.checkpoint(step + 1)
            hold()
            return first
        print("RESULT", hpcrun.map(evaluate, [0]))
    """)
    lab.raise_flag()
    lab.interrupt(lab.start("--grace", "1s"))
    lab.drop_flag()
    max((lab.path / "run/checkpoints").iterdir()).write_bytes(b"")
    resumed = lab.resume().ends(0)
    assert (resumed.result, "goes on from an earlier point" in resumed.err) == ("[1]", True)


@pytest.mark.parametrize(
    "call", ["hpcrun.map(len, [bytes(70_000)])", "hpcrun.checkpoint(hpcrun.restore(0))"]
)
def test_a_script_that_catches_everything_never_gets_our_storage_error(lab, call):
    lab.script(f"""
        os.rename("run/values", "values"), os.rename("run/checkpoints", "checkpoints")
        try:
            {call}
        except Exception:
            note("caught")
    """)
    assert "Cannot write" in lab.start().ends(1).err
    assert not lab.lines()


def test_an_evaluation_is_not_given_a_folder_in_another_run(lab):
    lab.script("""
        def evaluate(_):
            identity = open("run/run.json").read()
            open("run/run.json", "w").write(identity.replace('"id": "', '"id": "another'))
            note(hpcrun.current().directory)
        hpcrun.map(evaluate, [0])
    """)
    assert "replaced while running" in lab.start().ends(1).err
    assert not lab.lines()
