"""A search for restart files that meets one of its bounds says so, and gives no run up."""

import signal

import pytest
from hpcrun.store import file_search

from support.solver import fill

WAITS = 'echo up >> "$WITNESS"; while :; do sleep 0.05; done'
COMMANDS = {
    "a program": ["run", "--", "sh", "-c", WAITS],
    "a script": ["start", "../script.py"],
    "a program that ignores its signal": ["run", "--", "sh", "-c", f"trap '' TERM; {WAITS}"],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("what", "entries", "saying"),
    [
        ("a program", 0, "Giving up"),
        ("a program", file_search.MOST_ENTRIES, "cut short: the folders hold over"),
        ("a script", file_search.MOST_ENTRIES, "cut short: the folders hold over"),
        ("a program that ignores its signal", 0, "cut short: the program had not ended"),
    ],
)
def test_only_a_whole_search_gives_a_run_up(lab, what, entries, saying):
    fill(lab.path / "work" / "data", entries)
    lab.script("signal.signal(signal.SIGUSR1, lambda *_: sys.exit()); note('up'); time.sleep(600)")
    name, *rest = COMMANDS[what]
    flags = ["--dir", "../run", "--grace", "4s", "--max-stalls", 1, "--requeue-with", "true"]
    command = lab.hpcrun(name, *flags, *rest, cwd=lab.path / "work").until(lab.lines)
    assert saying in command.signal(signal.SIGUSR1).ends(75).err
    assert lab.status()["state"] == ("suspended" if saying == "Giving up" else "queued")
