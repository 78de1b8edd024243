"""What `hpcrun sweep --search tpe` runs: each next row is chosen from the results so far.

The journal holds all of the search's state. A resume submits the rows that are on record, and asks
only for new ones, so it cannot diverge on another machine or with another Optuna.
"""

import math
from collections.abc import Callable

from hpcrun.model.errors import EvaluationError
from hpcrun.model.settings import Settings
from hpcrun.programs.sweep import tpe
from hpcrun.programs.sweep.definition import Sweep
from hpcrun.script.client.submissions import Call
from hpcrun.script.runtime import Runtime

Row = dict[str, str]

_RANDOM_RESULTS = 10  # until there are so many, the rows are those of a plain `--sample`


class Search:
    """Keeps one row in flight for each worker, until there are `--samples`."""

    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        sweep: Sweep,
        template: Call,
        recorded_row: Callable[[int], Row | None],
    ) -> None:
        self._runtime = runtime
        self._settings = settings
        self._sweep = sweep
        self._template = template
        self._recorded_row = recorded_row
        self._rows: dict[int, Row] = {}  # by id
        self._losses: dict[int, float] = {}  # by id, for rows that have ended; lower is better
        self._pending: set[int] = set()
        self._errors: list[EvaluationError] = []

    def run(self) -> None:
        runtime = self._runtime
        if runtime.link.workers > 1:
            runtime.link.notice(
                "With several workers the next rows depend on which results come first. For the "
                "same rows in every run, give each attempt --workers 1."
            )
        try:
            for id in range(self._settings.samples):
                if id < runtime.history.submitted and runtime.history.is_empty(id):
                    runtime.session.skip_id()  # the row was removed while the sweep had a table
                    continue
                is_on_record = id < runtime.history.submitted and not runtime.has_other_seed
                row = self._recorded_row(id) if is_on_record else None
                if not is_on_record:
                    self._wait_until(lambda: len(self._pending) < runtime.link.workers)
                self._rows[id] = row or self._next_row(id)
                self._pending.add(runtime.session.submit(self._template.of(self._rows[id])))
            self._wait_until(lambda: not self._pending)
        finally:
            runtime.inbox.forget(self._pending)
            self._template.pool.close()
        if self._errors:
            raise runtime.failures.together(sorted(self._errors, key=lambda error: error.id))

    def _next_row(self, id: int) -> Row:
        if sum(map(math.isfinite, self._losses.values())) < _RANDOM_RESULTS:
            return self._sweep.rows[id].values
        self._runtime.link.flush_submissions()
        trials = [(row, self._losses.get(earlier)) for earlier, row in self._rows.items()]
        return tpe.suggest(self._settings.distributions, trials, f"{self._settings.seed}/tpe/{id}")

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        self._take_ready()
        while not condition():
            self._runtime.inbox.wait(self._pending)
            self._take_ready()

    def _take_ready(self) -> None:
        """Note the loss of each row that has ended.

        An error counts as the worst result, so that the search keeps away from rows like that one.
        """
        inbox = self._runtime.inbox
        for id in inbox.all_ready(self._pending):
            self._pending.remove(id)
            metrics, error = inbox.take(id, self._rows[id])
            if error:
                self._errors.append(error)
            value = (metrics or {}).get(self._settings.metric, math.nan)
            loss = -value if self._settings.mode == "max" else value
            self._losses[id] = math.inf if math.isnan(loss) else loss
