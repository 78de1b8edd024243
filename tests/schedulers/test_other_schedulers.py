"""What hpcrun learns from Grid Engine, PBS, LSF, HTCondor and Flux, mostly by what real ones printed."""

import json
import math
import os
import random
import shlex
import signal
import time

import pytest
from hpcrun import schedulers
from hpcrun.schedulers import capacity, others
from hpcrun.schedulers.base import Job, SchedulerError
from hpcrun.schedulers.others.base import OtherAllocation

from support.cpu_limit import cpu_limit
from support.lab import ROOT
from support.scripts import HELD, KILLED
from support.stand_ins import REQUEUE, stand_ins

OUTPUTS = ROOT / "tests" / "schedulers" / "scheduler_outputs"
HOUR = 3600
SLURM_JOB = {"SLURM_JOB_ID": "77", "SLURM_CPUS_ON_NODE": "3", "SLURMD_NODENAME": "elsewhere"}


@pytest.fixture(autouse=True)
def on_node1(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "node1.example.org")


def recorded(name):
    scheduler, case = name.split("/")
    (path,) = OUTPUTS.glob(f"{scheduler}-[0-9]*/{case}.json")
    return json.loads(path.read_text())


def enter(lab, job):
    """The environment of a recorded job. Its files are laid out, and its commands answer only as they were asked."""
    environment = dict(job["variables"])
    for variable, lines in job["files"].items():
        path = lab.path / os.path.basename(environment[variable])
        path.write_text("\n".join(lines))
        environment[variable] = str(path)
    cases = ""
    for number, (command, lines) in enumerate(job["printed"].items()):
        (lab.path / f"answer{number}").write_text("\n".join(lines))
        program, _, arguments = command.partition(" ")
        cases += f"{shlex.quote(arguments)}) cat {lab.path}/answer{number};;\n"
        stand_ins(lab, lab.witness, **{program: f'case "$*" in\n{cases}*) exit 1;;\nesac'})
    return environment | {"PATH": lab.env["PATH"]}


def end_of(environment):
    ours = schedulers.find_allocation(environment)
    return ours.news(ours.this_job()).end


@pytest.mark.parametrize(
    ("name", "id", "cpus", "limit_s"),
    [
        ("grid-engine/limits", "1", 4, 4 * HOUR - 300),
        ("grid-engine/array", "2_3", 1, 600),
        ("grid-engine/no_limit", "3", 1, math.inf),
        ("grid-engine/limit_of_the_queue", "4", 1, 48 * HOUR),
        ("openpbs/limits", "0", 4, 4 * HOUR),
        ("openpbs/ranks", "1", 4, 100 * HOUR),
        ("openpbs/one_thread", "2", 4, math.inf),
        ("openpbs/chunks", "3", 3, 600),
        ("openpbs/array", "4_3", 1, 600),
        ("htcondor/limits", "1_0", 2, 4 * HOUR),
        ("htcondor/no_limit", "2_0", 1, math.inf),
        ("htcondor/limit_on_executing", "3_0", 1, 600),
    ],
)
def test_the_id_cpus_and_end_of_a_real_job(lab, name, id, cpus, limit_s):
    job = recorded(name)
    environment = enter(lab, job)
    ours = schedulers.find_allocation(environment)
    assert (ours.this_job(), ours.cpus()) == (Job(id, 0), cpus)
    assert end_of(environment) - job["time"] == pytest.approx(
        limit_s, abs=15
    )  # it was recorded as it began


@pytest.mark.parametrize(
    ("name", "limit_s"), [("run", 4 * HOUR), ("batch", HOUR), ("no_limit", math.inf)]
)
def test_flux_tells_the_time_left(lab, name, limit_s):
    environment = enter(lab, recorded(f"flux/{name}"))
    submitted = environment.get("FLUX_JOB_ID") or environment["FLUX_ENCLOSING_ID"]
    assert (
        others.job_number(environment) == others.number_in(f"{submitted}\n") == f"f{submitted[1:]}"
    )
    assert end_of(environment) - time.time() == pytest.approx(limit_s, abs=60)


def lsf_job(lab, left):
    """Made up, since no LSF was run."""
    variables = {
        "LSB_JOBID": "12",
        "LSB_JOBINDEX": "3",
        "LSB_DJOB_NUMPROC": "10",
        "LSB_MCPU_HOSTS": "node0 8 node1 2",
    }
    return enter(
        lab,
        {
            "variables": variables,
            "files": {},
            "printed": {"bjobs -noheader -o time_left 12[3]": [left]},
        },
    )


