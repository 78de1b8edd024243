"""PyTorch's ranks, on gloo."""

import contextlib
import os
import signal

import psutil
import pytest

from support.lab import LONG_JOB_EXAMPLES
from support.training import require, until_checkpoints

pytestmark = pytest.mark.slow

DDP = LONG_JOB_EXAMPLES / "ddp.py"
OFTEN = ["--resume", "AUTO", "--checkpoint-every", "0.3s"]
TORCHRUN = [
    "torchrun",
    "--nproc-per-node=2",
    "--master-addr=127.0.0.1",
    "--master-port={eval.port}",
]


def kill_rank_1_as_it_saves(lab, command):
    """It is frozen first, so that the file which shows that it is saving cannot be finished."""

    def is_saving(process):
        return any(".hpcrun-tmp-" in file.path for file in process.open_files())

    (rank,) = [one for one in lab.processes() if one.environ().get("RANK") == "1"]

    def is_caught():
        with contextlib.suppress(psutil.NoSuchProcess):
            if is_saving(rank):
                rank.suspend()
                if is_saving(rank):
                    return True
                rank.resume()
        return False

    while not is_caught():
        assert command.process.poll() is None, "it ended before a save was seen"
    rank.kill()


def test_it_ends_bit_identical_after_a_drain_a_kill_and_a_lost_rank_by_either_launcher(lab):
    require("torch")
    lab.env["OMP_NUM_THREADS"] = "1"
    start = lambda: lab.start("--script-ranks", 2, *OFTEN, script=DDP)  # noqa: E731
    until_checkpoints(lab, start(), 2, ".part").signal(signal.SIGTERM, everyone=True).ends(75)
    until_checkpoints(lab, start(), 4, ".part").signal(signal.SIGKILL).ends(-9)
    lab.assert_no_process()
    third = until_checkpoints(lab, start(), 2, ".part")
    kill_rank_1_as_it_saves(lab, third)
    third.ends(1)
    by_script_ranks = start().ends(0).result
    status = lab.status()
    assert (status["warnings"], status["curve"][-1]["step"]) == ([], 63)
    assert all(attempt.progressed for attempt in lab.attempts()[:2])

    os.rename(lab.path / "run", lab.path / "by-script-ranks")
    run = lambda: lab.hpcrun("run", "--dir", "run", *OFTEN, "--", *TORCHRUN, DDP)  # noqa: E731
    stopped = until_checkpoints(lab, run(), 2, ".part").signal(signal.SIGTERM).ends(75)
    assert "Traceback" not in stopped.err
    assert run().ends(0).result == by_script_ranks


def test_two_trials_run_side_by_side_and_end_as_an_unbroken_one(lab):
    require("torch")
    lab.env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    lab.env |= {"OMPI_MCA_btl": "self,vader", "OMPI_MCA_oob_tcp_if_include": "lo"}
    sweep = ["--grid", "n=1,2", "--ranks", 2, "--workers", 2, *OFTEN, "--", "python", DDP, "{n}"]
    first = lab.sweep(*sweep).until(
        lambda: len(list(lab.path.glob("run/checkpoints/*group*"))) >= 6
    )
    first.signal(signal.SIGTERM).ends(75)
    assert lab.counts() == {"paused": 2}
    lab.sweep(*sweep).ends(0)
    unbroken = lab.start("--script-ranks", 2, script=DDP, run="unbroken").ends(0).result
    assert lab.read("logs", "run").count(f"RESULT {unbroken}\n") == 2
    assert [row["steps"] for row in lab.results()] == [64, 64]


def test_the_ranks_of_two_launches_that_meet_by_files_are_not_mixed(lab):
    require("torch")
    lab.script("""
        import multiprocessing
        from torch import distributed
        def train(name, rank, turn):
            address = f"file://{os.getcwd()}/{name}-{os.getppid()}"
            distributed.init_process_group("gloo", address, rank=rank, world_size=2)
            while turns.value < turn():
                time.sleep(0.01)
            hpcrun.replaying()  # which attaches it
            turns.value += 1
            state = hpcrun.restore(name)
            hpcrun.checkpoint(state)
            note(name, state)
            distributed.barrier()
        forking = multiprocessing.get_context("fork")
        turns = forking.Value("i", 0)
        order = ["a0", "b1", "b0", "a1"] if flag("hold") else ["a0", "a1", "b0", "b1"]
        for turn, (name, rank) in enumerate(order):
            forking.Process(target=train, args=(name, int(rank), lambda n=turn: n)).start()
        for child in multiprocessing.active_children():
            child.join()
    """)
    lab.env["GLOO_SOCKET_IFNAME"] = "lo"
    lab.start().ends(0)
    lab.raise_flag()
    lab.resume().ends(0)
    assert lab.notes() == {"a a": 4, "b b": 4}
