"""hpcrun's speed and size, each beside a peer in the same run.

python benchmarks/speed.py [throughput] [latency] [serial] [workers] [scale] [memory] [large]
[checkpoints] [adopted] [engines] [warm]
"""

import contextlib
import json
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
ROUNDS = int(os.environ.get("ROUNDS", 7))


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


def in_turn(measures, rounds=ROUNDS):
    """Each one's samples. In turn, so that a noisy moment hits all alike."""
    taken = [{name: measure() for name, measure in measures.items()} for _ in range(rounds)]
    return {name: [one[name] for one in taken] for name in measures}


def row(what, ours, peer, theirs, form="{:,.0f}"):
    """From samples, in pairs: each side's median, and the median ratio with its range."""
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    one, other = (form.format(statistics.median(samples)) for samples in (ours, theirs))
    print(
        f"| {what} | {one} | {peer}: {other} | {statistics.median(ratios):.2f}{spread} |",
        flush=True,
    )


def throughput():
    rows = [str(n) for n in range(10_000)]
    sweep = [*HPCRUN, "sweep", "--workers", 2, "--grid", f"x={','.join(rows)}", "--dir"]
    standard = "`ProcessPoolExecutor`"
    rates = in_turn(
        {
            "Optuna's journal": lambda: peer("optuna", 500),
            "`Pool`": lambda: peer("pool", 30_000),
            "`map`": lambda: ours("map", 50_000),
            standard: lambda: peer("standard", 20_000),
            "`drive`": lambda: ours("drive", 10_000),
            "`Executor`": lambda: ours("executor", 20_000),
            "GNU parallel": lambda: (
                1500 / timed("parallel", "-j2", "--joblog", "log", "true", ":::", *rows[:1500])[0]
            ),
            "`sweep`": lambda: len(rows) / timed(*sweep, fresh(), "--", "true", "{x}")[0],
        }
    )
    pairs = [("`map`", other) for other in (standard, "`Pool`", "Optuna's journal")]
    pairs += [("`drive`", standard), ("`Executor`", standard), ("`sweep`", "GNU parallel")]
    for one, other in pairs:
        row(f"{one}, no-ops a second", rates[one], other, rates[other])


def latency():
    times = in_turn(
        {
            "run": lambda: timed(*start(fresh(), "map", 1))[0],
            "optuna": lambda: timed(sys.executable, LOADS, "optuna", 1)[0],
            "call": lambda: 1000 * ours("calls", 50),
            "fork": lambda: 1000 * ours("forks", 200),
        },
        3 * ROUNDS,
    )
    row("A whole run of one evaluation", times["run"], "Optuna", times["optuna"], "{:.2f} s")
    row("A `map` of 20 no-ops", times["call"], "fork and wait", times["fork"], "{:.1f} ms")


def serial():
    found = in_turn(
        {
            "recorded": lambda: ours("recorded", 10_000),
            "memory": lambda: peer("memory", 5000),
            "loop": lambda: ours("loop", 1_000_000),
            "tqdm": lambda: peer("tqdm", 1_000_000),
        }
    )
    row("`recorded`, no-ops a second", found["recorded"], "`joblib.Memory`", found["memory"])
    row("`loop`, for each of a million items", found["loop"], "tqdm", found["tqdm"], "{:.2f} µs")


def workers():
    seconds = [64 * 150 / ours("naps", 64 * 150, flags=["--workers", 64]) for _ in range(3)]
    row("64 workers, each busy with 150 sleeps of 0.1 s", [15] * 3, "elapsed", seconds, "{:.1f} s")


def watched(argv, code=0):
    """What it printed, and the most MiB that the supervisor and any one process below it held."""
    peaks = {}
    process = psutil.Popen(
        [str(word) for word in argv], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):
            for one in (process, *process.children(recursive=True)):
                peaks[one.pid] = (
                    int(Path(f"/proc/{one.pid}/status").read_text().split("VmHWM:")[1].split()[0])
                    / 1024
                )
        time.sleep(0.1)
    assert process.returncode == code
    return float(process.stdout.read() or 0), peaks[process.pid], max(peaks.values())


def generations(size):
    rate, peak, _ = watched(start(run := fresh(), "generations", size))
    files = [path.stat().st_size for path in Path(run).rglob("*") if path.is_file()]
    facts = {
        "µs each": 1e6 / rate,
        "supervisor's MiB": peak,
        "bytes on disk each": sum(files) / size,
    }
    return run, facts | {"files": len(files)}


