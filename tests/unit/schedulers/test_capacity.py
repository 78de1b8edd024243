"""The job, CPUs and GPUs that a process finds in its environment."""

import resource

import pytest
from hpcrun import schedulers
from hpcrun.schedulers import capacity, gpus, others

CUDA, HIP, ROCR, INTEL = gpus.VARIABLES


@pytest.mark.parametrize(
    "said",
    [
        "12.pbs01\n",
        "Job <12> is submitted to queue <q1>.",
        'Your job 12 ("j2") has been submitted',
        "12[].pbs",
        "Submitting job(s).\n1 job(s) submitted to cluster 12.",
    ],
)
def test_job_numbers(said):
    assert others.number_in(said) == "12"


@pytest.mark.parametrize(
    "environment",
    [
        {"PBS_JOBID": "1.a", "NCPUS": "1"},
        {"JOB_ID": "1", "SGE_JOB_SPOOL_DIR": "spool", "NSLOTS": "1"},
        {"LSB_JOBID": "1", "LSB_DJOB_NUMPROC": "1"},
    ],
)
def test_workers_follow_other_schedulers_variables_where_there_is_nothing_else(
    environment, tmp_path
):
    assert capacity.cpus(environment | {"PATH": str(tmp_path)}) == 1


@pytest.mark.parametrize(
    ("files", "environment", "expected"),
    [
        ("kfd nvidia0 nvidia1", {}, {CUDA: "1", ROCR: "1"}),
        ("kfd nvidia0 nvidia1", {CUDA: "2,3", ROCR: "2,3"}, {CUDA: "3", ROCR: "3"}),
        ("kfd", {CUDA: "2,3", ROCR: "2,3"}, {CUDA: "0", HIP: "0", ROCR: "3"}),
        ("kfd", {HIP: "2,3"}, {CUDA: "3", HIP: "3"}),
        ("", {INTEL: "0.0,0.1"}, {CUDA: "0.1", ROCR: "0.1", INTEL: "0.1"}),
    ],
)
def test_the_second_worker_gets_the_second_gpu(tmp_path, files, environment, expected):
    for name in files.split():
        (tmp_path / name).touch()
    assert (
        gpus.variables_for(gpus.visible(environment, tmp_path)[1:], environment, tmp_path)
        == expected
    )


@pytest.mark.parametrize(
    ("environment", "files", "cpus"),
    [
        ({}, {}, 64),
        ({"SLURM_CPUS_ON_NODE": "6", "SLURM_CPUS_PER_TASK": "2"}, {}, 6),
        ({"SLURM_CPUS_ON_NODE": "6", "SLURM_CPUS_PER_TASK": "2", "SLURM_STEP_ID": "0"}, {}, 2),
        ({"SLURM_CPUS_ON_NODE": "128"}, {}, 64),
        ({}, {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        (
            {},
            {
                "cpu,cpuacct/c/cpu.cfs_quota_us": "400000",
                "cpu,cpuacct/c/cpu.cfs_period_us": "100000",
            },
            4,
        ),
    ],
)
def test_workers_follow_the_allocation(tmp_path, monkeypatch, environment, files, cpus):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": "3:cpu,cpuacct:/c\n0::/a/b\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert capacity.cpus(environment, tmp_path) == cpus


def test_an_array_task_is_named_by_its_index():
    environment = {"SLURM_JOB_ID": "7", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "2"}
    assert schedulers.find_allocation(environment).this_job() == ("7_2", 0)


def test_a_low_soft_limit_on_open_files_is_raised_for_the_workers():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, before[1]))
        capacity.make_room_for(200)
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 400
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
