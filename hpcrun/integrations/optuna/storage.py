"""A study's `storage=`.

A replay must find the study as the first attempt did, and a database cannot be rewound. So the script works on a copy
in memory, which starts from a recorded reading of the database. Each trial is written to the database when it has
ended, with a mark by which a replay knows that it is there.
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

from hpcrun.integrations.adoption import Script

_MARK = "hpcrun"  # a system attribute of each trial that we have written
_get_storage, _getstate = optuna.storages.get_storage, optuna.Study.__getstate__
_script: Script


def adopt(script: Script) -> None:
    global _script
    _script = script
    copies: dict[Any, StorageCopy] = {}

    def get_storage(storage: Any) -> Any:
        if storage is None or isinstance(storage, InMemoryStorage) or not script.is_calling():
            return _get_storage(storage)
        if storage not in copies:
            copies[storage] = StorageCopy(_get_storage(storage))
            script.at_end(copies[storage].write_the_rest)
        return copies[storage]

    def getstate(study: Any) -> dict[str, Any]:
        """A pickled study names its database, as it does without us, and so can be loaded anywhere."""
        state: dict[str, Any] = _getstate(study)
        if isinstance(study._storage, StorageCopy):
            state |= {"_storage": study._storage.database, "_study_id": study._storage.database_id(study._study_id)}
        return state

    optuna.storages.get_storage, optuna.Study.__getstate__ = get_storage, getstate


def enter_copy(study: Any) -> None:
    """For a study that was unpickled, or made on another thread."""
    study._storage = optuna.storages.get_storage(study._storage)
    study._study_id = study._storage.get_study_id_from_name(study.study_name)


def leave_copy_if_forked(study: Any) -> None:
    """A study that another process optimizes belongs in the database, where the script will find its trials."""
    if isinstance(study._storage, StorageCopy) and study._storage.pid != os.getpid():
        study._storage, study._study_id = study._storage.database, study._storage.database_id(study._study_id)


@dataclass
class _Pairing:
    """A study in the copy, and its twin in the database."""

    database_id: int
    read: set[int]  # the database's numbers of the trials that the copy has taken from there
    settled: set[int]  # the copy's numbers of those that need no writing
    marks: set[str] = field(default_factory=set)  # of the finished trials that the database holds
    unfinished: dict[int, int] = field(default_factory=dict)  # the database's ids of those that wait or run there
    finished: set[int] = field(default_factory=set)  # the copy's numbers of those that have ended there
    written: int = 0  # trials before this number have been seen to


class StorageCopy(InMemoryStorage):  # type: ignore[misc]
    """The studies of one database that the script has named."""

    def __init__(self, database: Any) -> None:
        super().__init__()
        self.pid, self._source = os.getpid(), database
        self.database = InMemoryStorage() if _script.is_rehearsal else database  # to write to
        self._named: set[str] = set()
        self._pairings: dict[int, _Pairing] = {}
        self._looked_at: dict[int, object] = {}  # the script's place at the last look for others' trials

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
        """In a replay too. Whatever the script then makes under that name is written again."""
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
        """As the database would give it back: through JSON, and from SQL in the order of the keys."""
        with self._lock:
            super().set_trial_user_attr(trial_id, key, json.loads(json.dumps(value)))
            if not isinstance(self.database, JournalStorage):
                trial = self.get_trial(trial_id)
                trial.user_attrs = dict(sorted(trial.user_attrs.items()))

    def create_new_trial(self, study_id: int, template_trial: Any = None) -> int:
        id = int(super().create_new_trial(study_id, template_trial))
        self._write_in_order(study_id)
        return id

    def set_trial_state_values(self, trial_id: int, state: Any, values: Sequence[float] | None = None) -> bool:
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
        for id, pairing in self._pairings.items():
            for trial in self._studies[id].trials:
                if trial.number >= pairing.written or (trial.number in pairing.unfinished and trial.params):
                    self._write(pairing, trial)

    def _fetch(self, name: str) -> None:
        if name in self._named:
            return
        self._named.add(name)
        if found := _once(lambda: self._read_study(name)):
            directions, user_attrs, system_attrs, trials = found
            with _quiet():
                id = super().create_new_study(directions, name)
            self._studies[id].user_attrs, self._studies[id].system_attrs = user_attrs, system_attrs
            for trial in trials:
                super().create_new_trial(id, trial)
            self._pair(id, trials)

    def _read_study(self, name: str) -> Any:
        database = self._source
        try:
            id = database.get_study_id_from_name(name)
        except KeyError:
            return ()
        attrs = database.get_study_user_attrs(id), database.get_study_system_attrs(id)
        return database.get_study_directions(id), *attrs, database.get_all_trials(id)

    def _pair(self, id: int, history: list[Any]) -> None:
        name = self.get_study_name_from_id(id)
        self._named.add(name)
        try:
            database_id = self.database.get_study_id_from_name(name)
        except KeyError:
            database_id = self.database.create_new_study(self.get_study_directions(id), name)
        waiting = {trial.number for trial in history if not trial.state.is_finished()}
        numbers = {trial.number for trial in history}
        pairing = self._pairings[id] = _Pairing(database_id, numbers, numbers - waiting, written=len(history))
        self._looked_at[id] = _script.place()
        for trial in self.database.get_all_trials(database_id, deepcopy=False):
            number = int(trial.system_attrs[_MARK].split("/")[1]) if _is_ours(trial) else trial.number
            if not (_is_ours(trial) or number in numbers):
                continue
            if trial.state.is_finished():
                pairing.marks.add(trial.system_attrs.get(_MARK, ""))
                pairing.finished.add(number)
            elif _is_ours(trial) or number in waiting:
                pairing.unfinished[number] = trial._trial_id

    def _take_in_others_trials(self, id: int) -> None:
        """Those of the script's own pools, or of other jobs. Not during `optimize`, whose course they would change."""
        if not _script.is_calling() or self._looked_at[id] == _script.place():
            return
        pairing = self._pairings[id]

        def read() -> list[Any] | None:
            trials = self.database.get_all_trials(pairing.database_id, deepcopy=False)
            return [
                t for t in trials if t.state.is_finished() and t.number not in pairing.read and not _is_ours(t)
            ] or None

        for trial in _script.look_for_news("trials", read) or ():
            pairing.read.add(trial.number)
            pairing.settled.add(len(self._studies[id].trials))
            super().create_new_trial(id, trial)
        self._looked_at[id] = _script.place()

    def _write_in_order(self, id: int) -> None:
        """So that a trial has the same number in both places. Only those of `optimize` wait until they have ended."""
        pairing, trials = self._pairings[id], self._studies[id].trials
        with self._lock:
            while pairing.written < len(trials) and (
                _script.is_calling() or trials[pairing.written].state.is_finished()
            ):
                self._write(pairing, trials[pairing.written])
                pairing.written += 1

    def _write(self, pairing: _Pairing, trial: Any) -> None:
        mark = f"{_script.run_id}/{trial.number}/{trial.state.name}/{trial.values}"
        has_ended = trial.state.is_finished()
        if trial.number in pairing.settled or mark in pairing.marks:
            return
        if trial.number in pairing.unfinished:
            if trial.state != TrialState.WAITING:
                self._update(pairing.unfinished[trial.number], trial, mark)
        elif has_ended or trial.number not in pairing.finished:  # else a replay has yet to come to its end
            marked = copy.copy(trial)
            marked.system_attrs = trial.system_attrs | {_MARK: mark}
            pairing.unfinished[trial.number] = self.database.create_new_trial(pairing.database_id, marked)
        if has_ended:
            pairing.marks.add(mark)
            pairing.unfinished.pop(trial.number)

    def _update(self, id: int, trial: Any, mark: str) -> None:
        """If a kill comes in between, the mark lets a replay go on with it."""
        database = self.database
        if (there := database.get_trial(id)).state.is_finished():  # by someone else
            return
        for key, value in (trial.system_attrs | {_MARK: mark}).items():
            database.set_trial_system_attr(id, key, value)
        database.set_trial_state_values(id, TrialState.RUNNING)
        for name, distribution in trial.distributions.items():
            if name not in there.params:
                database.set_trial_param(id, name, distribution.to_internal_repr(trial.params[name]), distribution)
        for step, value in trial.intermediate_values.items():
            database.set_trial_intermediate_value(id, step, value)
        for key, value in trial.user_attrs.items():
            database.set_trial_user_attr(id, key, value)
        if trial.state.is_finished():
            database.set_trial_state_values(id, trial.state, trial.values)


def _is_ours(trial: Any) -> bool:
    return str(trial.system_attrs.get(_MARK)).startswith(_script.run_id)


def _once(read: Any) -> Any:
    return _script.read_once("study", read) if _script.is_calling() else read()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Or Optuna would tell the user of a study in memory."""
    logger = logging.getLogger(InMemoryStorage.__module__)
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before
