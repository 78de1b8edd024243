"""What differs between sites: recorded outputs of real Slurms, stand-ins, other schedulers, devices and libraries."""

import contextlib
import signal
from pathlib import Path

import pytest
from hpcrun.backends import nodes
from hpcrun.backends.base import EngineRequest
from hpcrun.schedulers import gpus

from support.lab import ROOT, until
from support.scripts import HELD, edited
from support.slurm_requests import recorded
from support.stand_ins import stand_ins

JOB_SCRIPT = ROOT / "slurm" / "job.sbatch"


def test_lost_arguments_are_said_at_the_first_attempt_and_never_guessed(lab):
    (lab.path / "shown").write_text(recorded("23.11", "nothing")["shown"])
    scontrol = (
        """case $1 in show) cat shown;; write) printf '#!/bin/sh\\nexport RATE=$1\\n';; esac"""
    )
    stand_ins(lab, scontrol=scontrol, squeue="true", sacct="exit 1", sbatch="echo 6")
    lab.script("os.kill(os.getpid(), signal.SIGKILL)")
    assert "hpcrun submit run --" in lab.start(env={"SLURM_JOB_ID": "5"}).ends(1).err
    assert "which arguments" in lab.hpcrun("requeue", ".").ends(1).err
    assert (lab.hpcrun("requeue", ".").ends(0).err, lab.notes()["sbatch"]) == ("", 0)


@pytest.mark.slow
def test_a_container_without_slurms_commands_is_said_inside_and_outside(lab):
    lab.script("os.kill(os.getpid(), signal.SIGKILL)")
    assert (
        "hpcrun submit run --" in lab.start(env={"SLURM_JOB_ID": "5", "PATH": "/none"}).ends(1).err
    )
    stand_ins(lab, squeue="true", sacct="exit 1")
    for _ in range(2):
        assert "no job script is recorded" in lab.hpcrun("requeue", "run").ends(1).err


@pytest.mark.slow
def test_a_refusal_is_shown_as_one(lab):
    stand_ins(
        lab,
        sbatch='[ -e "$LAB/refuse" ] && { echo Invalid qos >&2; exit 1; }; echo 4',
        squeue="true",
        sacct="echo '4|FAILED'",
    )
    lab.hpcrun("submit", "run", "--", JOB_SCRIPT).ends(0)
    lab.raise_flag("refuse")
    for code in (1, 1, 0):
        lab.hpcrun("requeue", "run").ends(code)
        status = lab.status()
        assert (status["reason"], "Invalid qos" in status["detail"]) == ("not_submitted", True)
    assert (lab.hpcrun("requeue", "run").ends(0).out, lab.notes()["sbatch"]) == ("", 3)


def test_the_wait_after_a_timed_out_sbatch_is_called_that(lab):
    stand_ins(lab, sbatch="echo Socket timed out >&2; exit 1", squeue="true")
    lab.hpcrun("submit", "run", "--", JOB_SCRIPT).ends(2)
    assert "has not confirmed" in lab.hpcrun("submit", "run", "--", JOB_SCRIPT).ends(5).err
    assert "has not confirmed" in lab.status()["detail"]


def test_accounting_that_fails_revives_nothing(lab):
    stand_ins(lab, sbatch="echo 4", squeue="true", sacct="echo 'Connection refused' >&2; exit 1")
    lab.hpcrun("submit", "run", "--", JOB_SCRIPT).ends(0)
    assert "Connection refused" in lab.hpcrun("requeue", "run").ends(1).err
    assert (
        lab.notes()["sbatch"],
        "Submitted" in lab.hpcrun("requeue", "run", "--force").ends(0).out,
    ) == (1, True)


def test_a_job_on_another_cluster_is_looked_for_there(lab):
    squeue = '[ "$SLURM_CLUSTERS" != far ] || printf "CLUSTER: far\\n4|PENDING|None|N/A|0|N/A|1|/|job.sh|(null)|\\n"'
    stand_ins(lab, sbatch="echo '4;far'", squeue=squeue, sacct="echo '4|FAILED'")
    lab.hpcrun("submit", "run", "--", "-M", "near,far", JOB_SCRIPT).ends(0)
    assert (lab.hpcrun("requeue", "run").ends(0).out, lab.status()["state"]) == ("", "queued")


def test_the_users_variables_are_kept_and_a_nodes_configuration_is_not(lab):
    stand_ins(
        lab,
        sbatch='env > "$LAB/seen"; echo "$@" > "$LAB/words"; echo 4',
        squeue="true",
        sacct="echo '4|FAILED'",
    )
    users = {
        "SLURM_CONF_SERVER": "a",
        "SLURM_JWT": "hunter2",
        "SLURM_MPI_TYPE": "pmix",
        "PMIX_DEBUG": "1",
    }
    (cache := lab.path / "conf-cache").touch()
    lab.hpcrun(
        "submit",
        "run",
        "--",
        "--hold",
        "--mem=62.50G",
        JOB_SCRIPT,
        env=users | {"SLURM_CONF": str(cache)},
    ).ends(0)
    cache.unlink()
    lab.hpcrun("requeue", "run").ends(0)
    seen = dict(line.partition("=")[::2] for line in (lab.path / "seen").read_text().splitlines())
    assert (users.items() <= seen.items(), seen.get("SLURM_CONF") == str(cache)) == (True, False)
    assert (lab.path / "words").read_text().startswith("--mem=64000 --parsable")
    assert "hunter2" not in (lab.path / "run/slurm/environment.json").read_text()