@pytest.mark.parametrize(
    ("left", "left_s"), [("3:59 L", 4 * HOUR - 60), ("100:5 L", 100 * HOUR + 300), ("-", math.inf)]
)
def test_lsf(lab, left, left_s):
    environment = lsf_job(lab, left)
    assert (others.job_id(environment), schedulers.find_allocation(environment).cpus()) == (
        "12_3",
        2,
    )
    assert end_of(environment) - time.time() == pytest.approx(left_s, abs=30)


def test_what_is_no_plain_limit_is_not_taken_for_one(lab):
    with pytest.raises(SchedulerError, match="0:10 E"):
        end_of(lsf_job(lab, "0:10 E"))
    with pytest.raises(SchedulerError, match=r"AllowedJobDuration is not understood: '4 \* 3600'"):
        end_of(enter(lab, recorded("htcondor/expression")))


@pytest.mark.parametrize(("name", "cpus"), [("ranks", 4), ("limits", 4), ("one_thread", 1)])
def test_pbs_cpus_when_qstat_fails(lab, name, cpus):
    environment = enter(lab, recorded(f"openpbs/{name}"))
    stand_ins(lab, lab.witness, qstat="exit 1")
    assert schedulers.find_allocation(environment).cpus() == cpus


def test_one_of_several_tasks_in_a_pbs_job_has_only_its_own_cpus(lab):
    environment = enter(lab, recorded("openpbs/ranks")) | {"PBS_TASKNUM": "3"}
    assert schedulers.find_allocation(environment).cpus() == 1


def test_grid_engines_slots_on_other_hosts_are_not_ours(lab):
    job = recorded("grid-engine/limits")
    job["files"]["PE_HOSTFILE"] += ["node2 8 main@node2 UNDEFINED", "node1 1 other@node1 UNDEFINED"]
    assert schedulers.find_allocation(enter(lab, job) | {"NSLOTS": "13"}).cpus() == 5


