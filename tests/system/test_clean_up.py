"""A file that cannot be deleted changes nothing about how an attempt ends."""

from support.lab import ROOT


def nothing_can_be_deleted(lab):
    fault = {
        "FAULT_CALLS": "unlink",
        "FAULT_ERROR": "EIO",
        "FAULT_AT": "1",
        "FAULT_LASTS": "from then on",
    }
    return fault | {
        "PYTHONPATH": str(ROOT / "tests" / "support" / "faults"),
        "FAULT_DIR": str(lab.path / "run"),
    }


def test_a_complete_run_exits_0_and_runs_its_hook(lab):
    lab.script("""
        for size in range(100_000, 100_006):  # each function is shipped in a file, which is deleted later
            data = bytes(size)
            (result,) = hpcrun.map(lambda x, data=data: len(data) + x, [1])
        print("RESULT", result)
    """)
    hook = 'echo "$HPCRUN_STATE" >> "$WITNESS"'
    command = lab.start(
        "--backend", "spawn", "--on-end", hook, env=nothing_can_be_deleted(lab)
    ).ends(0)
    assert (command.result, lab.lines()) == ("100006", ["complete"])
    assert list(lab.path.glob("run/checkpoints/*piece*"))


def test_a_killed_script_is_still_requeued(lab):
    lab.script("hpcrun.map(abs, [1]); os.kill(os.getpid(), signal.SIGKILL)")
    lab.start(
        "--requeue-with", 'echo requeued >> "$WITNESS"', env=nothing_can_be_deleted(lab)
    ).ends(1)
    assert lab.lines() == ["requeued"]
    assert lab.status()["state"] == "queued"
