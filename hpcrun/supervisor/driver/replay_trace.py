"""python -m hpcrun.supervisor.driver.replay_trace FILE: show what the core does with a trace."""

import sys
from pathlib import Path

from hpcrun.supervisor.core.attempt import Attempt
from hpcrun.supervisor.core.events import Event
from hpcrun.supervisor.core.validation import validate
from hpcrun.supervisor.driver import trace
from hpcrun.supervisor.driver.trace import MemoryJournal


def main(path: Path) -> None:
    """Print each event of a trace, with the records and instructions that it leads to.

    An exception of the core's comes out with its traceback, as it did in the attempt.
    """
    core, events = trace.load(path)
    if core is None:
        print("The core was too large to copy, so these events are only listed.")
    for now, event in events:
        print(f"{now:10.4f} {event}")
        if core:
            _replay(core, event, now)


def _replay(core: Attempt, event: Event, now: float) -> None:
    journal = core.recorder
    assert isinstance(journal, MemoryJournal)
    earlier_records = len(journal.records)
    instructions = core.handle(event, now)
    for record in journal.records[earlier_records:]:
        print(f"{'records':>18} {record}")
    for instruction in instructions:
        print(f"{'instructs':>18} {instruction}")
    validate(core, journal.state)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
