"""A study's `storage=`.

A replay must find the study as the first attempt did, and a database cannot be rewound. So the
script works on a copy in memory, which starts from a recorded reading of the database. Each trial
is written to the database when it has ended, with a mark by which a replay knows that it is there.

The database can be ahead of the run, as when the run comes back from a mirror that trails. The
trials that the run has lost then run again, and the database keeps its own in their place.
"""

import contextlib
import copy
import json
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.storages import InMemoryStorage, JournalStorage
from optuna.trial import TrialState

from hpcrun.adopt.adoption import Adoption, Moment
from hpcrun.system import patches
from hpcrun.system.process_state import process_state

# System attributes of the trials that we write.
_MARK = "hpcrun"  # the run's id, and the trial's number, state and values
_MOMENT = "hpcrun_moment"  # where the run was at that time; 0.2 did not write it
_WAS_ENQUEUED = "hpcrun_was_enqueued"  # someone else had left the trial waiting in the database

_get_storage = optuna.storages.get_storage
_getstate = optuna.Study.__getstate__


def _adoption() -> Adoption:
    assert process_state.adoption
    return process_state.adoption


def adopt(adoption: Adoption) -> None:
    copies: dict[Any, StorageCopy] = {}

    def get_storage(storage: Any) -> Any:
        if storage is None or isinstance(storage, InMemoryStorage) or not adoption.is_calling():
            return _get_storage(storage)
        if storage not in copies:
            copies[storage] = StorageCopy(_get_storage(storage))
            adoption.runtime.at_end.append(copies[storage].write_the_rest)
        return copies[storage]

    def getstate(study: Any) -> dict[str, Any]:
        """A pickled study names its database, as it does without us, and so loads anywhere."""
        state: dict[str, Any] = _getstate(study)
        if isinstance(study._storage, StorageCopy):
            state |= {
                "_storage": study._storage.database,
                "_study_id": study._storage.database_id(study._study_id),
            }
        return state

    patches.OPTUNA_GET_STORAGE.apply(optuna.storages, get_storage)
    patches.OPTUNA_STUDY_GETSTATE.apply(optuna.Study, getstate)


def enter_copy(study: Any) -> None:
    """Move a study that was unpickled, or made on another thread, to the copy in memory."""
    study._storage = optuna.storages.get_storage(study._storage)
    study._study_id = study._storage.get_study_id_from_name(study.study_name)


def leave_copy_if_forked(study: Any) -> None:
    """A study that another process optimizes belongs in the database, where the script looks."""
    storage = study._storage
    if isinstance(storage, StorageCopy) and storage.pid != os.getpid():
        study._storage = storage.database
        study._study_id = storage.database_id(study._study_id)


@dataclass
class _Pairing:
    """A study in the copy, and its twin in the database. Trials go by their numbers in the copy."""

    database_id: int
    read: set[int]  # the database's numbers of the trials that the copy has taken from there
    up_to_date: set[int]  # the trials that need no writing
    written: int  # each trial with a lower number has been written, or needs no writing
    # What the database holds: the marks of our finished trials, the ids of the trials that wait or
    # run, the trials that have ended, and the moments at which we wrote those.
    marks: set[str] = field(default_factory=set)
    unfinished: dict[int, int] = field(default_factory=dict)
    finished: set[int] = field(default_factory=set)
    moments: dict[int, list[Moment]] = field(default_factory=dict)


