"""Paths to the parts of a value, such as `cfg.meta['host']`, and those that `--ignore` covers."""

import re
from collections.abc import Iterable

ANY_INDEX = "*"
_STEP = re.compile(r"\[[^\[\]]*\]|[.<]?[^.\[<]+")
_KEY_LIKE_A_NAME = re.compile(r"\['([^\W\d]\w*)'\]")
_OTHER_KEY = re.compile(r"\['([^'\[\]]*)'\]")


def steps_of(path: str) -> list[str]:
    """Split a path into its steps, without their dots, brackets and quotes.

    So `a.b`, `a['b']` and the `a[b]` that a shell leaves of that all give the same steps.
    """
    return [step.strip(".[]").strip("'\"") for step in _STEP.findall(path)]


def without_quotes(path: str) -> str:
    """The same path, in the form that is easiest to type in a shell."""
    return _OTHER_KEY.sub(r"[\1]", _KEY_LIKE_A_NAME.sub(r".\1", path))


class IgnoredPaths:
    """The paths among the values of `--ignore`.

    A name is left out of fingerprints, wherever it stands. A path is not: it applies when two
    values whose fingerprints differ are compared part by part. With `FUNCTION:` in front, it
    applies to that function's calls alone.
    """

    def __init__(self, ignored: Iterable[str] = (), function: str = "") -> None:
        self.used: set[str] = set()  # the values of `--ignore` that have covered a part
        self._paths: dict[str, list[str]] = {}  # the steps of each
        for text in ignored:
            path = text.removeprefix(f"{function}:") if function else text
            steps = steps_of(path)
            is_only_a_name = path == text and len(steps) == 1
            if steps and not is_only_a_name:
                self._paths[text] = steps

    def __bool__(self) -> bool:
        return bool(self._paths)

    def cover(self, path: str) -> bool:
        """Whether the part at `path` is ignored, itself or as part of something that is."""
        if not self._paths:
            return False
        steps = steps_of(path)
        covering = [
            text
            for text, ignored in self._paths.items()
            if len(ignored) <= len(steps) and _agree(ignored, steps)
        ]
        self.used.update(covering)
        return bool(covering)

    def last_steps_inside(self, path: str) -> list[str]:
        """The last step of each ignored path that leads to somewhere inside the part at `path`."""
        if not self._paths:
            return []
        steps = steps_of(path)
        return [
            ignored[-1]
            for ignored in self._paths.values()
            if len(ignored) > len(steps) and _agree(ignored, steps)
        ]


def _agree(ignored: list[str], steps: list[str]) -> bool:
    """Whether two paths have the same steps, as far as both go."""
    pairs = zip(ignored, steps, strict=False)
    return all(
        wanted == step or (wanted == ANY_INDEX and step.isdecimal()) for wanted, step in pairs
    )
