"""Pure tests of what users type, and of what the machine says."""

import itertools
import math
import random

import pytest

from hpcrun import schedulers
from hpcrun.model.errors import HpcrunError
from hpcrun.model.units import format_duration, parse_duration, parse_walltime
from hpcrun.planning import resume
from hpcrun.planning.deadline import Deadline
from hpcrun.schedulers import allocation

TIMES = {
    "90s": 90,
    "45m": 2700,
    "1h30m": 5400,
    "1H 30min": 5400,
    "1.5h": 5400,
    "2 days": 172800,
    "250ms": 0.25,
    "30": 1800,
    "1:90": 150,
    "4:00:00": 14400,
    "2-": 172800,
    "1-2": 93600,
    "1-2:3": 93780,
    "1-2:3:4": 93784,
    **dict.fromkeys(["0", "0:0", "-1", "UNLIMITED", "infinite"], math.inf),
}


@pytest.mark.parametrize(("text", "seconds"), TIMES.items())
def test_walltime(text, seconds):
    assert parse_walltime(text) == seconds


@pytest.mark.parametrize("text", ["", "1.5", "h", "-5m", "1h30", "1:2:3:4", "soon", "1-2-3", "nan"])
def test_a_bad_walltime_is_refused(text):
    with pytest.raises(HpcrunError, match="not a time limit"):
        parse_walltime(text)


def test_a_printed_duration_can_be_typed_back():
    rng = random.Random(1)
    for seconds in (10 ** rng.uniform(-2, 7) for _ in range(500)):
        assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.06)


def test_resume_words_in_any_order_and_case():
    for source, (policy, meant) in itertools.product(resume.SOURCES, resume.POLICIES.items()):
        assert resume.parse(f"{source}+{policy}") == resume.Resume(source, **meant)
        assert resume.parse(f"{policy.lower()} + {source.title()}") == resume.Resume(source, **meant)


def test_deadlines():
    deadline = Deadline(limit=14400)
    assert deadline.cut_at == 14340
    assert Deadline(limit=14400, save_s=40, ending_s=10).cut_at == 14300
    deadline.warn(14100)
    assert (deadline.kill_at, deadline.margin_s) == (14400, 15)
    deadline.terminate(14200)
    assert (deadline.kill_at, deadline.margin_s) == (14230, 1.5)
    deadline.terminate(14220)
    assert (deadline.kill_at, deadline.margin_s) == (14230, 1)
    unlimited = Deadline()
    unlimited.warn(5)
    assert unlimited.kill_at == 65


@pytest.mark.parametrize(
    ("environment", "files", "cpus"),
    [
        ({}, {}, 64),
        ({"SLURM_CPUS_ON_NODE": "6", "SLURM_CPUS_PER_TASK": "2"}, {}, 6),
        ({"SLURM_CPUS_ON_NODE": "6", "SLURM_CPUS_PER_TASK": "2", "SLURM_STEP_ID": "0"}, {}, 2),
        ({"SLURM_CPUS_ON_NODE": "128"}, {}, 64),
        ({}, {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ({}, {"cpu,cpuacct/c/cpu.cfs_quota_us": "400000", "cpu,cpuacct/c/cpu.cfs_period_us": "100000"}, 4),
    ],
)
def test_workers_follow_the_allocation(tmp_path, monkeypatch, environment, files, cpus):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": "3:cpu,cpuacct:/c\n0::/a/b\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert allocation.cpus(environment, tmp_path) == cpus


def test_an_array_task_is_named_by_its_index():
    environment = {"SLURM_JOB_ID": "7", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "2"}
    assert schedulers.find(environment).this_job() == ("7_2", 0)
