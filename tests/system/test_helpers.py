"""No process that hpcrun starts outlives it."""

import os
import signal
import subprocess
import sys
import threading

import pytest
from hpcrun.system import helpers

from support.lab import until

# It blocks in a child of the shell, which ignores what signals it can.
BLOCKING = 'trap "" TERM HUP IO; sh -c \'echo blocked >> "$WITNESS"; exec sleep 600\'; true'


@pytest.mark.parametrize(
    "flags", [["--on-end"], ["--walltime", "1s", "--requeue-with"]], ids=lambda flags: flags[-1]
)
def test_a_command_of_the_users_ends_with_a_killed_hpcrun(lab, flags):
    lab.script("hpcrun.map(time.sleep, [0.1] * int(sys.argv[1]))")
    evaluations = 1000 if "--walltime" in flags else 1
    command = lab.start(*flags, BLOCKING, "--", evaluations).until(lab.lines, "the command blocked")
    command.signal(signal.SIGKILL).ends(-signal.SIGKILL)
    lab.assert_no_process()


def test_an_attempt_of_check_ends_with_a_killed_hpcrun(lab):
    lab.script("hpcrun.map(lambda _: hold(), [1])")
    lab.raise_flag()
    command = lab.hpcrun("check", "script.py", env={"TMPDIR": str(lab.path)}).until(
        lab.lines, "an evaluation held"
    )
    command.signal(signal.SIGKILL).ends(-signal.SIGKILL)
    lab.assert_no_process()


def test_a_mirrors_helper_that_is_blocked_in_a_read_ends_with_a_killed_hpcrun(lab):
    os.mkfifo(lab.path / "stuck")
    command = lab.shell(
        sys.executable,
        "-c",
        "from hpcrun.mirror.folder_filesystem import FolderFileSystem; FolderFileSystem().cat_file('stuck')",
    )
    with (lab.path / "stuck").open("w"):  # which returns once the helper has opened it too
        command.signal(signal.SIGKILL).ends(-signal.SIGKILL)
        lab.assert_no_process()


def test_a_helper_outlives_the_thread_that_started_it():
    started = []
    thread = threading.Thread(
        target=lambda: started.append(
            helpers.Helper(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
    )
    thread.start()
    thread.join()
    (helper,) = started
    assert helper.process.communicate(b"alive")[0] == b"alive"
    helper.release()


def test_a_command_that_takes_too_long_is_killed_with_its_children(lab):
    with pytest.raises(subprocess.TimeoutExpired):
        helpers.run(BLOCKING, 0.3, shell=True, env=lab.env)
    lab.assert_no_process()


def test_what_a_finished_command_has_put_in_the_background_runs_on(lab):
    lab.raise_flag()
    later = '(while [ -e hold ]; do sleep 0.01; done; echo ran >> "$WITNESS") &'
    helpers.run(later, 60, shell=True, cwd=lab.path, env=lab.env)
    lab.drop_flag()
    until(lab.lines, "the command in the background", timeout_s=20)