class StorageCopy(InMemoryStorage):  # type: ignore[misc]
    """The studies of one database that the script has named."""

    def __init__(self, database: Any) -> None:
        super().__init__()
        self.pid = os.getpid()
        self._source = database  # trials are read from here
        # Trials are written here.
        self.database = InMemoryStorage() if _adoption().is_rehearsal else database
        self._named: set[str] = set()  # the studies that have been looked for or made
        self._has_warned = False
        self._pairings: dict[int, _Pairing] = {}  # by the study's id in the copy
        # By study, the script's place at the last look for others' trials.
        self._looked_at: dict[int, tuple[int, int]] = {}

    def database_id(self, study_id: int) -> int:
        return self._pairings[study_id].database_id

    def create_new_study(self, directions: Sequence[Any], study_name: str | None = None) -> int:
        if study_name is not None:
            self._fetch(study_name)
        with _quiet():
            id = int(super().create_new_study(directions, study_name))
        self._pair(id, [])
        return id

    def delete_study(self, study_id: int) -> None:
        """Delete the study, in a replay too.

        Whatever the script then makes under that name is written again.
        """
        super().delete_study(study_id)
        self.database.delete_study(self._pairings.pop(study_id).database_id)

    def get_study_id_from_name(self, study_name: str) -> int:
        self._fetch(study_name)
        return int(super().get_study_id_from_name(study_name))

    def get_all_studies(self) -> Any:
        for name in _once(lambda: [study.study_name for study in self._source.get_all_studies()]):
            self._fetch(name)
        return super().get_all_studies()

    def set_study_user_attr(self, study_id: int, key: str, value: Any) -> None:
        self.database.set_study_user_attr(self._pairings[study_id].database_id, key, value)
        super().set_study_user_attr(study_id, key, value)

    def set_study_system_attr(self, study_id: int, key: str, value: Any) -> None:
        self.database.set_study_system_attr(self._pairings[study_id].database_id, key, value)
        super().set_study_system_attr(study_id, key, value)

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        """Set the attribute as the database would give it back.

        So the value goes through JSON, and for an SQL database the attributes are sorted by key.
        """
        if _trusts_its_cache(self.database):
            super().set_trial_user_attr(trial_id, key, value)
            return
        with self._lock:
            super().set_trial_user_attr(trial_id, key, json.loads(json.dumps(value)))
            if not isinstance(self.database, JournalStorage):
                trial = self.get_trial(trial_id)
                trial.user_attrs = dict(sorted(trial.user_attrs.items()))

    def create_new_trial(self, study_id: int, template_trial: Any = None) -> int:
        id = int(super().create_new_trial(study_id, template_trial))
        self._write_in_order(study_id)
        return id

    def set_trial_state_values(
        self, trial_id: int, state: Any, values: Sequence[float] | None = None
    ) -> bool:
        changed = bool(super().set_trial_state_values(trial_id, state, values))
        study_id, number = self._trial_id_to_study_id_and_number[trial_id]
        if number < self._pairings[study_id].written and state.is_finished():
            self._write(self._pairings[study_id], self.get_trial(trial_id))
        self._write_in_order(study_id)
        return changed

    def get_all_trials(self, study_id: int, *args: Any, **kwargs: Any) -> Any:
        self._take_in_others_trials(study_id)
        return super().get_all_trials(study_id, *args, **kwargs)

    def get_best_trial(self, study_id: int) -> Any:
        self._take_in_others_trials(study_id)
        return super().get_best_trial(study_id)

    def write_the_rest(self) -> None:
        """Call when the script ends, to write the trials that it has left unfinished."""
        for id, pairing in self._pairings.items():
            for trial in self._studies[id].trials:
                has_begun = trial.number in pairing.unfinished and trial.params
                if trial.number >= pairing.written or has_begun:
                    self._write(pairing, trial)

    def _fetch(self, name: str) -> None:
        """Copy the study of that name from the database, if it is there and has not been copied."""
        if name in self._named:
            return
        self._named.add(name)
        if found := _once(lambda: self._read_study(name)):
            directions, user_attrs, system_attrs, trials = found
            with _quiet():
                id = super().create_new_study(directions, name)
            self._studies[id].user_attrs = user_attrs
            self._studies[id].system_attrs = system_attrs
            for trial in trials:
                super().create_new_trial(id, trial)
            self._pair(id, trials)

    def _read_study(self, name: str) -> Any:
        """The study's directions, attributes and trials in the database. Empty if not there."""
        database = self._source
        try:
            id = database.get_study_id_from_name(name)
        except KeyError:
            return ()
        return (
            database.get_study_directions(id),
            database.get_study_user_attrs(id),
            database.get_study_system_attrs(id),
            _without_lost_trials(copy.deepcopy(_trials_in(database, id))),
        )

    def _pair(self, id: int, history: list[Any]) -> None:
        """Find or make the study's twin in the database, and note which trials the twin holds.

        `history` has the trials that were copied from there.
        """
        name = self.get_study_name_from_id(id)
        self._named.add(name)
        try:
            database_id = self.database.get_study_id_from_name(name)
        except KeyError:
            database_id = self.database.create_new_study(self.get_study_directions(id), name)
        waiting = {trial.number for trial in history if not trial.state.is_finished()}
        numbers = {trial.number for trial in history}
        pairing = _Pairing(database_id, numbers, up_to_date=numbers - waiting, written=len(history))
        self._pairings[id] = pairing
        self._looked_at[id] = _adoption().place()
        for trial in _trials_in(self.database, database_id):
            number = _number_in_copy(trial)
            if not (_is_ours(trial) or number in numbers):
                continue
            if trial.state.is_finished():
                pairing.marks.add(trial.system_attrs.get(_MARK, ""))
                pairing.finished.add(number)
                if moment := _moment_of(trial):
                    pairing.moments.setdefault(number, []).append(moment)
            elif _is_ours(trial) or number in waiting:
                pairing.unfinished[number] = trial._trial_id

    def _take_in_others_trials(self, id: int) -> None:
        """Copy the trials that the script's own pools, or other jobs, have finished.

        That is not done during `optimize`, whose course they would change.
        """
        if not _adoption().is_calling() or self._looked_at[id] == _adoption().place():
            return
        pairing = self._pairings[id]

        def read() -> list[Any] | None:
            trials = _trials_in(self.database, pairing.database_id)
            unread = [one for one in trials if one.number not in pairing.read and not _is_ours(one)]
            return [one for one in unread if one.state.is_finished()] or None

        for trial in _adoption().look_for_news("trials", read) or ():
            pairing.read.add(trial.number)
            pairing.up_to_date.add(len(self._studies[id].trials))
            super().create_new_trial(id, trial)
        self._looked_at[id] = _adoption().place()

    def _write_in_order(self, id: int) -> None:
        """Write new trials in order, so that each has the same number in both places."""
        pairing = self._pairings[id]
        trials = self._studies[id].trials
        with self._lock:
            while pairing.written < len(trials):
                trial = trials[pairing.written]
                if not (_adoption().is_calling() or trial.state.is_finished()):
                    break  # a trial of `optimize` waits until it has ended
                self._write(pairing, trial)
                pairing.written += 1

    def _write(self, pairing: _Pairing, trial: Any) -> None:
        """Write a trial to the database, unless that already has an outcome of it.

        A different outcome is written only if the run has since superseded the earlier ones.
        """
        mark = f"{_adoption().run_id}/{trial.number}/{trial.state.name}/{trial.values}"
        has_ended = trial.state.is_finished()
        if trial.number in pairing.up_to_date or mark in pairing.marks:
            return
        earlier_writes = pairing.moments.get(trial.number, ())
        if has_ended and not all(map(_adoption().is_superseded, earlier_writes)):
            self._warn_of_other_outcomes()
            return
        if trial.number in pairing.unfinished:
            if trial.state != TrialState.WAITING:
                self._update(pairing.unfinished[trial.number], trial, mark)
        # A trial that is unfinished here but finished there is not written: the replay has yet to
        # end it.
        elif has_ended or trial.number not in pairing.finished:
            marked = copy.copy(trial)
            marked.system_attrs = _marked(trial, mark)
            pairing.unfinished[trial.number] = self.database.create_new_trial(
                pairing.database_id, marked
            )
        if has_ended:
            pairing.marks.add(mark)
            pairing.unfinished.pop(trial.number)

    def _warn_of_other_outcomes(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            _adoption().runtime.link.warn(
                "The study's storage is ahead of this run, as after a resume from a mirror that "
                "trails: it has trials that have now run again, with other outcomes. It keeps the "
                "first outcomes, and gets no second ones. For those of this run, use study.trials "
                "or `hpcrun results`."
            )

    def _update(self, id: int, trial: Any, mark: str) -> None:
        """Bring the database's unfinished trial `id` up to date with the copy's `trial`.

        The mark is written before the trial's data. So after a kill in between, a replay knows the
        trial as ours and completes it.
        """
        database = self.database
        there = database.get_trial(id)
        if there.state.is_finished():  # by someone else
            return
        if there.state == TrialState.WAITING and not _is_ours(there):
            database.set_trial_system_attr(id, _WAS_ENQUEUED, True)
        for key, value in _marked(trial, mark).items():
            database.set_trial_system_attr(id, key, value)
        database.set_trial_state_values(id, TrialState.RUNNING)
        for name, distribution in trial.distributions.items():
            if name not in there.params:
                value = distribution.to_internal_repr(trial.params[name])
                database.set_trial_param(id, name, value, distribution)
        for step, value in trial.intermediate_values.items():
            database.set_trial_intermediate_value(id, step, value)
        for key, value in trial.user_attrs.items():
            database.set_trial_user_attr(id, key, value)
        if trial.state.is_finished():
            database.set_trial_state_values(id, trial.state, trial.values)


def _trusts_its_cache(database: Any) -> bool:
    """Whether this is an SQL storage of Optuna 3.1.

    Such a storage reads from SQL only when told to, and gives its own trials back as they were set.
    """
    return hasattr(database, "read_trials_from_remote_storage")


def _trials_in(database: Any, study_id: int) -> list[Any]:
    if _trusts_its_cache(database):
        database.read_trials_from_remote_storage(study_id)
    return list(database.get_all_trials(study_id, deepcopy=False))


def _is_ours(trial: Any) -> bool:
    return str(trial.system_attrs.get(_MARK)).startswith(_adoption().run_id)


def _number_in_copy(trial: Any) -> int:
    """Our number for a trial from the database, where others' trials may lie in between."""
    if not _is_ours(trial):
        return int(trial.number)
    _, number, *_ = trial.system_attrs[_MARK].split("/")
    return int(number)


def _marked(trial: Any, mark: str) -> dict[str, Any]:
    """The trial's system attributes, with our mark and the present moment added."""
    return {**trial.system_attrs, _MOMENT: list(_adoption().moment()), _MARK: mark}


def _moment_of(trial: Any) -> Moment | None:
    if _is_ours(trial) and _MOMENT in trial.system_attrs:
        return Moment(*trial.system_attrs[_MOMENT])
    return None


def _without_lost_trials(trials: list[Any]) -> list[Any]:
    """Cut the database's trials off at the first that this run has written and then lost.

    A lost trial is one that was written at a moment which the script has yet to come to. If it were
    taken for the study's history, it would not count for `n_trials`. A lost trial that someone else
    had enqueued is kept, as a waiting one. Others' trials that come after the cut-off are taken in
    later, like any that are added during the run.
    """
    history = []
    for trial in trials:
        moment = _moment_of(trial)
        if moment is None or not _adoption().is_ahead(moment):
            history.append(trial)
        elif _WAS_ENQUEUED in trial.system_attrs:
            history.append(_waiting_again(trial))
        else:
            break
    return history


def _waiting_again(trial: Any) -> Any:
    """The trial as it was when it had been enqueued and had not yet run."""
    fixed_params = trial.system_attrs.get("fixed_params", {})
    waiting = optuna.trial.create_trial(
        state=TrialState.WAITING,
        user_attrs=trial.user_attrs,
        system_attrs={"fixed_params": fixed_params},
    )
    waiting.number = trial.number
    return waiting


def _once(read: Any) -> Any:
    """Read from the database. The script's own reading is recorded, and a replay gets it back."""
    return _adoption().read_once("study", read) if _adoption().is_calling() else read()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Keep Optuna from telling the user that it has made a study in memory."""
    logger = logging.getLogger(InMemoryStorage.__module__)
    before = logger.disabled
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = before
