"""A requeued job whose run is no longer where it was left, as on a node's own disk."""

import shutil
import zlib

import pytest

from support.stand_ins import stand_ins

KILLED = "note(hpcrun.map(abs, [-1])); flag('finish') or os.kill(os.getpid(), signal.SIGKILL)"
GONE = "was to go on with the run that was left in node/run"
DOUBT = "this job has been requeued"


@pytest.fixture
def job(lab):
    """Starts hpcrun in a Slurm job whose controller answers nothing."""
    stand_ins(lab, witness="/dev/null", squeue="true", scontrol="exit 1", sacct="exit 1")
    lab.script(KILLED)

    # Each test has its own ids, since a restarted job also looks for its run in other tests' labs.
    first_id = zlib.crc32(bytes(lab.path))

    def start(restarts, *flags, is_new_job=False, run="node/run"):
        id = first_id + 1 if is_new_job else first_id
        variables = {"SLURM_JOB_ID": str(id), "SLURM_RESTART_COUNT": str(restarts)}
        return lab.start("--resume", "AUTO", *flags, run=run, env=variables)

    return start


def notes_left(lab):
    return list(lab.path.glob("output/.local/state/hpcrun/left-runs/*"))


@pytest.mark.slow
@pytest.mark.parametrize("run", ["node/run", "another-node/run"])
def test_a_restarted_job_ends_and_a_new_job_begins_anew(lab, job, run):
    job(0).ends(1)
    shutil.rmtree(lab.path / "node")
    assert GONE in job(1, run=run).ends(2).err
    assert not (lab.path / run).exists()
    assert DOUBT not in job(0, is_new_job=True).ends(1).err
    assert len(lab.lines()) == 2


def test_a_job_that_was_requeued_before_hpcrun_started_only_gets_a_warning(lab, job):
    lab.raise_flag("finish")
    assert DOUBT in job(1).ends(0).err
    assert notes_left(lab) == []


@pytest.mark.slow
def test_a_mirror_makes_up_for_the_directory(lab, job):
    job(0, "--remote", "mirror").ends(1)
    shutil.rmtree(lab.path / "node")
    lab.raise_flag("finish")
    assert "(attempt 2)" in job(1, "--remote", "mirror").ends(0).err


@pytest.mark.slow
def test_a_second_run_of_the_same_job_script_may_begin(lab, job):
    job(0).ends(1)
    assert DOUBT not in job(1, run="second/of/two/runs").ends(1).err


def test_a_home_that_cannot_be_written_fails_nothing(lab, job):
    (lab.path / "output" / ".local").touch()
    lab.raise_flag("finish")
    job(0).ends(0)


@pytest.mark.slow
@pytest.mark.parametrize("knows", ["its number", "our variables"])
def test_the_job_of_requeue_with_ends_and_one_from_a_person_does_not(lab, knows):
    lab.script(KILLED)
    flags = (
        "--resume",
        "AUTO",
        "--requeue-with",
        "env | grep ^HPCRUN_JOB > variables; echo 12.server",
    )
    lab.start(*flags, run="node/run").ends(1)
    passed_on = dict(
        line.split("=", 1) for line in (lab.path / "variables").read_text().splitlines()
    )
    successor = {"PBS_JOBID": "12.server"} if knows == "its number" else passed_on
    shutil.rmtree(lab.path / "node")
    assert GONE in lab.start(*flags, run="node/run", env=successor).ends(2).err
    lab.raise_flag("finish")
    lab.start(*flags, run="node/run", env={"PBS_JOBID": "13.server"}).ends(0)


@pytest.mark.slow
def test_a_successor_that_finds_its_run_leaves_no_note_behind(lab):
    lab.script(KILLED)
    flags = ("--resume", "AUTO", "--requeue-with", "echo 12.server")
    lab.start(*flags).ends(1)
    assert notes_left(lab)
    lab.raise_flag("finish")
    lab.start(*flags, env={"PBS_JOBID": "12.server"}).ends(0)
    assert notes_left(lab) == []
