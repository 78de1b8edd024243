"""The shell commands by which the user says how a program stops, restarts and finishes."""

import math
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from hpcrun.model.errors import HookFailed
from hpcrun.model.units import format_duration, seconds_in_environment
from hpcrun.system import helpers
from hpcrun.system.signals import describe_exit
from hpcrun.worker.context import Context

_LONGEST_S = 600  # how long a hook may take, unless HPCRUN_HOOK_SECONDS says otherwise
# An escaped character, a quote, a parenthesis, or a placeholder.
_PART = re.compile(r"""\\.|["'()]|\$\((?!\()|(?<!\$)\{([^{}\n]+)\}""", re.DOTALL)
_WHOLE_NUMBER = re.compile(r"-?[0-9]+")
# How a variable is spelled as one word, by the quotes in which its placeholder stands.
_REFERENCES = {"": '"${{{}}}"', '"': "${{{}}}", "'": "'\"${{{}}}\"'"}


def with_variables(command: str, values: Mapping[str, object]) -> tuple[str, dict[str, str]]:
    """The command with a variable in place of each placeholder, and those variables.

    So the shell never reads a value as code, whichever quotes the user has put round it.
    """
    variables: dict[str, str] = {}
    quote = ""
    outer_quotes: list[str] = []  # one for each open parenthesis, since quoting begins anew there

    def replacement(match: re.Match[str]) -> str:
        nonlocal quote
        text, name = match[0], match[1]
        if text in ("'", '"') and quote in ("", text):
            quote = "" if quote else text
        elif text == "\\'" and quote == "'":  # a backslash escapes nothing there
            quote = ""
        elif (text == "$(" and quote != "'") or (text == "(" and not quote):
            outer_quotes.append(quote)
            quote = ""
        elif text == ")" and not quote and outer_quotes:
            quote = outer_quotes.pop()
        elif name in values and _WHOLE_NUMBER.fullmatch(str(values[name])):
            # An integer is put in as it is. It needs no quotes, and can have none inside $(( )).
            return str(values[name])
        elif name in values:
            variable = f"HPCRUN_VALUE_{len(variables)}"
            variables[variable] = str(values[name])
            return _REFERENCES[quote].format(variable)
        return text

    return _PART.sub(replacement, command), variables


class Hooks:
    """Runs those commands where one evaluation's program runs, and passes their output on."""

    def __init__(self, evaluation: Context, values: Mapping[str, object], cwd: Path | None) -> None:
        self._evaluation = evaluation
        self._values = values
        self._cwd = cwd

    def run(self, option: str, command: str, most_s: float = math.inf) -> None:
        """Run the `command` that was given with `option`. Raises `HookFailed` if it fails."""
        if code := self._exit_code(option, command, most_s):
            raise HookFailed(f"{option} `{command}` {describe_exit(code)}")

    def holds(self, option: str, command: str) -> bool:
        """Run a command that tests something, and return whether it says yes.

        Any failure means no, apart from those that show that the test could not be made. Those
        raise `HookFailed`.
        """
        code = self._exit_code(option, command, math.inf)
        if not 0 <= code < 126:  # from there on a shell says that it could not run, or was killed
            raise HookFailed(f"{option} `{command}` {describe_exit(code)}")
        return code == 0

    def _exit_code(self, option: str, command: str, most_s: float) -> int:
        most_s = min(most_s, seconds_in_environment("HPCRUN_HOOK_SECONDS", _LONGEST_S))
        text, variables = with_variables(command, self._values)
        # Not a pipe, which something that the hook leaves in the background would keep open.
        with tempfile.TemporaryFile() as output:
            try:
                return helpers.run(
                    ["/bin/sh", "-c", text],
                    most_s,
                    cwd=self._cwd,
                    env=os.environ | variables,
                    stdout=output,
                    stderr=output,
                ).returncode
            except subprocess.TimeoutExpired:
                raise HookFailed(
                    f"{option} `{command}` had not ended after {format_duration(most_s)}"
                ) from None
            finally:
                output.seek(0)
                self._evaluation.pass_on(2, output.read())
