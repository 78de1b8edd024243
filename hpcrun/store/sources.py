"""The run's copy of the script and of the modules beside it, for when the originals are gone."""

import ast
import os
from collections.abc import Mapping
from pathlib import Path

from hpcrun.store import files
from hpcrun.store.layout import RunDirectory, template_copy


def keep(run: RunDirectory, sources: Mapping[str, bytes]) -> None:
    """`sources` maps a path relative to the script's folder to the text that is running."""
    for name, text in sources.items():
        if _kept(run, name) != text:
            path = run.sources / name
            for folder in reversed(path.relative_to(run.sources).parents):
                files.make_folder(run.sources / folder)
            files.replace(path, text)


def edits(run: RunDirectory, sources: Mapping[str, bytes]) -> list[str]:
    """Each file whose code differs from the run's copy, with the definitions that changed."""
    found = []
    for name, text in sources.items():
        if (old := _kept(run, name)) is not None and old != text:
            before, after = _definitions(old), _definitions(text)
            if changed := [part for part in {**after, **before} if before.get(part) != after.get(part)]:
                found.append(f"{name} ({', '.join(changed)})")
    return found


def _kept(run: RunDirectory, name: str) -> bytes | None:
    try:
        return files.read(run.sources / name)
    except FileNotFoundError:
        return None


def _definitions(text: bytes) -> dict[str, str]:
    parts: dict[str, str] = {}
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError):
        return parts
    for statement in statements:
        name = getattr(statement, "name", "top-level code")
        parts[name] = parts.get(name, "") + ast.dump(statement)
    return parts


def template(run: RunDirectory, path: str) -> bytes:
    """From the run's copy, if the original is gone."""
    return files.read(Path(path) if os.path.isfile(path) else run.sources / template_copy(os.path.basename(path)))
