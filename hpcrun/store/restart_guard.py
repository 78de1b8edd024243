"""Making `--before-restart` safe to interrupt, and keeping it from running twice for one restart.

Such a command moves or overwrites restart files. So the files that it may touch are copied first,
and put back unless it has succeeded.
"""

import json
import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from hpcrun.store import files
from hpcrun.store.files import Stamp
from hpcrun.store.layout import RunDirectory

_COPIED = "copied.json"  # once the copies are whole: the files' paths, in the order of the copies
_DONE = "done.json"  # once the command has succeeded: the files' stamps then
# What is noted of an evaluation, each as an empty file.
HAS_SAVED = "has-saved"  # there has been a progress file, though a command may have moved it since
WAS_STOPPED = "was-stopped"  # by `--stop-command`, whose stop file may still be there


class RestartGuard:
    """Keeps its copies and notes in a folder of the run, which one evaluation has to itself."""

    def __init__(self, run: RunDirectory, evaluation_folder: str) -> None:
        self._run = run
        self._notes = run.root / "restarts" / evaluation_folder
        self._folder = self._notes / "command"

    def note(self, name: str) -> None:
        with files.writing(self._notes):
            files.make_folders(self._notes)
        files.replace(self._notes / name, b"")

    def is_noted(self, name: str) -> bool:
        return files.exists(self._notes / name)

    def undo_interrupted(self) -> None:
        """Put the files back from their copies, if the command has begun and has not succeeded.

        Call it before anything looks at the restart files.
        """
        if not files.exists(self._folder / _COPIED):
            return
        with files.writing(self._folder):
            for number, name in enumerate(json.loads(files.read(self._folder / _COPIED))):
                self._put_back(self._folder / str(number), self._run.root / name)
        self._forget_command()

    def run_once(self, command: Callable[[], None], find: Callable[[], Collection[Path]]) -> None:
        """Run the command, with copies of its files to put back if it fails.

        It is skipped if the files are as its last success left them, unless `--stop-command` has
        stopped the program since. `find` gives the files that the command may touch, as they are at
        the time.
        """
        stamps = self._stamps(find())
        done = self._folder / _DONE
        is_as_left = stamps and files.exists(done) and json.loads(files.read(done)) == stamps
        if is_as_left and not self.is_noted(WAS_STOPPED):
            return
        self._forget_command()
        with files.writing(self._folder):
            files.make_folders(self._folder)
            for number, name in enumerate(stamps):
                files.sync(Path(shutil.copy2(self._run.root / name, self._folder / str(number))))
        files.replace(self._folder / _COPIED, json.dumps(list(stamps)).encode())
        try:
            command()
        except BaseException:
            self.undo_interrupted()
            raise
        paths_after = find()
        with files.writing(self._folder):
            # Without this, a crash of the node could lose both the files and their copies.
            for path in paths_after:
                files.sync(path)
        files.replace(done, json.dumps(self._stamps(paths_after)).encode())
        files.discard(self._folder / _COPIED)
        files.discard(self._notes / WAS_STOPPED)
        for number in range(len(stamps)):
            files.discard(self._folder / str(number))

    def forget(self) -> None:
        self._forget_command()
        shutil.rmtree(self._notes, ignore_errors=True)

    def _forget_command(self) -> None:
        files.discard(self._folder / _COPIED)  # first, since it says that the copies are whole
        shutil.rmtree(self._folder, ignore_errors=True)

    def _put_back(self, copy: Path, path: Path) -> None:
        """Restore a file from its copy, unless it is unchanged.

        What is there now is set aside, since a person may have mended it meanwhile.
        """
        now = Stamp.at(path)
        if now == Stamp.at(copy):
            return
        if now and now.size:
            aside = self._run.new_place_aside()
            files.make_folders(aside)
            shutil.copy2(path, aside)
        if path.is_symlink():  # the command may have pointed it at another restart file
            path.unlink()
        files.make_folders(path.parent)
        files.sync(Path(shutil.copy2(copy, path)))

    def _stamps(self, paths: Collection[Path]) -> dict[str, list[int]]:
        """Each file's stamp by its name, which in the run is relative, since the run may move."""
        stamps = {}
        for path in sorted(map(Path, map(os.path.abspath, paths))):
            is_in_run = path.is_relative_to(self._run.root)
            name = str(path.relative_to(self._run.root) if is_in_run else path)
            stamps[name] = list(Stamp.of(path.stat()))
        return stamps
