"""Noticing that the script's code, a program, a template or an input has changed."""

import hashlib
import os
import shlex
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hpcrun.diagnostics.script import source_files
from hpcrun.diagnostics.script.findings import Findings
from hpcrun.ipc.messages import AttemptConfig
from hpcrun.model.facts import FileVersion, as_ranges, input_file
from hpcrun.model.text import first_few
from hpcrun.script.replay.history import History
from hpcrun.store import files, sources, templates
from hpcrun.store.layout import RunDirectory

_SCRIPT_SUFFIXES = (".py", ".sh", ".r", ".jl", ".m", ".pl", ".rb", ".jar")
_MOST_RANGES_SHOWN = 8


class ChangedFiles:
    """Compares code with the run's copy of it, and any other file with its recorded digest."""

    def __init__(
        self, findings: Findings, history: History, config: AttemptConfig, source: bytes
    ) -> None:
        settings = config.settings
        self.edits: list[str] = []  # a sentence for each change since the attempt before
        self._findings = findings
        self._history = history
        self._run = RunDirectory.at(config.root)
        self._is_sweep = settings.sweep  # a sweep has a table in place of the script's file
        self._home = settings.home_of(Path(config.script)).resolve()
        self._scripts_folder = (self._home / settings.script_name).parent
        # The script's text, until it has been searched for what its functions import.
        self._unsearched_source = b"" if self._is_sweep else source
        self._compared_paths: set[str] = set()

        earlier = history.earlier_settings
        if earlier and earlier.args != settings.args:
            arguments = shlex.join(earlier.args)
            self.edits.append(f"The script's arguments were `{arguments}` in the attempt before.")
        self._compare_sources({settings.script_name: source} if config.script else {})
        # Workers fill in the run's copy of a template, which stays as it is for the attempt.
        for path in settings.templates:
            findings.add_sources(templates.read(self._run, path))
        self._compare_inputs([*settings.templates, *settings.inputs])

    def check_new_modules(self) -> None:
        """Compare the user's modules that have been imported since the last call.

        The run keeps no copy of those outside the script's folder, so they count as inputs.
        """
        imported = source_files.imported_paths()
        found = source_files.beside(
            self._home,
            imported,
            self._findings.sources,
            self._unsearched_source,
            self._scripts_folder,
        )
        self._compare_sources(found)
        self._unsearched_source = b""
        self._compare_inputs(source_files.elsewhere(self._home, imported))

    def check_commands(self, values: Iterable[Any]) -> None:
        """Compare the programs of those values that are an `hpcrun.Command`."""
        for value in values:
            # The class is known by its name, since most scripts never import its module.
            if (type(value).__module__, type(value).__name__) == ("hpcrun", "Command"):
                self._compare_inputs(_files_of_command(vars(value)["argv"]))

    def _compare_sources(self, texts: dict[str, bytes]) -> None:
        if not self._is_sweep:
            for edit in sources.edits(self._run, texts):
                sentence = f"The code was edited between attempts: {edit}."
                self.edits.append(sentence)
                self._findings.warn(f"{sentence} Earlier results came from the old code.")
        self._findings.add_sources(texts)

    def _compare_inputs(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path in self._compared_paths:
                continue
            fact = input_file(path)
            before = fact.read(self._history.facts)
            now = _version_of(path, before)
            if now is None:
                continue
            self._compared_paths.add(path)
            self._findings.add_fact(fact, now)
            if before and before.digest != now.digest:
                attempt = self._history.attempts[-1].number
                results = _results_in_words(self._history)
                self._findings.warn(
                    f"{path} changed before attempt {attempt}. {results} came before that."
                )


def _files_of_command(argv: Sequence[str]) -> list[str]:
    """The program, and its script if the program is an interpreter."""
    found = []
    if program := shutil.which(argv[0]):
        found.append(program)
    for word in argv[1:4]:
        if word.lower().endswith(_SCRIPT_SUFFIXES) and os.path.isfile(word):
            found.append(word)
            break
    return list(map(os.path.abspath, found))


def _version_of(path: str, before: FileVersion | None) -> FileVersion | None:
    """The file's size, time and digest, or None if it cannot be read.

    The file is read only if its size or time differs from `before`. A folder's digest is that of
    its listing.
    """
    if os.path.isdir(path):
        listing = sorted((name, tuple(stamp)) for name, stamp in files.listing(Path(path)).items())
        return FileVersion(0, 0, hashlib.sha256(repr(listing).encode()).hexdigest())
    digest = hashlib.sha256()
    try:
        stamp = files.Stamp.of(os.stat(path))
        if before and stamp == files.Stamp(before.size, before.modified_ns):
            return before
        with open(path, "rb") as file:
            while data := file.read(1 << 20):
                digest.update(data)
    except OSError:
        return None
    return FileVersion(stamp.size, stamp.modified_ns, digest.hexdigest())


def _results_in_words(history: History) -> str:
    ranges = as_ranges(history.finished())
    if not ranges:
        return "The script's checkpoints" if history.checkpoints else "No results"
    spelled = []
    for first, end in ranges:
        last = end - 1
        spelled.append(str(first) if first == last else f"{first}-{last}")
    return f"The results of evaluations {first_few(spelled, _MOST_RANGES_SHOWN)}"