class Pbs:
    """Its `qsub` only notes the job, and the test starts it, with none of the submitter's variables."""

    def __init__(self, lab, directory="run"):
        self.lab = lab
        stand_ins(lab, qsub='echo $(grep -c qsub "$WITNESS").server')
        line = f"hpcrun start script.py --dir {directory} --resume AUTO --walltime 1h --requeue-with 'qsub job.pbs'"
        (lab.path / "job.pbs").write_text(f"exec {line}\n")

    def start(self, number):
        return self.lab.shell("sh", "job.pbs", env={"PBS_JOBID": f"{number}.server.site"})

    def warn(self, number):
        held = self.lab.notes()["holding"]
        return (
            self.start(number)
            .until(lambda: self.lab.notes()["holding"] > held)
            .signal(signal.SIGUSR2)
            .ends(75)
        )


@pytest.mark.slow
def test_requeue_with_gives_up_by_the_same_rules(lab):
    pbs = Pbs(lab)
    lab.script(HELD)
    lab.raise_flag()
    for number in (100, 1):
        pbs.warn(number)
        assert lab.status()["state"] == "queued"
    assert "Giving up" in pbs.warn(2).err
    assert (lab.notes()["qsub"], lab.status()["reason"]) == (2, "no_progress")
    pbs.warn(101)
    lab.drop_flag()
    pbs.start(3).ends(0)
    assert lab.notes()["qsub"] == 3


@pytest.mark.slow
def test_requeue_with_never_leaves_two_jobs_and_obeys_a_stop(lab):
    pbs = Pbs(lab)
    lab.script(HELD)
    lab.raise_flag()
    pbs.warn(100)
    lab.resume().until(lambda: lab.notes()["holding"] == 2).signal(signal.SIGUSR2).ends(75)
    assert lab.notes()["qsub"] == 1
    pbs.warn(101)  # by hand, while job 1 still waits
    pbs.start(1).ends(5)
    lab.hpcrun("stop", "run").ends(0)
    assert "only a person" in pbs.start(2).ends(75).err
    assert (lab.notes()["qsub"], len(lab.status()["attempts"])) == (2, 3)


def test_requeue_with_stops_at_a_directory_that_differs(lab):
    pbs = Pbs(lab, "runs/$(date +%s%N)")
    lab.script("os.kill(os.getpid(), signal.SIGKILL)")
    pbs.start(100).ends(1)
    assert "stays the same" in pbs.start(1).ends(2).err


@pytest.mark.parametrize(("threads", "expected"), [("2", "1"), ("3", "3")])
def test_pbs_own_thread_count_is_not_the_users(lab, threads, expected):
    lab.script("print('RESULT', os.environ['OMP_NUM_THREADS'])")
    assert (
        lab.start(env={"PBS_JOBID": "1.a", "NCPUS": "2", "OMP_NUM_THREADS": threads}).ends(0).result
        == expected
    )


CUDA, HIP, ROCR, INTEL = gpus.VARIABLES


@pytest.mark.slow
def test_ray_starts_with_only_rocms_variable(lab):
    lab.script("print('RESULT', hpcrun.map(abs, [-1]))")
    assert lab.start("--backend", "ray", env={ROCR: "0,1"}).ends(0).result == "[1]"


@pytest.mark.parametrize("folder", ["target", "prefix/lib/python3.11"])
def test_a_library_on_pythonpath_is_not_the_users_code_and_their_own_still_is(lab, folder):
    import numpy

    (library := lab.path / "modules" / folder).mkdir(parents=True)
    for path in Path(numpy.__file__).parents[1].glob("numpy*"):
        if folder == "target" or "dist-info" not in path.name:
            (library / path.name).symlink_to(path)
    (lab.path / "src").mkdir()
    (lab.path / "src" / "settings.py").write_text("RATE = 1")
    lab.script("""
        import numpy, settings
        settings.RATE = 3
        print("RESULT", "modules" in numpy.__file__, hpcrun.map(lambda x: int(numpy.sum(x) * settings.RATE), [[1, 2]]))
    """)
    command = lab.start("--backend", "spawn", env={"PYTHONPATH": f"{library}:{lab.path}/src"})
    assert command.ends(0).result == "True [9]"


@pytest.mark.slow
def test_two_runs_in_one_job_script_share_a_successor(lab):
    pbs = Pbs(lab, "runs/a")
    line = (lab.path / "job.pbs").read_text().removeprefix("exec ")
    (lab.path / "job.pbs").write_text(line + edited(line, "runs/a", "runs/b"))
    lab.script("os.kill(os.getpid(), signal.SIGKILL)")
    for number in (100, 1):
        pbs.start(number).ends(1)
    assert (lab.notes()["qsub"], len(lab.status("runs/b")["attempts"])) == (2, 2)


@pytest.mark.parametrize(("only_here", "seen"), [((), "3"), ((HIP,), "0,1")])
def test_a_ray_node_keeps_the_users_choice_of_amd_cards_but_not_the_first_nodes(
    tmp_path, monkeypatch, only_here, seen
):
    monkeypatch.delenv(CUDA, raising=False)
    monkeypatch.setenv(ROCR, "4,5")
    monkeypatch.setenv(HIP, "3")
    request, report = EngineRequest("ray", None, 1, 1, 0, None, {}, "", 1, 30), tmp_path / "seen"
    with contextlib.ExitStack() as cleanup:
        nodes.start(
            request,
            ["sh", "-c", f"echo ${HIP} > {report}.new; mv {report}.new {report}; sleep 600"],
            cleanup,
            only_here,
        )
        assert until(report.exists) and report.read_text().strip() == seen
