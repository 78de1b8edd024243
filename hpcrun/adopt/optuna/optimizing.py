"""`Study.optimize`, with each trial as an evaluation."""

import copy
import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.progress_bar import _ProgressBar

from hpcrun.adopt.adoption import Adoption
from hpcrun.adopt.conversation import Conversation, Ending, Listener
from hpcrun.adopt.optuna import storage
from hpcrun.adopt.optuna.trial import run_trial
from hpcrun.libraries.optuna import LIBRARY
from hpcrun.system import patches
from hpcrun.worker.prepared import PoolWork

_optimize = optuna.Study.optimize


def adopt(adoption: Adoption) -> None:
    @functools.wraps(_optimize)
    def optimize(
        study: Any,
        func: Callable[[Any], Any],
        n_trials: int | None = None,
        timeout: float | None = None,
        n_jobs: int = 1,
        catch: Any = (),
        callbacks: Any = None,
        gc_after_trial: bool = False,
        show_progress_bar: bool = False,
    ) -> None:
        if not adoption.is_calling():
            storage.leave_copy_if_forked(study)
            _optimize(
                study,
                func,
                n_trials,
                timeout,
                n_jobs,
                catch,
                callbacks,
                gc_after_trial,
                show_progress_bar,
            )
            return
        storage.enter_copy(study)
        adoption.say_adopted("optuna.Study.optimize")
        at_once = adoption.runtime.session.cpus(os.cpu_count) if n_jobs == -1 else n_jobs
        if at_once < 1:
            raise ValueError(f"n_jobs is {n_jobs}. Give 1 or more, or -1.")
        trials = _Trials(adoption, study, catch, callbacks and list(callbacks), gc_after_trial)
        work = PoolWork(func, around=functools.partial(run_trial, study))
        bar = _ProgressBar(show_progress_bar, n_trials, timeout)
        LIBRARY.optimizing = study
        try:
            with adoption.conversation(work, trials) as conversation:
                trials.run(conversation, n_trials, timeout, at_once, bar)
        finally:
            LIBRARY.optimizing = None
            bar.close()

    patches.OPTUNA_OPTIMIZE.apply(optuna.Study, optimize)


@dataclass
class _Running:
    """A trial in flight, with the answers that must be the same if its evaluation starts over."""

    trial: Any
    first_user_attrs: dict[str, Any]  # those that it had before its objective began
    # Whether to prune, by step. The pruner is not asked twice, since by the second time the study
    # may have the trial's later steps.
    verdicts: dict[int, bool] = field(default_factory=dict)
    # The ids of the trials that its objective has enqueued, by the call's number in the try and the
    # new trial's settings.
    added: dict[str, int] = field(default_factory=dict)


