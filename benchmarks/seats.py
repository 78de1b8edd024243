"""256 seats on four workers, with evaluations that sleep for 20 s; and the supervisor at scale.

python benchmarks/seats.py [local] [dask] [ray] [simulated] RUNS=10 repeats each
"""

import ast
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

TESTS = Path(__file__).resolve().parents[1] / "tests"
SEATS, WORKERS, SLEEP_S, ROUNDS = 256, 4, 20, 2
SCRIPT = f"""
import time, hpcrun
def nap(n):
    began = time.time()
    with open("started", "a") as file:
        file.write(f"{{began}}\\n")
    time.sleep({SLEEP_S})
    return began, hpcrun.current().tries
print(hpcrun.map(nap, range({SEATS * ROUNDS})))
"""
CLUSTERS = {
    "dask": f"""
import dask, distributed, time
QUIET = {{"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}}
# These settings are those of a cluster that hpcrun starts.
QUIET["distributed.admin.system-monitor.interval"] = "5s"
if __name__ == "__main__":
    dask.config.set(QUIET)
    where = {{"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}}
    where["worker_dashboard_address"] = "127.0.0.1:0"
    size = {{"n_workers": {WORKERS}, "threads_per_worker": {SEATS // WORKERS}, "memory_limit": 0}}
    cluster = distributed.LocalCluster(**size, **where)
    print(cluster.scheduler_address, flush=True)
    time.sleep(3600)
""",
    "ray": f"""
import time
from ray.cluster_utils import Cluster
each = {{"num_cpus": {SEATS // WORKERS}, "object_store_memory": 100 << 20}}
each["node_ip_address"] = "127.0.0.1"
cluster = Cluster(initialize_head=True, head_node_args=each | {{"include_dashboard": False}})
for _ in range({WORKERS - 1}):
    cluster.add_node(**each)
print(cluster.address, flush=True)
time.sleep(3600)
""",
}
# With these, and ray_bootstrap_config.yaml in its home, Ray stays on loopback.
ON_LOOPBACK = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
}
NO_SPARE_WORKERS = {
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}  # one for each CPU


def total(measure):
    """Over all that this process has started."""
    found = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += measure(process)
    return found


def cores_used(seconds):
    def cpu_s(process):
        return sum(process.cpu_times()[:2])

    before = total(cpu_s)
    time.sleep(seconds)
    return (total(cpu_s) - before) / seconds


def memory():
    return total(lambda process: process.memory_full_info().pss) / 2**20


@contextlib.contextmanager
def cluster_of(engine):
    if engine == "local":
        yield ["--workers", str(SEATS)]
        return
    Path("cluster.py").write_text(CLUSTERS[engine])
    cluster = psutil.Popen(
        [sys.executable, "cluster.py"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    try:
        yield ["--backend", engine, "--address", cluster.stdout.readline().strip()]
    finally:
        for process in [*cluster.children(recursive=True), cluster]:
            with contextlib.suppress(psutil.Error):
                process.kill()


def one_run(engine, flags, idle_cores):
    (started := Path("started")).write_text("")
    memory_before, began = memory(), time.time()
    command = [
        sys.executable,
        "-m",
        "hpcrun",
        "start",
        "script.py",
        "--dir",
        tempfile.mkdtemp(dir="."),
        *flags,
    ]
    run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    while len(started.read_text().split()) < SEATS and run.poll() is None:
        time.sleep(0.2)
    time.sleep(2)
    cores, each = cores_used(8), (memory() - memory_before) / SEATS
    output, errors = run.communicate()
    assert run.returncode == 0, errors
    starts, tries = zip(*sorted(ast.literal_eval(output)), strict=True)
    # From when all are running until the last evaluation starts, and for one sleep after the first
    # of those.
    since, until = starts[SEATS - 1], max(starts[-1], starts[SEATS] + SLEEP_S)
    busy = sum(max(0, min(start + SLEEP_S, until) - max(start, since)) for start in starts) / (
        SEATS * (until - since)
    )
    lost = sum(tries) - len(tries) + errors.count("Lost a worker")
    print(
        f"| {engine} | {since - began:.1f} s | {busy:.1%} | {cores:.2f} ({idle_cores:.2f}) | "
        f"{lost} | {each:.1f} MiB |",
        flush=True,
    )


def real(engine):
    with cluster_of(engine) as flags:
        time.sleep(3)
        idle_cores = cores_used(4)
        for _ in range(int(os.environ.get("RUNS", 1))):
            one_run(engine, flags, idle_cores)


def simulated():
    sys.path.append(str(TESTS))
    from simulator.cost import supervisors_microseconds

    for seconds in (1, 60):
        few, many = (supervisors_microseconds(workers, seconds) for workers in (100, 10_000))
        print(
            f"Evaluations of {seconds} s: {few:.0f} µs each at 100 workers, {many:.0f} at 10,000 "
            f"({many / few:.2f})"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="hpcrun-seats-") as scratch:
        os.chdir(scratch)
        Path("script.py").write_text(SCRIPT)
        Path("ray_bootstrap_config.yaml").write_text("{}")
        os.environ |= (
            ON_LOOPBACK
            | NO_SPARE_WORKERS
            | {"HOME": scratch, "RAY_AUTH_TOKEN": os.urandom(32).hex()}
        )
        print(
            "| Backend | All running | Busy after that | Cores (the idle cluster's) | Lost | For "
            "each seat |"
        )
        print("|---|---|---|---|---|---|")
        for name in sys.argv[1:] or ["local", "dask", "ray", "simulated"]:
            simulated() if name == "simulated" else real(name)
