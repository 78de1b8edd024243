"""A diagnostic that fails."""

import logging

from hpcrun.debug import log
from hpcrun.diagnostics.guard import guarded


def test_it_gives_its_fallback_and_is_logged_once_without_the_users_values(monkeypatch):
    logged = []
    monkeypatch.setattr(log, "handle", logged.append)

    @guarded(fallback="nothing found")
    def look(value):
        raise KeyError(value)

    assert [look("a secret"), look("a secret")] == ["nothing found"] * 2
    [text] = [record.getMessage() for record in logged if record.levelno == logging.WARNING]
    assert ("raised KeyError" in text, "a secret" in text) == (True, False)
