"""What a run holds that only the Python of an earlier attempt can use."""

import contextlib

from hpcrun.identity.fingerprint import depends_on_bytecode
from hpcrun.model.errors import Damaged
from hpcrun.model.records import Errored, Finished, Outcome, Stored, Submitted
from hpcrun.pickling import bytecode
from hpcrun.script.client.links import Link
from hpcrun.script.client.submissions import Call
from hpcrun.script.replay.history import History
from hpcrun.store import values
from hpcrun.worker import loading


class OtherPythons:
    """Each method says why this Python cannot use something on record, or gives None."""

    def __init__(self, link: Link, history: History) -> None:
        self._link = link
        self._history = history
        versions = {
            attempt.number: bytecode.other_python(attempt.python) for attempt in history.attempts
        }
        # By attempt, the version of its Python, only where that is not this one.
        self._versions = {number: version for number, version in versions.items() if version}

    def why_checkpoint_is_unusable(self, stage: int, stored: Stored) -> str | None:
        return self._why_unusable(
            f"The checkpoint of stage {stage}", values.attempt_of_checkpoint(stored), stored
        )

    def why_evaluation_is_unusable(self, id: int, outcome: Outcome | None) -> str | None:
        """Why this Python cannot load an evaluation's result, exception or checkpoints."""
        if not self._versions:
            return None
        if isinstance(outcome, Finished):
            return self._why_unusable(
                f"The result of evaluation {id}", self._history.ended_in(id), outcome.result
            )
        if isinstance(outcome, Errored):
            return self._why_unusable(
                f"The exception of evaluation {id}", self._history.ended_in(id), outcome.exception
            )
        for stored in self._history.checkpoints_of(id):
            attempt = values.attempt_of_checkpoint(stored)
            if why := self._why_unusable(
                f"The checkpoint of evaluation {id}", attempt, stored, is_for_worker=True
            ):
                return f"{why} To begin each unfinished evaluation again, add --unfinished restart."
        return None

    def why_candidate_is_unusable(
        self, recorded: Submitted, is_for_worker: bool = False
    ) -> str | None:
        attempt = self._history.submitted_in(recorded.id)
        return self._why_unusable(
            f"The candidate of evaluation {recorded.id}", attempt, recorded.candidate, is_for_worker
        )

    def why_observation_is_unusable(self, number: int, stored: Stored) -> str | None:
        return self._why_unusable(
            "A value that the script has read", self._history.observed_in(number), stored
        )

    def why_fingerprints_cannot_match(self, id: int, call: Call) -> str | None:
        """Why a call differs from the recorded one, if the cause is another Python's bytecode."""
        version = self._versions.get(self._history.submitted_in(id))
        if version is None:
            return None
        in_bound_data = depends_on_bytecode(call.callee.parts, lambdas_are_data=False)
        if not (in_bound_data or depends_on_bytecode(call.compared(), lambdas_are_data=True)):
            return None
        return (
            f"Evaluation {id} holds a lambda or a generated function, which is compared by its "
            f"bytecode. It was recorded by Python {version}, and this is {bytecode.THIS_PYTHON}. "
            f"Resume with Python {version}."
        )

    def _why_unusable(
        self, what: str, attempt: int, stored: Stored | None, is_for_worker: bool = False
    ) -> str | None:
        version = self._versions.get(attempt)
        if version is None or not stored:
            return None
        with contextlib.suppress(Damaged):  # whoever loads the value will report that
            data, buffers = loading.read_pieces(stored, self._link.get)
            # A class that was made in a function is pickled by name, with a spare copy. A worker
            # has not made the script's classes, so it may need the bytecode in any such copy.
            if is_for_worker:
                needs_bytecode = bytecode.is_in(data)
            else:
                needs_bytecode = bytecode.would_be_loaded(data, buffers)
            if needs_bytecode:
                return bytecode.refusal(what, version) + f" Resume with Python {version}."
        return None
