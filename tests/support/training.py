"""What the tests of trainings share."""

import importlib.util

import pytest


def require(*libraries):
    for library in libraries:
        if not importlib.util.find_spec(library):
            pytest.skip(f"needs {library}: make large-libraries")


def checkpoint_files(lab, run="run"):
    return {path.name for path in lab.path.glob(f"{run}/checkpoints/0*")}


def until_checkpoints(lab, command, count, pattern=".pkl"):
    """Wait until this attempt has written so many. The last may not count yet."""
    before = checkpoint_files(lab)
    seen = set()

    def has_enough():
        seen.update(name for name in checkpoint_files(lab) - before if name.endswith(pattern))
        return len(seen) >= count

    return command.until(has_enough, "its checkpoints")
