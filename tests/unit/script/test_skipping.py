"""Which later recorded call a script that leaves out evaluations may go on with."""

import pytest
from hpcrun.model.records import Submitted
from hpcrun.script.replay.cursor import Signature
from hpcrun.script.replay.skipping import find_later


class Record:
    """`states` has a letter for each call: finished, cut or never started."""

    def __init__(self, calls, states):
        self.submitted = len(calls)
        self.checkpoints = {}
        self._calls = calls
        self._states = states

    def submission(self, id):
        return Submitted(id, "f", "", self._calls[id], "", None, None, None)

    def has_finished(self, id):
        return self._states[id] == "f"

    def has_started(self, id):
        return self._states[id] != "n"


@pytest.mark.parametrize(
    ("calls", "states", "call", "with_outputs", "found"),
    [
        ("abcd", "ffnn", "c", [], 2),
        ("abcd", "fcnn", "c", [], 2),
        ("abcd", "ffnn", "d", [], None),  # c has never run, so it has no output
        ("abcd", "ffnn", "x", [0, 1], None),
        ("aabc", "fffn", "c", [], None),  # with so few to choose from, it may be chance
        ("abcd", "fffn", "c", [], None),
        ("abcd", "fffn", "c", [0], None),
        ("abcd", "fffn", "c", [0, 1], 2),
    ],
)
def test_only_a_jump_that_outputs_can_explain_is_followed(calls, states, call, with_outputs, found):
    record = Record(calls, states)
    assert find_later(record, 0, Signature("f", "", call), with_outputs.__contains__) == found


def test_a_run_with_checkpoints_leaves_nothing_out():
    record = Record("abc", "ffn")
    record.checkpoints = {1: ["a checkpoint"]}
    assert find_later(record, 0, Signature("f", "", "c"), lambda id: True) is None
