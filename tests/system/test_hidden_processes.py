"""Sites that mount /proc with `hidepid`, as seen by a user other than root. Each test has a /proc of its own."""

import shlex
import sys

import pytest

from support.lab import HPCRUN, until

pytestmark = pytest.mark.slow

# The capability lets that user reach a Python and a scratch folder below root's home. It shows no processes.
AS_NOBODY = (
    "setpriv --reuid=65534 --regid=65534 --clear-groups --securebits=+no_setuid_fixup "
    "--inh-caps=+dac_override --ambient-caps=+dac_override"
)
# As `ssh-agent` does, which hides it from its own user too.
GUARDED = "import ctypes, time; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); print(flush=True); time.sleep(600)"


@pytest.fixture(params=[1, 2])
def hidden(request, lab):
    site = f'mount -t proc -o hidepid={request.param} proc /proc && exec {AS_NOBODY} "$@"'
    lab.env["PYTHONDONTWRITEBYTECODE"] = "1"
    return lambda *argv: lab.shell("unshare", "--mount", "sh", "-c", site, "sh", *argv)


def test_evaluations_end_and_leave_nothing_behind(lab, hidden):
    lab.script(f"""
        def evaluate(x):
            daemon = subprocess.Popen([sys.executable, "-c", {GUARDED!r}], stdout=-1, start_new_session=True)
            daemon.stdout.readline()
            time.sleep(1)  # for a sample of its memory
            return [os.access(f"/proc/{{pid}}/stat", os.R_OK) for pid in (1, daemon.pid, os.getpid())]
        print("RESULT", hpcrun.map(evaluate, [1]))
    """)
    command = hidden(*HPCRUN, "start", "script.py", "--dir", "run").ends(0, timeout_s=60)
    assert command.result == "[[False, False, True]]"
    lab.assert_no_process()


def test_a_program_gets_its_stop_signal(lab, hidden):
    program = 'trap "echo saved >> $WITNESS; exit" TERM; echo holding >> $WITNESS; while :; do sleep 0.1; done'
    lab.interrupt(hidden(*HPCRUN, "run", "--dir", "run", "--", "sh", "-c", program))
    assert lab.lines() == ["holding", "saved"]


def test_another_users_live_run_is_not_taken_for_crashed(lab, hidden):
    lab.script("hpcrun.map(lambda _: hold(), [1])")
    lab.raise_flag()
    roots = lab.start()
    until(lab.lines, "the evaluation")
    assert (
        '"state": "running"'
        in hidden(*HPCRUN, "status", "run", "--json").ends(0).out.partition("attempts")[0]
    )
    lab.drop_flag()
    roots.ends(0)


def test_a_job_scripts_arguments_are_found_below_roots_processes(lab, hidden):
    code = "from hpcrun.schedulers.slurm.arguments import of_batch_shell; print('RESULT', of_batch_shell())"
    (lab.path / "slurm_script").write_text(shlex.join([sys.executable, "-c", code]) + "; true")
    assert hidden("sh", "./slurm_script", "a b").ends(0).result == "['./slurm_script', 'a b']"
