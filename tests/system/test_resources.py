"""Evaluations of mixed sizes, and MPI programs outside a job."""

import itertools
import signal

import pytest

from support.mpi import heat_after, needs_mpi, prepare_campaign, starts


def test_functions_get_their_own_threads_and_gpus(lab):
    lab.script("""
        import numpy, threadpoolctl
        def evaluate(size):
            note("+", size)
            time.sleep(0.1)
            note("-", size)
            return threadpoolctl.threadpool_info()[0]["num_threads"], len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
        print("RESULT", hpcrun.map(evaluate, [1, 2, 1, 1, 2], resources=lambda size: {"cpus": size, "gpus": size}))
    """)
    assert lab.start("--workers", 4, env={"CUDA_VISIBLE_DEVICES": "a,b"}).ends(0).result == str(
        [(n, n) for n in (1, 2, 1, 1, 2)]
    )
    assert max(itertools.accumulate(int(line.replace(" ", "")) for line in lab.lines())) == 2


@pytest.mark.parametrize("workers", [1, 2])
def test_a_try_with_gpus_gets_a_worker_that_has_run_nothing(lab, workers):
    lab.script("""
        tries = []
        def evaluate(gpus):
            tries.append(gpus)
            return len(tries)
        sizes = [0, 0, 1, 1, 0, 1]
        counts = hpcrun.map(evaluate, sizes, resources=lambda gpus: {"gpus": gpus})
        print("RESULT", list(count for count, gpus in zip(counts, sizes) if gpus))
    """)
    run = lab.start("--workers", workers, env={"CUDA_VISIBLE_DEVICES": "a,b"})
    assert run.ends(0).result == "[1, 1, 1]"


def test_what_can_never_fit_is_refused_before_anything_runs(lab):
    lab.script("hpcrun.map(note, [1, 9999], resources=lambda size: {'cpus': size})")
    assert "9999 needs 9,999 CPUs, which can never fit" in lab.start().ends(1).err
    for sizes, saying in (
        ("1,9999", "Row 2 of the sweep needs 9,999 CPUs"),
        ("1,two", "cpus is 'two'"),
    ):
        line = (
            "sweep",
            "--dir",
            "other",
            "--grid",
            f"n={sizes}",
            "--cpus-per-eval",
            "{n}",
            "--",
            "touch",
            "ran",
        )
        assert saying in lab.hpcrun(*line).ends(2).err
    assert (lab.lines(), (lab.path / "ran").exists()) == ([], False)


@needs_mpi
@pytest.mark.slow
def test_under_mpirun_every_rank_gets_the_stop_signal_and_its_time(lab):
    prepare_campaign(lab)
    (lab.path / "rows.txt").write_text("ranks rate steps pause_ms\n2 0.2 6 1200\n")
    flags = (
        "--params",
        "rows.txt",
        "--ranks",
        "{ranks}",
        "--template",
        "heat.in",
        "--chdir",
        "--workers",
        2,
    )
    lab.hpcrun("sweep", "--dir", "run", *flags, "--", "./heat").until(lambda: starts(lab)).signal(
        signal.SIGUSR1
    ).ends(75)
    lab.resume("--workers", 2).ends(0)
    result = lab.results()[0]["result"]
    assert (result["heat"], result["size"], result["first_step"] > 0) == (
        heat_after(0.2, 6),
        2,
        True,
    )
