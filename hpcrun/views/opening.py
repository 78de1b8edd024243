"""`open_run`: a run's real objects, for analysis. This unpickles, and so runs the code that they name."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from hpcrun.model.errors import HpcrunError
from hpcrun.model.records import Finished, Stored
from hpcrun.pickling import names
from hpcrun.store import values
from hpcrun.views.results import Row, rows
from hpcrun.views.status import Standing, standing_of
from hpcrun.worker import loading


class RecordedEvaluation:
    """The fields of `hpcrun results`. `candidate` and `result` are unpickled when first read."""

    def __init__(self, run: Standing, row: Row) -> None:
        self._run = run
        self._row = row
        fields = row.as_json()
        self.id: int = row.id
        self.state: str = row.state
        self.metrics: dict[str, float] = row.metrics
        self.steps: int = fields["steps"]
        self.error: str | None = fields["error"]
        self.tries: int = fields["tries"]
        self.seconds: float = fields["seconds"]
        self.stop_reason: str | None = fields["stop_reason"]
        self.cpu_seconds: float | None = fields["cpu_seconds"]
        self.peak_memory: int | None = fields["peak_memory"]

    def __repr__(self) -> str:
        return f"<evaluation {self.id}, {self.state}>"

    @cached_property
    def candidate(self) -> Any:
        return self._row.submitted and _load(self._run, self._row.submitted.candidate)

    @cached_property
    def result(self) -> Any:
        outcome = self._row.outcome
        return _load(self._run, outcome.result) if isinstance(outcome, Finished) else None

    @property
    def directory(self) -> Path:
        """Exists only if the evaluation used it."""
        return _local(self._run, f"evaluations/{self._row.folder}/")


class Run:
    """A run as it was when it was opened."""

    def __init__(self, standing: Standing) -> None:
        self._standing = standing
        self.state: str = self._standing.state

    def evaluations(self) -> list[RecordedEvaluation]:
        return [RecordedEvaluation(self._standing, row) for row in rows(self._standing)]

    def to_pandas(self, steps: bool = False) -> Any:
        """One row for each evaluation, or for each reported step, with a typed column for each parameter and metric."""
        from hpcrun.views.frames import to_frame

        return to_frame(self._standing, steps)

    def checkpoint(self, stage: int = -1) -> Any:
        """The newest state of a stage, or its search. Stages count from 1; -1 is the last that has one."""
        run = self._standing.run
        kept = {number: found for number, found in sorted(self._standing.folded.checkpoints.items()) if found}
        number = list(kept)[stage] if -len(kept) <= stage < 0 else stage
        if number not in kept:
            have = f"Stages with one: {', '.join(map(str, kept))}." if kept else "Read .evaluations() instead."
            raise HpcrunError(f"{run} has no checkpoint of stage {stage}. {have}")
        return _load(self._standing, kept[number][-1].state)[0]


def open_run(path_or_url: str | os.PathLike[str]) -> Run:
    """Open a run read-only. Define the classes that its pickles name first, as its script did."""
    return Run(standing_of(os.fspath(path_or_url)))


def _local(standing: Standing, path: str) -> Path:
    """A mirror's files are fetched when they are first needed."""
    if standing.download:
        standing.download.fetch(standing.run.root, path)
    return standing.run.root / path


def _load(standing: Standing, stored: Stored) -> Any:
    for path in {values.relative_path(piece) for piece in values.pieces(stored) if piece.startswith("@")}:
        _local(standing, path)
    run = standing.run
    outer, names.run_root = names.run_root, run.root
    try:
        return loading.load(stored, lambda piece: values.load(run, piece))
    except (AttributeError, ImportError) as error:
        raise HpcrunError(f"A pickle in {run} cannot be loaded: {error}. Define or import that first.") from None
    finally:
        names.run_root = outer