def scale():
    # Small runs on both sides of the large one, so that they meet the same noise.
    runs = [generations(size) for size in [100_000] * 4 + [1_000_000] + [100_000] * 4]
    (large, facts), small = runs.pop(4), runs[0][0]
    for name, value in facts.items():
        others = statistics.mean(theirs[name] for _, theirs in runs)
        row(f"1,000,000 evaluations: {name}", [value], "100,000", [others], "{:.3g}")
    for verb, name in (("status", "`status`"), ("resume", "a resume from a checkpoint")):
        times = in_turn(
            {run: lambda verb=verb, run=run: timed(*HPCRUN, verb, run)[0] for run in (large, small)}
        )
        row(f"1,000,000 evaluations: {name}", times[large], "100,000", times[small], "{:.2f} s")
    replay = 1e6 / float(timed(*HPCRUN, "resume", large, "--from-top")[1])
    row("Their replay, µs each", [replay], "first run", [facts["µs each"]], "{:.3g}")


def memory():
    first = watched(start(run := fresh(), "map", 1_000_000))[2]
    row("One `map` of a million: the largest process", [first], "the aim", [300], "{:.0f} MiB")
    row("Its replay", [watched([*HPCRUN, "resume", run])[2]], "the aim", [300], "{:.0f} MiB")
    Path("rows.csv").write_text(
        "rate,seed\n" + "".join(f"{n / 1e6},{n}\n" for n in range(1_000_000))
    )
    sweep = [
        *HPCRUN,
        "sweep",
        "--dir",
        fresh(),
        "--params",
        "rows.csv",
        "--walltime",
        "1m",
        "--",
        "true",
        "{rate}",
    ]
    row(
        "The first minute of a sweep of a million rows",
        [watched(sweep, 75)[2]],
        "the aim",
        [300],
        "{:.0f} MiB",
    )


def large():
    size = 200e6 / 2**20
    for kind in ("result", "checkpoint"):
        first = watched(start(run := fresh(), kind, 200_000_000))[2]
        peak = max(first, watched([*HPCRUN, "resume", run])[2])
        row(f"A 200 MB {kind}: the largest process", [peak], "its size", [size], "{:.0f} MiB")


def checkpoints():
    for library, what in (("torch", "tensors"), ("numpy", "arrays")):
        times, theirs, added = json.loads(
            timed(*start(run := fresh(), "saves", ROUNDS, library))[1]
        )
        loading = float(timed(*HPCRUN, "resume", run)[1])
        shutil.rmtree(run)
        row(f"Saving 1 GiB of {what}", times, "`torch.save` and fsync", theirs, "{:.2f} s")
        row("The memory that this adds", [added], "their size", [1024], "{:,.0f} MiB")
        row("The memory that loading them adds", [loading], "their size", [1024], "{:,.0f} MiB")


def adopted():
    script, runs = LOADS.with_name("fits.py"), []

    def under_hpcrun():
        runs.append(fresh())
        return timed(*HPCRUN, "start", script, "--dir", runs[-1], "--workers", 2, "--adopt")[0]

    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    times = in_turn(
        {"ours": under_hpcrun, "plain": lambda: timed(sys.executable, script, env=one_thread)[0]}, 3
    )
    row("200 fits on 100 MB under `--adopt`", times["ours"], "joblib", times["plain"], "{:.1f} s")
    size = sum(path.stat().st_size for path in Path(runs[0]).rglob("*") if path.is_file()) / 1e6
    row("What they leave in the run", [size], "the data", [100], "{:.0f} MB")


def engines():
    Path("ray_bootstrap_config.yaml").write_text("{}")  # with these, Ray stays on loopback
    local = {
        "HOME": os.getcwd(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    for engine in ("dask", "ray"):
        bare, rate = (
            peer(engine, 3000, env=os.environ | local),
            ours("map", 10_000, flags=["--backend", engine]),
        )
        row(f"`map` on {engine}, no-ops a second", [rate], "bare", [bare])


def warm():
    backends = ("local", "spawn", "dask", "ray")
    measures = {
        name: lambda name=name: ours("fits", 30, flags=["--backend", name]) for name in backends
    }
    measures["changing"] = lambda: ours("changing_fits", 30, flags=["--backend", "spawn"])
    measures["bare"] = lambda: peer("bare_fits", 30)
    times = in_turn(measures | {"pool": lambda: peer("pools_fits", 30)}, min(3, ROUNDS))
    for name in backends:
        row(
            f"A generation of four 50 ms fits on `{name}`",
            times[name],
            "`Pool`",
            times["pool"],
            "{:.3f} s",
        )
    row(
        "On `spawn`, with a function that changes each time",
        times["changing"],
        "`Pool`",
        times["pool"],
        "{:.3f} s",
    )
    what = "The same generation on three bare forks, with no hpcrun"
    row(what, times["bare"], "`Pool`", times["pool"], "{:.3f} s")


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (
            throughput,
            latency,
            serial,
            workers,
            scale,
            memory,
            large,
            checkpoints,
            adopted,
            engines,
            warm,
        )
    }
    os.chdir(scratch := tempfile.mkdtemp(prefix="hpcrun-bench-"))
    print("| What | hpcrun | Against | Ratio |\n|---|---|---|---|")
    try:
        for name in sys.argv[1:] or parts:
            parts[name]()
    finally:
        shutil.rmtree(scratch)
