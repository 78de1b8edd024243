"""Dask and Ray clusters: lost workers, strangers, clusters that are joined, and several nodes."""

import os
import re
import shutil
import signal
import sys
import time

import psutil
import pytest

from support.cluster import copy_job_script
from support.lab import ROOT, until
from support.scripts import edited

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("on_loopback")]
ENGINES = ["dask", "ray"]


CLUSTERS = {
    "dask": """
import distributed, time
where = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **where)
print("RESULT", cluster.scheduler_address, flush=True)
time.sleep(600)
""",
    "ray": """
import ray, time
context = ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
print("RESULT", context.address_info["gcs_address"], flush=True)
time.sleep(600)
""",
}


def test_a_cluster_with_no_usable_worker_fails_with_the_cause(lab):
    cluster = lab.shell(
        sys.executable, "-c", edited(CLUSTERS["dask"], "n_workers=2", "n_workers=0")
    )
    try:
        address = cluster.until(lambda: "RESULT" in cluster.out).result
        lab.script("hpcrun.map(abs, [1])")
        command = lab.start(
            "--backend", "dask", "--address", address, env={"HPCRUN_WORKER_WAIT_SECONDS": "2"}
        ).ends(1)
        assert ("no usable worker for 2s: none" in command.err, lab.status()["reason"]) == (
            True,
            "backend",
        )
    finally:
        cluster.signal(signal.SIGKILL)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_killed_engine_worker_is_an_interruption(lab, engine):
    lab.script("""
        import psutil
        def evaluate(n):
            if hpcrun.current().tries == 1:
                note(psutil.Process().parents()[3].pid)  # above the nursery, the loader and the importer
                time.sleep(600)
            return n
        print("RESULT", hpcrun.map(evaluate, range(2)))
    """)
    command = lab.start("--backend", engine, "--workers", 2).until(lambda: len(lab.lines()) == 2)
    os.kill(int(lab.lines()[0]), signal.SIGKILL)
    assert (command.ends(0).result, command.err.count("Lost a worker")) == ("[0, 1]", 1)


STRANGERS = {
    "dask": """
import distributed, sys
distributed.Client(sys.argv[1], security=distributed.Security.temporary(), timeout=5)
""",
    "ray": "import ray, sys; ray._raylet.GcsClient(address=sys.argv[1]).internal_kv_get(b'key', timeout=5)",
}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_killed_worker_loses_nothing_and_a_stranger_is_refused(lab, engine):
    lab.script("""
        import psutil
        def evaluate(n):
            if n == 1 and hpcrun.current().tries == 1:
                note("engine", psutil.Process().parent().ppid())
                time.sleep(600)
            if n == 2:
                os.kill(os.getpid(), signal.SIGKILL)
            return n
        print("RESULT", hpcrun.map(evaluate, range(5), on_error=lambda error: None))
    """)
    command = lab.start("--backend", engine, "--workers", 2).until(lab.lines)
    listening = [c for p in lab.processes() for c in connections(p) if c.status == "LISTEN"]
    assert {c.laddr.ip.removeprefix("::ffff:") for c in listening} - {"::1"} == {"127.0.0.1"}
    address = re.search(r"cluster at (\S+)\.$", command.err, re.MULTILINE)[1]
    hurry = {"RAY_py_gcs_connect_timeout_s": "2", "RAY_nums_py_gcs_reconnect_retry": "1"}
    refusal = lab.shell(sys.executable, "-c", STRANGERS[engine], address, env=hurry).ends(1).err
    assert re.search("CERTIFICATE_VERIFY_FAILED|TLS|[Aa]uthentication", refusal), refusal

    os.kill(int(lab.lines()[0].split()[1]), signal.SIGKILL)
    assert command.ends(0).result == "[0, 1, None, 3, 4]"
    assert "3 times over" in lab.results()[2]["error"]


def connections(process):
    try:
        return process.net_connections()
    except psutil.Error:
        return []


@pytest.mark.parametrize("engine", ENGINES)
def test_a_joined_cluster_is_left_running_and_clean(lab, engine):
    lab.env["RAY_AUTH_MODE"] = "disabled"
    cluster = lab.shell(sys.executable, "-c", CLUSTERS[engine])
    try:
        address = cluster.until(lambda: "RESULT" in cluster.out).result
        lab.script(
            "print('RESULT', len(hpcrun.map(lambda n: (note('pid', os.getpid()), hold()), range(4))))"
        )
        lab.raise_flag()
        command = lab.start("--backend", engine, "--address", address).until(
            lambda: lab.notes()["holding"] == 2
        )
        command.signal(signal.SIGKILL).ends(-9)
        pids = [int(line.split()[1]) for line in lab.lines() if line.startswith("pid")]
        until(
            lambda: not {process.pid for process in lab.processes()} & set(pids),
            "its evaluations to end",
        )
        lab.drop_flag()
        assert lab.resume("--address", address).ends(0).result == "4"
        assert cluster.process.poll() is None
    finally:
        cluster.signal(signal.SIGKILL, everyone=True)