class _Trials(Listener):
    """The script's side of one `optimize`.

    A replay puts the same questions, so samplers end up in the same state.
    """

    def __init__(
        self, adoption: Adoption, study: Any, catch: Any, callbacks: Any, gc_after_trial: bool
    ) -> None:
        self._adoption = adoption
        self._study = study
        self._options = {"catch": catch, "callbacks": callbacks, "gc_after_trial": gc_after_trial}
        self._running: dict[int, _Running] = {}  # by evaluation
        self._stopped = False

    def run(
        self,
        talk: Conversation,
        n_trials: int | None,
        timeout: float | None,
        at_once: int,
        bar: Any,
    ) -> None:
        """Keep `at_once` trials in flight, until the count, the time-out, a stop or an error."""
        trials_left = math.inf if n_trials is None else n_trials
        seconds = 0.0
        failure = None
        while True:
            is_in_time = timeout is None or seconds < timeout
            may_start = is_in_time and not self._stopped and not failure
            while may_start and trials_left > 0 and len(self._running) < at_once:
                trial = self._study.ask()
                trials_left -= 1
                id = talk.submit({"trial": trial.number})
                self._running[id] = _Running(trial, trial.user_attrs)
            if not self._running:
                break
            ending = talk.await_ending()
            seconds = ending.seconds
            try:
                self._tell(ending)
            except Exception as error:  # as in Optuna, the others are left to finish
                failure = failure or error
            else:
                bar.update(seconds, self._study)
        if failure:
            raise failure
        if trials_left > 0 and not self._stopped:
            self._adoption.runtime.link.notice(
                "The study has ended by its timeout, so the clock has decided how many trials it "
                "has, and another run may have more or fewer. For one answer, end it by n_trials."
            )

    def answer(self, id: int, question: Any, recorded: tuple[Any] | None) -> Any:
        """Answer a question from the worker's side of a trial, which is in `trial.py`."""
        running = self._running[id]
        match question:
            case "suggest", name, distribution:
                return self._suggest(running.trial, name, distribution, recorded)
            case "should_prune", step:
                return self._should_prune(running, step, recorded)
            case "storage", *call:
                return self._use_storage(running, *call)
            case ("relative_params",):
                return running.trial.relative_params
            case ("stop",):
                self._stopped = True
                return None
            case ("new_trial",):
                new = self._frozen(running.trial)
                new.params, new.distributions, new.user_attrs = {}, {}, running.first_user_attrs
                return new
        return self._frozen(running.trial)  # the question is ("trial",)

    def knows_all_of(self, id: int, result: Any) -> bool:
        frozen = self._frozen(self._running[id].trial)
        return (
            result["params"].keys() <= frozen.params.keys()
            and result["user_attrs"].keys() <= frozen.user_attrs.keys()
            and result["step"] in (None, *frozen.intermediate_values)
        )

    def _tell(self, ending: Ending) -> None:
        """Have Optuna's own loop tell, log, catch and call back, as if for a new trial."""
        study = self._study
        trial = self._running.pop(ending.id).trial

        def ask() -> Any:
            del study.ask  # the patch below is for one call only
            return trial

        # This future's `result` stands for the objective, and adds none of our frames to a logged
        # traceback. It gets the trial as its `timeout`, which a future that is done ignores.
        outcome: Future[Any] = Future()
        if ending.error is not None:
            outcome.set_exception(ending.error)
        elif "pruned" in ending.result:
            outcome.set_exception(optuna.TrialPruned(ending.result["pruned"]))
        else:
            outcome.set_result(ending.result["value"])
        trial._cached_frozen_trial = self._frozen(trial)
        patches.OPTUNA_ASK.apply(study, ask)
        _optimize(study, outcome.result, n_trials=1, **self._options)
        self._stopped |= study._stop_flag

    def _suggest(
        self, trial: Any, name: str, distribution: Any, recorded: tuple[float] | None
    ) -> float:
        """Sample a parameter, as Optuna's internal float. In a replay the recorded value wins."""
        is_new = name not in trial._cached_frozen_trial.params
        value: float = distribution.to_internal_repr(trial._suggest(name, distribution))
        if is_new and recorded and recorded[0] != value:
            self._adoption.runtime.link.warn(
                "The study's sampler now suggests other values than it did in an earlier attempt, "
                "so its settings, its seed or the machine's floating point have changed. Trials "
                "on record keep their values."
            )
            (value,) = recorded
            trial._cached_frozen_trial.params[name] = distribution.to_external_repr(value)
            trial.storage.set_trial_param(trial._trial_id, name, value, distribution)
        return value

    def _should_prune(
        self, running: _Running, step: int | None, recorded: tuple[bool] | None
    ) -> bool:
        if step in running.verdicts:
            return running.verdicts[step]
        running.trial._cached_frozen_trial = self._frozen(running.trial)
        verdict = bool(running.trial.should_prune())  # in a replay too, since pruners keep notes
        if recorded:
            (verdict,) = recorded
        if step is not None:
            running.verdicts[step] = verdict
        return verdict

    def _use_storage(self, running: _Running, method: str, args: Any, kwargs: Any, nth: int) -> Any:
        """Call a method of the storage for an objective. It is the try's `nth` call of that one."""
        call = functools.partial(getattr(self._study._storage, method), *args, **kwargs)
        # A try that starts over repeats its calls. Only `create_new_trial` would do something else
        # the second time.
        if method != "create_new_trial":
            return call()
        template = kwargs.get("template_trial")
        settings = repr(template and (nth, template.params, template.system_attrs, template.values))
        if settings not in running.added:
            running.added[settings] = call()
        return running.added[settings]

    def _frozen(self, trial: Any) -> Any:
        """A copy of the trial as the storage has it now, which Optuna calls a `FrozenTrial`."""
        return copy.deepcopy(trial.storage.get_trial(trial._trial_id))
