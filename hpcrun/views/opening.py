"""`open_run`: a run's real objects, for analysis.

This unpickles, and so runs the code that they name.
"""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from hpcrun.model.errors import HpcrunError
from hpcrun.model.records import AttachedSaved, Checkpointed, Finished, Stored
from hpcrun.pickling import bytecode
from hpcrun.store import parts, trainer_files, values
from hpcrun.store.journal import locate
from hpcrun.system import linux_pickles
from hpcrun.system.process_state import process_state
from hpcrun.views.results import Row, rows
from hpcrun.views.status import InspectedRun, inspect_path
from hpcrun.worker import loading


class RecordedEvaluation:
    """The fields of `hpcrun results`. `candidate` and `result` are unpickled when first read."""

    def __init__(self, run: InspectedRun, row: Row) -> None:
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
        self.host: str | None = fields["host"]

    def __repr__(self) -> str:
        return f"<evaluation {self.id}, {self.state}>"

    @cached_property
    def candidate(self) -> Any:
        attempt, _ = locate(self._row.position)
        return self._row.submitted and _load(self._run, self._row.submitted.candidate, attempt)

    @cached_property
    def result(self) -> Any:
        outcome = self._row.outcome
        if not isinstance(outcome, Finished):
            return None
        attempt, _ = locate(self._row.outcome_position)
        return _load(self._run, outcome.result, attempt)

    def checkpoint(self) -> Any:
        """Its last state. That of a finished evaluation is there only with `--keep-checkpoints`."""
        folded = self._run.folded
        begun = folded.begun.get(self.id)
        stored = begun.saves[-1].state if begun and begun.saves else folded.kept.get(self.id)
        if stored is None or self.state == "superseded":
            raise HpcrunError(
                f"Evaluation {self.id} has no checkpoint. A finished evaluation keeps its last one "
                "only with --keep-checkpoints all, or with best if it is the best."
            )
        return _state_in(self._run, stored)

    @property
    def directory(self) -> Path:
        """The evaluation's folder, which exists only if the evaluation used it."""
        return _local(self._run, f"evaluations/{self._row.folder}/")


class Run:
    """A run as it was when it was opened."""

    def __init__(self, inspected: InspectedRun) -> None:
        self._inspected = inspected
        self.state: str = self._inspected.state

    def evaluations(self) -> list[RecordedEvaluation]:
        return [RecordedEvaluation(self._inspected, row) for row in rows(self._inspected)]

    def to_pandas(self, steps: bool = False) -> Any:
        """A table with a typed column for each parameter and metric.

        It has one row for each evaluation, or with `steps` for each reported step.
        """
        from hpcrun.views.frames import to_frame

        return to_frame(self._inspected, steps)

    def checkpoint(self, stage: int = -1) -> Any:
        """The newest state of a stage, or its search.

        Stages count from 1, and -1 is the last that has a checkpoint.
        """
        checkpoints: Mapping[int, Sequence[Checkpointed | AttachedSaved]]
        checkpoints = self._inspected.folded.checkpoints
        stages = sorted(number for number, kept in checkpoints.items() if kept)
        if not stages and (saves := self._inspected.folded.attached):
            checkpoints = _numbered(saves)
            stages = list(checkpoints)
        number = stages[stage] if -len(stages) <= stage < 0 else stage
        if number not in stages:
            advice = "Read .evaluations() instead."
            settings = self._inspected.folded.settings
            if settings and settings.single:
                advice = "Its program's is .evaluations()[0].checkpoint()."
            if stages:
                advice = f"Stages with one: {', '.join(map(str, stages))}."
            raise HpcrunError(f"{self._inspected.run} has no checkpoint of stage {stage}. {advice}")
        return _state_in(self._inspected, checkpoints[number][-1].state)


def open_run(path_or_url: str | os.PathLike[str]) -> Run:
    """Open a run read-only. Define the classes that its pickles name first, as its script did."""
    return Run(inspect_path(os.fspath(path_or_url)))


def _numbered(saves: list[AttachedSaved]) -> dict[int, list[AttachedSaved]]:
    """The stages of the script's ranks, counted from 1 in the order of their checkpoints."""
    stages = dict.fromkeys(save.stage for save in saves)
    return {
        number: [save for save in saves if save.stage == stage]
        for number, stage in enumerate(stages, 1)
    }


def _state_in(inspected: InspectedRun, checkpoint: Stored) -> Any:
    """Unpickle the state in a checkpoint.

    For a checkpoint of several ranks, that is the state of rank 0. A trainer's state also gets the
    paths of its files, under "files".
    """
    paths = {
        piece: _local(inspected, values.relative_path(piece)) for piece in values.pieces(checkpoint)
    }
    first = values.pieces(checkpoint)[0]
    python = inspected.folded.python_of(values.attempt_of_checkpoint(checkpoint))
    if parts.parts_of(checkpoint):
        python, blocks = parts.checked_index(inspected.run, first)
        first = values.join(blocks, [])
    state, _ = _unpickle(inspected, first, python)
    if of_trainer := trainer_files.of(checkpoint):
        return state | {"files": {name: paths[piece] for name, piece in of_trainer.items()}}
    return state


def _local(inspected: InspectedRun, path: str) -> Path:
    """A path in the run, on this machine. A mirror's files are fetched when first needed."""
    if inspected.download:
        inspected.download.fetch(inspected.run.root, path)
    return inspected.run.root / path


def _load(inspected: InspectedRun, stored: Stored, attempt: int) -> Any:
    """Unpickles a value that attempt number `attempt` wrote."""
    in_files = [piece for piece in values.pieces(stored) if piece.startswith("@")]
    for path in {values.relative_path(piece) for piece in in_files}:
        _local(inspected, path)
    return _unpickle(inspected, stored, inspected.folded.python_of(attempt))


def _unpickle(inspected: InspectedRun, stored: Stored, python: str) -> Any:
    """Load a stored pickle. `python` is the version of Python that wrote it."""
    run = inspected.run
    outer = process_state.run_root
    process_state.run_root = run.root
    try:
        data, buffers = loading.read_pieces(stored, lambda piece: values.load(run, piece))
        version = bytecode.other_python(python)
        if version and bytecode.would_be_loaded(data, buffers):
            refusal = bytecode.refusal(f"A pickle in {run}", version)
            raise HpcrunError(f"{refusal} Open it with Python {version}.")
        return linux_pickles.loads(data, buffers)
    except (AttributeError, ImportError) as error:
        raise HpcrunError(
            f"A pickle in {run} cannot be loaded: {error}. Define or import that first."
        ) from None
    finally:
        process_state.run_root = outer
