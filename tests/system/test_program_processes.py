"""The processes of a program: which of them a stop reaches, how long they get, and what is left at its end."""

import signal
import sys
import time

import pytest

from support.mpi import ON_LOOPBACK, needs_mpi

# Saves when it is told to stop, and goes on saving for as long as the test keeps the flag `saving` up.
SOLVER = """
    stops = []
    signal.signal(signal.SIGTERM, lambda *_: stops.append(1))
    note("holding")
    while not stops:
        time.sleep(0.01)
    note("told")
    hold("saving")
    open(os.path.join(os.environ["HPCRUN_EVAL_DIR"], "state"), "w").write("saved")
    print("the checkpoint is written", flush=True)
    note("saved")
"""


def write_program(lab, name, text):
    (lab.path / name).write_text(text)
    (lab.path / name).chmod(0o755)


def write_solver(lab):
    lab.script(SOLVER, "solver")
    write_program(lab, "solver", f"#!{sys.executable}\n" + (lab.path / "solver").read_text())


def run(lab, *words):
    return lab.hpcrun("run", "--dir", "run", *words)


def test_a_program_whose_name_begins_as_a_launchers_does_gets_the_stop_signal(lab):
    saves = "trap 'echo saved >> witness; exit' TERM; echo holding >> witness; while :; do sleep 0.05; done"
    write_program(lab, "hydra_train.sh", f"#!/bin/sh\n{saves}\n")
    lab.interrupt(run(lab, "--grace", "5s", "--", "./hydra_train.sh"))
    assert lab.notes()["saved"] == 1


def stop_while_it_saves(lab, line, saving_s=0.0, everyone=False):
    """The solver's save lasts until the shell above it has died, and then `saving_s` more."""
    write_solver(lab)
    write_program(lab, "job.sh", f"#!/bin/bash\n{line}\necho analysis >> witness\n")
    lab.raise_flag("saving")
    command = run(lab, "--", "./job.sh").until(lambda: lab.notes()["holding"])
    (shell, *_) = [process for process in lab.processes() if process.name() == "job.sh"]
    command.signal(signal.SIGTERM, everyone)
    command.until(lambda: lab.notes()["told"] and not shell.is_running(), "the shell to die")
    time.sleep(saving_s)
    lab.drop_flag("saving")
    command.ends(75)
    assert (lab.notes()["saved"], lab.notes()["analysis"], lab.counts()) == (1, 0, {"paused": 1})
    assert "Warning" not in command.err
    return command


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "./solver > log 2>&1",
        "setsid -f ./solver > log 2>&1; sleep 600",
        pytest.param("mpirun -np 1 ./solver > log 2>&1", marks=needs_mpi),
    ],
)
def test_a_solver_has_time_to_save_after_the_shell_above_it_has_died(lab, line):
    lab.env |= ON_LOOPBACK
    stop_while_it_saves(lab, line, saving_s=2.5)  # longer than children get after an ordinary end


@pytest.mark.slow
def test_it_has_that_time_too_if_the_scheduler_signals_every_process(lab):
    stop_while_it_saves(lab, "./solver > log 2>&1", saving_s=2.5, everyone=True)


def test_tee_keeps_what_a_solver_prints_while_it_saves(lab):
    stop_while_it_saves(lab, "./solver 2>&1 | tee log > /dev/null")
    assert (lab.path / "log").read_text() == "the checkpoint is written\n"


def test_a_solver_outlives_the_filter_that_reads_its_output(lab):
    command = stop_while_it_saves(lab, "./solver 2>&1 | grep -v debug > log")
    assert command.out == "the checkpoint is written\n"


@pytest.mark.slow
def test_a_child_that_ignores_the_stop_is_named_and_the_save_still_counts(lab):
    write_solver(lab)
    line = "(trap '' TERM; exec sleep 600) > /dev/null 2>&1 & ./solver > log 2>&1; true"
    command = run(lab, "--grace", "12s", "--", "sh", "-c", line)
    lab.interrupt(command)
    assert "were killed: sleep." in command.err
    assert lab.counts() == {"paused": 1}


@pytest.mark.slow
def test_a_program_that_ends_before_its_children_gets_one_warning_that_names_them(lab):
    (lab.path / "monitor.py").write_text("import time\ntime.sleep(600)\n")
    line = "timeout 600 sleep 60$0 > /dev/null 2>&1 & python monitor.py $0 &"
    command = lab.hpcrun(
        "sweep", "--dir", "run", "--grid", "x=1,2", "--workers", 2, "--", "sh", "-c", line, "{x}"
    )
    (warning,) = [line for line in command.ends(0).err.splitlines() if "Warning" in line]
    assert "still running: python monitor.py, sleep, timeout." in warning
    assert len(lab.status()["warnings"]) == 1


def test_the_evaluations_other_processes_are_not_taken_for_the_programs(lab):
    lab.script("""
        from concurrent.futures import ThreadPoolExecutor

        def evaluate(_):
            server = subprocess.Popen(["sleep", "600"], start_new_session=True)
            first = hpcrun.Command(["sh", "-c", "touch first; until [ -e second ]; do sleep 0.01; done"])
            # Its second line can be written only once hpcrun follows it.
            line = "echo x=0; echo x=1; touch second; until [ -e over ]; do sleep 0.01; done; echo x=2"
            second = hpcrun.Command(["sh", "-c", line])
            with ThreadPoolExecutor() as threads:
                one = threads.submit(first, {})
                while not flag("first"):
                    time.sleep(0.01)
                other = threads.submit(second, {})
                one.result()
                open("over", "w").close()
                return other.result(), server.poll()

        print("RESULT", hpcrun.map(evaluate, [0]))
    """)
    command = lab.start().ends(0)
    assert command.result == "[({'x': 2}, None)]"
    assert "still running" not in command.err
