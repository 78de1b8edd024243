"""Keras's `Model.fit`, which can go on only from the end of an epoch."""

import contextlib
import functools
import inspect
import numbers
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy
from keras.src.trainers import data_adapters

from hpcrun.adopt.trainers import training
from hpcrun.libraries.base import without
from hpcrun.system import patches

_OWN_ORDER = (
    "Model.fit has gone on with data that may keep a place or an order of its own, which was not "
    "saved. If so, its answer is another. Arrays, with no steps_per_epoch, keep none."
)


def adopt() -> None:
    original = keras.Model.fit
    signature = inspect.signature(original)

    @functools.wraps(original)
    def fit(*args: Any, **more: Any) -> Any:
        given = signature.bind(*args, **more).arguments
        model = given["self"]
        theirs = given.get("callbacks") or []
        theirs = list(theirs) if isinstance(theirs, (list, tuple)) else [theirs]
        epochs = given.get("epochs", 1)
        saves_itself = (keras.callbacks.BackupAndRestore, keras.callbacks.CallbackList)
        has_one_epoch = epochs - given.get("initial_epoch", 0) <= 1
        if (
            has_one_epoch
            or not model.compiled
            or any(isinstance(one, saves_itself) for one in theirs)
        ):
            return original(*args, **more)
        settings = {"model": type(model).__qualname__, "batch_size": given.get("batch_size")}
        if isinstance(model.optimizer, keras.Optimizer):
            # None keeps the optimizer's name, which Keras generates, out of the comparison.
            settings |= model.optimizer.get_config() | {"name": None}
        ours = training.begin("Model.fit", 1, settings)
        if ours is None:
            return original(*args, **more)
        callback = _Callback(ours, theirs, epochs)
        given["callbacks"] = [*theirs, callback]
        if ours.state:
            given["initial_epoch"] = epochs if ours.state["has_stopped"] else ours.state["step"]
            if given.get("steps_per_epoch") or not _are_arrays(given.get("x")):
                ours.site.warn(_OWN_ORDER)
        with _noting_adapters(callback.adapters):
            original(**given)
        return callback.whole_history(model)

    patches.KERAS_FIT.apply(keras.Model, fit)


@contextlib.contextmanager
def _noting_adapters(made: list[Any]) -> Iterator[None]:
    """Within the block, add to `made` the first data adapter that Keras makes."""
    original = data_adapters.get_data_adapter

    def get_data_adapter(*args: Any, **more: Any) -> Any:
        made.append(original(*args, **more))
        patches.KERAS_DATA_ADAPTER.apply(data_adapters, original)  # the first has the training data
        return made[-1]

    patches.KERAS_DATA_ADAPTER.apply(data_adapters, get_data_adapter)
    try:
        yield
    finally:
        patches.KERAS_DATA_ADAPTER.apply(data_adapters, original)


def _are_arrays(data: Any) -> bool:
    return all(hasattr(part, "shape") for part in keras.tree.flatten(data))


