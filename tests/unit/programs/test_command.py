"""A `Command` that is called outside a run."""

import hpcrun
import pytest


@pytest.mark.parametrize("has_pidfd", [True, False])
def test_a_program_that_closes_its_output_is_waited_for(monkeypatch, has_pidfd):
    if not has_pidfd:
        monkeypatch.delattr("os.pidfd_open", raising=False)  # conda's Python has none
    with pytest.raises(hpcrun.ProgramFailed, match="exited with code 3"):
        hpcrun.Command(["sh", "-c", "exec >&- 2>&-; sleep 0.2; exit 3"])({})
