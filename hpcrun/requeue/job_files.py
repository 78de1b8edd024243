"""The files in the run's `slurm` folder. They are about this cluster alone, and never mirrored."""

import json
import os
import zlib
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hpcrun.model.errors import Damaged
from hpcrun.model.secrets import is_secret
from hpcrun.requeue.tickets import LeftAlone, Ticket
from hpcrun.schedulers.base import Submission
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory

_PRIVATE_FILE = 0o600
_PRIVATE_FOLDER = 0o700


class JobFiles:
    """Reads and writes how to submit the run's job, its tickets, and why it is left alone."""

    def __init__(self, run: RunDirectory) -> None:
        self._run = run
        self._root = run.root / "slurm"

    def save_submission(self, submission: Submission, script: bytes | None) -> None:
        """Record how to submit the job. If `script` is None, the saved copy of it stays."""
        files.make_folder(self._root)
        if script is not None:
            files.make_folder(self._root / "script")
            files.replace(self.script_path(submission), script)
        self._save_environment(submission.environment)
        rest = replace(submission, environment={}, run=str(self._run.root))
        _write(self._root / "submission.json", asdict(rest))

    def forget_submission(self) -> None:
        files.discard(self._root / "submission.json")

    def _save_environment(self, environment: dict[str, str]) -> None:
        """Save the job's variables, with the credentials among them in the user's home.

        They are kept out of the run's directory because that gets copied and shared.
        """
        secrets = {name: value for name, value in environment.items() if is_secret(name, value)}
        public = {name: value for name, value in environment.items() if name not in secrets}
        # A copy of the run has the same identity, and must not overwrite the original's variables.
        vault = path_in_home(f"{self._run.identity()}-{self._path_digest}.json")
        saved: dict[str, object] = {"variables": public, "vault": {}}
        if secrets:
            with files.writing(vault):
                make_folder_in_home(vault.parent)
            _write(vault, secrets, _PRIVATE_FILE)
            saved["vault"] = str(vault)
        _write(self._root / "environment.json", saved, _PRIVATE_FILE)

    def submission(self) -> Submission | None:
        """How to submit the run's job, if that is recorded and this user may read it."""
        fields = _read(self._root / "submission.json")
        saved = _read(self._root / "environment.json")
        if not fields or not saved:
            return None
        environment = saved["variables"]
        if saved["vault"]:
            environment |= _read(Path(saved["vault"])) or {}
        return Submission(**fields | {"environment": environment})

    def cluster(self) -> str:
        """The cluster that the user chose for the job. It is empty for the default one."""
        fields = _read(self._root / "submission.json") or {}
        return str(fields.get("cluster", ""))

    def script_path(self, submission: Submission) -> Path:
        """The run's copy of the job script. It keeps its name, after which Slurm names the job."""
        return self._root / "script" / Path(submission.script or "wrap").name

    def tickets(self) -> list[Ticket]:
        numbers = self._run.numbers("slurm", ".json")
        return [Ticket(**_read(self._ticket_path(number))) for number in numbers]

    def create_ticket(self, ticket: Ticket) -> bool:
        """Returns False if another process has taken the ticket's number."""
        files.make_folder(self._root)
        content = json.dumps(asdict(ticket)).encode()
        return files.create_once(self._ticket_path(ticket.number), content)

    def update_ticket(self, ticket: Ticket) -> None:
        _write(self._ticket_path(ticket.number), asdict(ticket))

    def add_joining_job(self, id_or_tag: str, has_workers: bool = True) -> None:
        """Note one of the jobs of a run with `--join`."""
        files.make_folders(self._joining)
        files.replace(
            self._joining / id_or_tag.replace(":", "+"), b"" if has_workers else b"no workers"
        )

    def joining_jobs(self) -> set[str]:
        """The ids and tags that `add_joining_job` has noted."""
        return {path.name.replace("+", ":") for path in self._joining.glob("[!.]*")}

    def jobs_without_workers(self) -> set[str]:
        """Those of `joining_jobs` that are there only to lead."""
        paths = self._joining.glob("[!.]*")
        return {path.name.replace("+", ":") for path in paths if path.stat().st_size}

    @property
    def _joining(self) -> Path:
        """The folder with a file for each joining job.

        It is named for the run's path, since a copy of the run must not cancel these jobs.
        """
        return self._root / f"joining-{self._path_digest}"

    @property
    def _path_digest(self) -> str:
        return f"{zlib.crc32(os.fsencode(self._run.root)):08x}"

    def mark_replaced(self, ids: Iterable[str]) -> None:
        """Note that these jobs have an outdated script, so that a new job follows each."""
        _write(self._root / "replaced.json", sorted(ids))

    def is_replaced(self, id: str) -> bool:
        return id in (_read(self._root / "replaced.json") or ())

    def left_alone(self, last_attempt: int, last_ticket: int) -> LeftAlone | None:
        """Why the run is left alone, unless it has had an attempt or a ticket since."""
        fields = _read(self._root / "verdict.json")
        if fields and (fields["attempt"], fields["ticket"]) == (last_attempt, last_ticket):
            return LeftAlone(**fields)
        return None

    def save_left_alone(self, left_alone: LeftAlone) -> None:
        files.make_folder(self._root)
        _write(self._root / "verdict.json", asdict(left_alone))

    def _ticket_path(self, number: int) -> Path:
        return self._root / f"{number:06}.json"


def path_in_home(name: str = "") -> Path:
    """A place in the user's home, for what must not lie in a run directory."""
    return Path.home() / ".local/state/hpcrun" / name


def make_folder_in_home(folder: Path) -> None:
    """Make a folder that `path_in_home` has named, so that only the user can read it."""
    files.make_folders(path_in_home().parent)
    path_in_home().mkdir(_PRIVATE_FOLDER, exist_ok=True)
    folder.mkdir(_PRIVATE_FOLDER, exist_ok=True)


def _write(path: Path, value: object, mode: int = files.FILE_MODE) -> None:
    files.replace(path, json.dumps(value).encode(), mode)


def _read(path: Path) -> Any:
    """The file's JSON. None if the file is missing, or private to another user."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, PermissionError):
        return None
    except ValueError:
        raise Damaged(
            f"{path} is damaged. Delete {path.parent}, and submit the job again."
        ) from None
