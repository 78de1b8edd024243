"""hpcrun's speed and size, each beside a peer in the same run.

python benchmarks/speed.py [throughput] [latency] [workers] [scale] [large] [engines]
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

LOADS = Path(__file__).with_name("loads.py")
HPCRUN = [sys.executable, "-m", "hpcrun"]
ROUNDS = int(os.environ.get("ROUNDS", 3))


def timed(*argv, codes=(0,), **how):
    """Seconds, and what it printed."""
    began = time.perf_counter()
    done = subprocess.run([str(word) for word in argv], capture_output=True, text=True, **how)
    assert done.returncode in codes, done.stderr
    return time.perf_counter() - began, done.stdout


def fresh():
    return tempfile.mkdtemp(dir=".")


def start(run, *load, flags=()):
    return [*HPCRUN, "start", LOADS, "--dir", run, "--workers", 2, *flags, "--", *load]


def ours(*load, flags=()):
    return float(timed(*start(fresh(), *load, flags=flags))[1])


def peer(*load, **how):
    return float(timed(sys.executable, LOADS, *load, **how)[1])


def medians(measures):
    """In turn, so that a noisy moment hits all alike."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(one[name] for one in rounds) for name in measures}


def row(what, value, against, ratio):
    print(f"| {what} | {value} | {against} | {ratio:.2f} |", flush=True)


def throughput():
    rows = [str(n) for n in range(10_000)]
    sweep = [*HPCRUN, "sweep", "--workers", 2, "--grid", f"x={','.join(rows)}", "--dir"]
    rates = medians(
        {
            "`Pool`": lambda: peer("pool", 30_000),
            "`ProcessPoolExecutor`": lambda: peer("standard", 10_000),
            "Optuna's journal": lambda: peer("optuna", 500),
            "GNU parallel": lambda: 600 / timed("parallel", "-j2", "--joblog", "log", "true", ":::", *rows[:600])[0],
            "`map`": lambda: ours("map", 50_000),
            "`drive`": lambda: ours("drive", 10_000),
            "`Executor`": lambda: ours("executor", 10_000),
            "`sweep`": lambda: len(rows) / timed(*sweep, fresh(), "--", "true", "{x}")[0],
        }
    )
    pairs = [("`map`", other) for other in ("`ProcessPoolExecutor`", "`Pool`", "Optuna's journal")]
    pairs += [
        ("`drive`", "`ProcessPoolExecutor`"),
        ("`Executor`", "`ProcessPoolExecutor`"),
        ("`sweep`", "GNU parallel"),
    ]
    for one, other in pairs:
        row(f"{one}, no-ops a second", f"{rates[one]:,.0f}", f"{other}: {rates[other]:,.0f}", rates[one] / rates[other])


def latency():
    times = medians(
        {
            "run": lambda: timed(*start(fresh(), "map", 1))[0],
            "optuna": lambda: timed(sys.executable, LOADS, "optuna", 1)[0],
            "call": lambda: 1000 * ours("calls", 100),
            "fork": lambda: 1000 * ours("forks", 100),
        }
    )
    row(
        "A whole run of one evaluation",
        f"{times['run']:.2f} s",
        f"Optuna: {times['optuna']:.2f} s",
        times["run"] / times["optuna"],
    )
    row(
        "A `map` of 20 no-ops",
        f"{times['call']:.1f} ms",
        f"fork and wait: {times['fork']:.1f} ms",
        times["call"] / times["fork"],
    )


def workers():
    seconds = 64 * 150 / ours("naps", 64 * 150, flags=["--workers", 64])
    row("64 workers, 150 sleeps of 0.1 s each", "15 s of work", f"elapsed: {seconds:.1f} s", 15 / seconds)


def watched(argv):
    """Seconds, and the most memory that the supervisor and any one process below it held."""
    began, peaks = time.perf_counter(), {}
    process = psutil.Popen([str(word) for word in argv], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):
            for one in (process, *process.children(recursive=True)):
                peaks[one.pid] = int(Path(f"/proc/{one.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        time.sleep(0.1)
    assert process.returncode == 0
    return time.perf_counter() - began, peaks[process.pid], max(peaks.values())


def scale():
    facts = []
    for size in (100_000, 1_000_000):
        seconds, memory, _ = watched(start(run := fresh(), "generations", size))
        files = [path.stat().st_size for path in Path(run).rglob("*") if path.is_file()]
        later = medians(
            {verb: lambda verb=verb, run=run: timed(*HPCRUN, verb, run)[0] for verb in ("status", "resume")}
        )
        replay = timed(*HPCRUN, "resume", run, "--from-top")[0]
        facts.append({"each": 1e6 * seconds / size, "MiB": memory, "bytes": sum(files) / size, "files": len(files)})
        facts[-1] |= later | {"replay": 1e6 * replay / size}
    small, large = facts
    labels = {"each": "µs each", "MiB": "supervisor's MiB", "bytes": "bytes on disk each", "files": "files"}
    labels |= {"status": "seconds for `status`", "resume": "seconds to resume from a checkpoint"}
    for key, label in labels.items():
        row(
            f"1,000,000 evaluations: {label}",
            f"{large[key]:.3g}",
            f"100,000: {small[key]:.3g}",
            large[key] / small[key],
        )
    row(
        "Their replay, µs each",
        f"{large['replay']:.3g}",
        f"first run: {large['each']:.3g}",
        large["replay"] / large["each"],
    )


def large():
    size = 200e6 / 2**20
    for kind in ("result", "checkpoint"):
        first = watched(start(run := fresh(), kind, 200_000_000))[2]
        peak = max(first, watched([*HPCRUN, "resume", run])[2])
        row(f"A 200 MB {kind}: the largest process", f"{peak:.0f} MiB", f"its size: {size:.0f} MiB", peak / size)


def engines():
    Path("ray_bootstrap_config.yaml").write_text("{}")  # with these, Ray stays on loopback
    local = {"HOME": os.getcwd(), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    for engine in ("dask", "ray"):
        bare, rate = peer(engine, 3000, env=os.environ | local), ours("map", 10_000, flags=["--backend", engine])
        row(f"`map` on {engine}, no-ops a second", f"{rate:,.0f}", f"bare: {bare:,.0f}", rate / bare)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (throughput, latency, workers, scale, large, engines)}
    os.chdir(scratch := tempfile.mkdtemp(prefix="hpcrun-bench-"))
    print("| What | hpcrun | Against | Ratio |\n|---|---|---|---|")
    try:
        for name in sys.argv[1:] or parts:
            parts[name]()
    finally:
        shutil.rmtree(scratch)