@pytest.mark.parametrize("name", ["openpbs/limits", "htcondor/limits"])
def test_the_schedulers_thread_counts_are_not_the_users(lab, name):
    environment = enter(lab, recorded(name))
    assert "OMP_NUM_THREADS" in environment
    assert not {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & others.users_environment(environment).keys()
    assert (
        others.users_environment(environment | {"OMP_NUM_THREADS": "3"})["OMP_NUM_THREADS"] == "3"
    )


@pytest.mark.parametrize(
    "path", sorted(OUTPUTS.glob("*/*.json")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_damaged_answers_give_a_scheduler_error_at_worst(path, monkeypatch):
    job = json.loads(path.read_text())
    rng = random.Random(path.stem)

    def damaged(lines):
        lines = list(lines)
        for place in rng.choices(range(len(lines)), k=len(lines) // 8 + 1):
            cut = rng.randrange(len(lines[place]) + 1)
            junk = rng.choice(
                ["", "<", "&", ":", "*", "-1", "\0", "\udcff", "²", "9" * 5000, ":" * 5000]
            )
            lines[place] = lines[place][:cut] + junk + lines[place][cut + rng.randrange(4) :]
        return "\n".join(lines)

    monkeypatch.setattr(
        OtherAllocation, "_file", lambda _, name: damaged(job["files"].get(name, [""]))
    )
    monkeypatch.setattr(
        OtherAllocation, "_ask", lambda _, *argv, **how: damaged(job["printed"][" ".join(argv)])
    )
    refusals = 0
    with cpu_limit(5):
        for _ in range(100):
            ours = schedulers.find_allocation(job["variables"] | {"UNCACHED": str(rng.random())})
            assert ours.cpus() is None or ours.cpus() > 0
            try:
                assert ours.news(Job("1", 0)).end > 0
            except SchedulerError:
                refusals += 1
    assert refusals


@pytest.mark.parametrize(
    "name", ["grid-engine/limits", "openpbs/limits", "htcondor/limits", "flux/run"]
)
def test_variables_that_leak_into_a_slurm_job_count_for_nothing(name):
    environment = recorded(name)["variables"] | SLURM_JOB
    ours = schedulers.find_allocation(environment)
    assert (ours.name, ours.this_job(), ours.cpus()) == ("Slurm", Job("77", 0), 3)
    assert others.job_id(environment) is None


def test_slurms_variables_that_leak_into_another_job_count_for_nothing(lab):
    environment = enter(lab, recorded("openpbs/limits")) | SLURM_JOB | {"SLURM_JOB_NUM_NODES": "2"}
    ours = schedulers.find_allocation(environment)
    assert (ours.name, ours.cpus()) == ("PBS", 4)
    assert schedulers.find_queue_manager(environment).this_job() is None
    assert schedulers.find_launcher(environment).nodes() == 1


def test_of_two_other_jobs_the_one_on_this_node_counts(lab):
    environment = recorded("openpbs/limits")["variables"] | lsf_job(lab, "-")
    assert schedulers.find_allocation(environment).name == "LSF"


@pytest.mark.parametrize(("slurms_left_s", "left_s"), [(600, 600), (9 * HOUR, 4 * HOUR)])
def test_flux_inside_a_slurm_job_has_the_limits_of_both(lab, slurms_left_s, left_s):
    environment = enter(lab, recorded("flux/run")) | SLURM_JOB
    environment["FLUX_URI"] = f"local://{lab.witness}"
    environment["SLURM_JOB_END_TIME"] = str(int(time.time() + slurms_left_s))
    stand_ins(lab, lab.witness, squeue="exit 1")
    assert end_of(environment) - time.time() == pytest.approx(left_s, abs=60)
    ours = schedulers.find_allocation(environment)
    assert (ours.cpus(), ours.kill_wait_s()) == (3, 5)
    assert schedulers.find_queue_manager(environment).this_job() == Job("77", 0)


def test_the_workers_follow_htcondors_cpus(lab, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(128))
    assert capacity.cpus(enter(lab, recorded("htcondor/limits")), lab.path) == 2


@pytest.mark.parametrize(
    ("qstat", "warning"),
    [
        (
            "echo 'No permission.' >&2; exit 1",
            "PBS did not tell when this job ends (No permission.). Add --walltime.",
        ),
        ("echo '    job_state = R'", "PBS shows no time limit for this job."),
    ],
)
def test_a_scheduler_that_gives_no_end_gets_a_warning_and_its_signals_still_requeue(
    lab, qstat, warning
):
    stand_ins(lab, qstat=qstat)
    lab.script(HELD)
    lab.raise_flag()
    command = lab.start(*REQUEUE, env={"PBS_JOBID": "12[3].server"})
    command.until(lambda: lab.notes()["holding"] and warning in command.err)
    command.signal(signal.SIGUSR1).ends(75)
    assert (command.err.count("Warning"), lab.notes()["submitted"]) == (1, 1)
    assert lab.status()["attempts"][0]["job"] == "12_3"


def test_with_walltime_nobody_is_asked_for_the_end(lab):
    stand_ins(lab, bjobs="exit 1")
    lab.script("hpcrun.map(abs, [1])")
    assert "Warning" not in lab.start("--walltime", "1h", env={"LSB_JOBID": "12"}).ends(0).err
    assert not lab.notes()


def test_each_task_of_an_array_submits_its_own_successor(lab):
    stand_ins(lab, qstat="exit 1")
    lab.script("os.kill(os.getpid(), signal.SIGKILL)")
    for task in "12":
        environment = {"PBS_JOBID": f"12[{task}].server", "TASK": task}
        lab.start(
            "--requeue-with", 'echo "$TASK" >> "$WITNESS"', run=f"runs/{task}", env=environment
        ).ends(1)
    assert [line for line in lab.lines() if line != "qstat"] == ["1", "2"]


@pytest.mark.parametrize("prints", ["", "Job 12 will start again"])
def test_each_start_of_a_job_with_two_runs_asks_once_for_the_next(lab, prints):
    lab.script(KILLED)
    (lab.path / "job.sh").write_text(f"""
        for run in a b; do
            hpcrun start script.py --dir runs/$run --resume AUTO --walltime 1h \\
                --requeue-with 'echo again >> "$WITNESS"; echo {prints}'
        done
    """)
    for start in (1, 2):
        lab.shell("sh", "job.sh", env={"PBS_JOBID": "12.server"}).ends(1)
        assert lab.notes()["again"] == start


@pytest.mark.parametrize("variable", ["PBS_JOBID", "SLURM_JOB_ID"])
def test_an_unrelated_job_with_the_same_command_begins_its_own_run(lab, variable):
    stand_ins(lab, squeue="true", scontrol="exit 1", sacct="exit 1")
    lab.script(KILLED)
    for id in ("12", "13"):
        lab.start(*REQUEUE, "--walltime", "1h", run=f"runs/{id}", env={variable: id}).ends(1)
    assert lab.notes()["submitted"] == 2


def test_a_successor_with_another_directory_is_not_told_of_sbatch(lab):
    lab.script(KILLED)
    flags = ("--walltime", "1h", "--requeue-with", "echo 13.server")
    lab.start(*flags, run="runs/12", env={"PBS_JOBID": "12.server"}).ends(1)
    refusal = lab.start(*flags, run="runs/13", env={"PBS_JOBID": "13.server"}).ends(2).err
    assert ("stays the same" in refusal, "sbatch" in refusal) == (True, False)