class _Callback(keras.callbacks.Callback):  # type: ignore[misc]
    """Saves at the ends of epochs, and restores when the training begins.

    It comes last, so that it saves and restores what the user's callbacks, `theirs`, have changed.
    """

    def __init__(self, ours: training.Training, theirs: list[Any], epochs: int) -> None:
        super().__init__()
        self.adapters: list[Any] = []  # the training data's adapter, once Keras has made it
        self._training = ours
        self._theirs = theirs
        self._epochs = epochs
        self._logs: dict[int, dict[str, Any]] = {}  # by epoch
        # The state of each of the user's callbacks when the training began.
        self._first_attributes: list[dict[str, Any]] = []

    def on_train_begin(self, logs: Any = None) -> None:
        self._first_attributes = [_state_of(callback) for callback in self._theirs]
        saved = self._training.state
        if saved is None:
            return
        if not self.model.optimizer.built:
            self.model.optimizer.build(self.model.trainable_variables)
        variables = self._variables()
        if [one.shape for one in saved["variables"]] != [tuple(one.shape) for one in variables]:
            self._training.site.refuse("the model or its optimizer has other variables")
        for variable, value in zip(variables, saved["variables"], strict=True):
            variable.assign(value)
        kept_lists = saved.get("kept_lists", {})
        for index, (callback, changed) in enumerate(
            zip(self._theirs, saved["callbacks"], strict=False)
        ):
            _restore(callback, changed, kept_lists.get(index, ()))
        self._logs = saved["logs"]
        self._write_csv_logs_again()
        for adapter in self.adapters:
            for _ in self._logs:  # an adapter shuffles by its own count of epochs
                adapter.on_epoch_begin()
                adapter.on_epoch_end()
        self._training.restore_generators()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._logs[epoch] = dict(logs or {})
        training.report(logs or {}, epoch=epoch)
        is_last = self.model.stop_training or epoch + 1 == self._epochs
        self._training.at_step(epoch + 1, self._epochs, is_last, self._save)

    def whole_history(self, model: Any) -> Any:
        """The model's `History`, with the epochs of earlier attempts too."""
        if self._training.state:
            history = keras.callbacks.History()
            history.set_model(model)
            history.set_params(self.params)
            history.on_train_begin()
            for epoch, logs in self._logs.items():
                history.on_epoch_end(epoch, logs)  # this also makes it the model's
        return model.history

    def _write_csv_logs_again(self) -> None:
        """Give each `CSVLogger` the epochs that are done, since it has just emptied its file."""
        logger_class = keras.callbacks.CSVLogger
        for callback in self._theirs:
            if isinstance(callback, logger_class) and not callback.append:
                for epoch, logs in self._logs.items():
                    logger_class.on_epoch_end(callback, epoch, logs)  # a subclass may do more

    def _variables(self) -> list[Any]:
        """All the variables to save, of the model and of its optimizer.

        Unlike its weights, a model's variables include the generators of its dropout layers.
        """
        return [*self.model.variables, *self.model.optimizer.variables]

    def _save(self, folder: Path) -> dict[str, Any]:
        callbacks = []
        kept_lists = {}  # for each callback, the names of the lists that it has not replaced
        for index, first in enumerate(self._first_attributes):
            now = _state_of(self._theirs[index])
            kept_lists[index] = [
                name
                for name, one in now.items()
                if isinstance(one, list) and first.get(name) is one
            ]
            # Only what the training has changed, so that an edit of anything else takes effect.
            callbacks.append(
                {
                    name: one
                    for name, one in now.items()
                    if isinstance(one, list) or first.get(name) is not one
                }
            )
        return {
            "variables": [variable.numpy() for variable in self._variables()],
            "callbacks": callbacks,
            "kept_lists": kept_lists,
            "logs": self._logs,
            "has_stopped": self.model.stop_training,
        }


def _state_of(callback: Any) -> dict[str, Any]:
    """A callback's attributes that are numbers, arrays, or lists of those.

    Examples are a count of epochs with no gain, and the best weights. `min_delta` is left out,
    since Keras changes its sign in the first epoch of each attempt.
    """
    attributes = without(vars(callback), ["min_delta"])
    state = {name: value for name, value in attributes.items() if _is_data(value)}
    if isinstance(callback, keras.callbacks.CSVLogger):
        state["keys"] = callback.keys  # its columns
    return state


def _restore(callback: Any, changed: dict[str, Any], kept_lists: Collection[str]) -> None:
    """Set a callback's attributes. Its `kept_lists` are filled, since the script may hold them."""
    attributes = vars(callback)
    for name, value in changed.items():
        if name in kept_lists and isinstance(attributes.get(name), list):
            attributes[name][:] = value
        else:
            attributes[name] = value


def _is_data(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_data, value))
    return isinstance(value, (numbers.Number, numpy.ndarray))
