"""The run's `slurm` folder. It is about this cluster alone, and is never mirrored."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hpcrun.model.errors import Damaged
from hpcrun.model.secrets import is_secret
from hpcrun.requeue.tickets import Ticket, Verdict
from hpcrun.schedulers.base import Submission
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory

_PRIVATE = 0o600


class BatchFolder:
    """Holds how to submit the run's job, the tickets, and the verdict."""

    def __init__(self, run: RunDirectory) -> None:
        self._run = run
        self._root = run.root / "slurm"

    def save(self, submission: Submission, script: bytes | None) -> None:
        """Without `script`, the copy that is there stays."""
        files.make_folder(self._root)
        if script is not None:
            files.make_folder(self._root / "script")
            files.replace(self.script(submission), script)
        secrets = {k: v for k, v in submission.environment.items() if is_secret(k, v)}
        # Run directories get copied and shared, so what looks like a credential stays in the user's home.
        vault = Path.home() / ".local/state/hpcrun" / f"{self._run.identity()}.json"
        if secrets:
            with files.writing(vault):
                vault.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _write(vault, secrets, _PRIVATE)
        rest = {name: value for name, value in submission.environment.items() if name not in secrets}
        _write(self._root / "environment.json", {"variables": rest, "vault": secrets and str(vault)}, _PRIVATE)
        _write(self._root / "submission.json", asdict(replace(submission, environment={}, run=str(self._run.root))))

    def submission(self) -> Submission | None:
        fields, saved = (_read(self._root / name) for name in ("submission.json", "environment.json"))
        if not fields or not saved:
            return None
        secrets = saved["vault"] and _read(Path(saved["vault"]))
        return Submission(**fields | {"environment": saved["variables"] | (secrets or {})})

    def cluster(self) -> str:
        return str((_read(self._root / "submission.json") or {}).get("cluster", ""))

    def script(self, submission: Submission) -> Path:
        return self._root / "script" / Path(submission.script or "wrap").name  # Slurm names the job after it

    def tickets(self) -> list[Ticket]:
        return [Ticket(**_read(self._ticket(number))) for number in self._run.numbers("slurm", ".json")]

    def issue(self, ticket: Ticket) -> bool:
        """False if someone else has taken that number."""
        files.make_folder(self._root)
        return files.create_once(self._ticket(ticket.number), json.dumps(asdict(ticket)).encode())

    def amend(self, ticket: Ticket) -> None:
        _write(self._ticket(ticket.number), asdict(ticket))

    def verdict(self, attempt: int, ticket: int) -> Verdict | None:
        fields = _read(self._root / "verdict.json")
        return Verdict(**fields) if fields and (fields["attempt"], fields["ticket"]) == (attempt, ticket) else None

    def pass_verdict(self, verdict: Verdict) -> None:
        files.make_folder(self._root)
        _write(self._root / "verdict.json", asdict(verdict))

    def _ticket(self, number: int) -> Path:
        return self._root / f"{number:06}.json"


def _write(path: Path, value: object, mode: int = files.FILE_MODE) -> None:
    files.replace(path, json.dumps(value).encode(), mode)


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, PermissionError):
        return None
    except ValueError:
        raise Damaged(f"{path} is damaged. Delete {path.parent}, and submit the job again.") from None