def test_a_joined_clusters_evaluations_end_before_a_silent_attempt_can_be_taken_over(lab):
    takeover_s = 10
    cluster = lab.shell(sys.executable, "-c", CLUSTERS["dask"])
    try:
        address = cluster.until(lambda: "RESULT" in cluster.out).result
        lab.script("hpcrun.map(lambda _: (note(os.getpid()), time.sleep(600)), [0])")
        lab.env["HPCRUN_TAKEOVER_SECONDS"] = str(takeover_s)
        command = lab.start("--backend", "dask", "--address", address).until(lab.lines)
        command.signal(signal.SIGSTOP)
        silent_since = time.monotonic()
        until(lambda: not psutil.pid_exists(int(lab.lines()[0])), "the evaluation to end")
        command.signal(signal.SIGKILL)
        assert time.monotonic() - silent_since < 2 * takeover_s  # with room for a loaded machine
    finally:
        cluster.signal(signal.SIGKILL, everyone=True)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to hide a directory from a worker")
@pytest.mark.parametrize("fault", ["files", "python"])
def test_a_node_that_cannot_work_is_reported_at_the_start(lab, fault):
    (lab.path / "private").mkdir()
    code = CLUSTERS["dask"]
    if fault == "python":
        code = "import platform; platform.python_version = lambda: '3.9.1'\n" + code
    hide = 'mount -t tmpfs none private; exec "$@"' if fault == "files" else 'exec "$@"'
    cluster = lab.shell("unshare", "--mount", "sh", "-c", hide, "sh", sys.executable, "-c", code)
    try:
        address = cluster.until(lambda: "RESULT" in cluster.out).result
        lab.script("note('ran')")
        error = lab.start("--backend", "dask", "--address", address, run="private/run").ends(1).err
        assert {"files": "all nodes share", "python": "Python 3.9.1"}[fault] in error
        assert lab.lines() == []
    finally:
        cluster.signal(signal.SIGKILL)


# Ray cannot span nodes and stay on loopback, so this test bed gets a network of its own, with nothing else on it.
TWO_JOBS = """
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo label lo:nodes
trap '"$1" down' EXIT
"$1" up
eval "$("$1" env)"
run() { sbatch "$@" job.sbatch; while squeue -h | grep -q .; do sleep 1; done; }
run --output=first.out
rm slow
grep -lszx "LAB=$LAB" /proc/[0-9]*/environ | xargs grep -lsz ^SLURM_JOB_ID= > left || true
run --output=second.out --time=5
"""


@pytest.mark.slurm
@pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("slurmctld"),
    reason="needs root, and the test bed installed",
)
@pytest.mark.parametrize("engine", ENGINES)
def test_a_two_node_job_drains_at_its_limit_and_resumes(lab, engine):
    lab.script(
        """
        def evaluate(n):
            note(os.environ.get("SLURMD_NODENAME"))
            time.sleep(1 if flag("slow") else 0)
            return random.random()
        print("RESULT", sum(hpcrun.map(evaluate, range(300))))
        """,
        "evolve.py",
    )
    edits = [
        "4:00:00",
        "2",
        "task=8",
        "task=1",
        "@300",
        "@20",
        "backend dask",
        f"backend {engine} --seed 7",
        "AUTO --requeue",
        "AUTO",
    ]
    copy_job_script(lab, *edits, source="nodes.sbatch")
    lab.raise_flag("slow")
    folder = f"/tmp/hpcrun-nodes-{os.getpid()}"
    env = {
        "SLURM_TESTBED_DIR": folder,
        "SLURM_TESTBED_PORT": str(17000 + 10 * ENGINES.index(engine)),
        "HPCRUN_INTERFACE": "lo:nodes",
    }
    lab.shell(
        "unshare", "--net", "bash", "-c", TWO_JOBS, "bash", ROOT / "slurm" / "testbed", env=env
    ).ends(0, timeout_s=400)
    shutil.rmtree(folder)
    first, _ = lab.status("runs/a")["attempts"]
    assert (first["reason"], first["workers"], first["finished"] > 0) == ("walltime", 2, True)
    assert len(set(lab.lines()[: first["finished"]])) == 2
    assert (lab.path / "left").read_text().split() == []
    assert f"RESULT {lab.unbroken(script='evolve.py')}" in (lab.path / "second.out").read_text()
