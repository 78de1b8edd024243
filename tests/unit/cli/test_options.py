"""Options as users type them."""

import pytest
from click import BadParameter
from hpcrun.cli.main import main


def parsed(*words):
    return main.commands["start"].make_context("start", ["a.py", "--dir", "run", *words]).params


@pytest.mark.parametrize("text", ["USR1", "sigusr1", " Usr1 ", "10"])
def test_a_signal_in_any_spelling(text):
    assert parsed("--stop-signal", text)["stop_signal"] == "SIGUSR1"


def test_a_word_that_is_no_signal_is_named():
    with pytest.raises(BadParameter, match="'USR9' is not a signal"):
        parsed("--stop-signal", "USR9")
