"""The run's copy of the script and of the modules beside it, for when the originals are gone."""

import ast
import hashlib
from collections.abc import Mapping
from pathlib import Path, PurePath

from hpcrun.model.settings import Settings
from hpcrun.store import files, notebooks, templates
from hpcrun.store.layout import RunDirectory


def keep(run: RunDirectory, sources: Mapping[str, bytes]) -> None:
    """Bring the run's copies up to date with the code that is running.

    `sources` maps a path relative to the script's folder to that file's text.
    """
    for name, text in sources.items():
        if _kept(run, name) != text:
            path = run.sources / name
            for folder in reversed(path.relative_to(run.sources).parents):
                files.make_folder(run.sources / folder)
            files.replace(path, text)


def are_kept(run: RunDirectory, settings: Settings) -> bool:
    """Whether the run has its copy of the script, or of a sweep's table, and of each template."""
    names = list(map(templates.copy_of, settings.templates))
    if settings.script:
        names.append(settings.script_name)
    return all(files.exists(run.sources / name) for name in names)


def edits(run: RunDirectory, sources: Mapping[str, bytes]) -> list[str]:
    """Each file whose code differs from the run's copy, with the definitions that changed."""
    found = []
    for name, text in sources.items():
        old = _kept(run, name)
        if old is None or old == text:
            continue
        before = _parts(name, old)
        after = _parts(name, text)
        changed = [part for part in after | before if before.get(part) != after.get(part)]
        if changed:
            found.append(f"{name} ({', '.join(changed)})")
    return found


def digests(run: RunDirectory, folder: Path) -> dict[str, str]:
    """For each module of which the run has a copy, the digest of the same file in `folder`."""
    names = (str(path.relative_to(run.sources)) for path in run.sources.rglob("*.py"))
    found = [name for name in names if (folder / name).is_file()]
    return {name: digest(name, (folder / name).read_bytes()) for name in found}


def digest(name: str, text: bytes) -> str:
    """A file's SHA-256. For code it leaves out what `edits` does, such as comments."""
    if name.endswith(".py") or notebooks.is_notebook(PurePath(name)):
        text = repr(_parts(name, text)).encode()
    return hashlib.sha256(text).hexdigest()


def _kept(run: RunDirectory, name: str) -> bytes | None:
    try:
        return files.read(run.sources / name)
    except FileNotFoundError:
        return None


def _parts(name: str, text: bytes) -> dict[str, str]:
    """The parts of a file's code that are compared, each by the name that `edits` shows for it."""
    if not notebooks.is_notebook(PurePath(name)):
        return _definitions(text)
    # A notebook also holds outputs and prose, whose changes are no edits of its code.
    cells = notebooks.code_cells(PurePath(name), text).values()
    return {"its code cells": "\n".join(filter(None, map(str.strip, cells)))}


def _definitions(text: bytes) -> dict[str, str]:
    """Each top-level definition's syntax tree by name, so that comments do not count."""
    parts: dict[str, str] = {}
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError):
        return parts
    for statement in statements:
        name = getattr(statement, "name", "top-level code")
        parts[name] = parts.get(name, "") + ast.dump(statement)
    return parts
