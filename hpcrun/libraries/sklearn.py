"""scikit-learn, of any version: each private name here is used only on an object that has it."""

import sys
from collections.abc import Callable
from typing import Any

from hpcrun.libraries.base import Library, derives_from, without

_DURATIONS_OF_A_FIT = ("fit_time", "score_time")
_DURATIONS_OF_A_SEARCH = ("mean_fit_time", "std_fit_time", "mean_score_time", "std_score_time")


class Sklearn(Library):
    names_left_out_by_rules_2 = frozenset(
        {"_stop_words_id", "refit_time_", *_DURATIONS_OF_A_FIT, *_DURATIONS_OF_A_SEARCH}
    )

    def get_options(self) -> dict[str, Any]:
        """What `set_config` sets. `transform_output`, for one, decides what a transformer gives."""
        config: dict[str, Any] = getattr(sys.modules["sklearn"], "get_config", dict)()
        return {name: value for name, value in config.items() if type(value) in (bool, int, str)}

    def set_options(self, options: dict[str, Any]) -> None:
        for name, value in self.get_options().items():
            if options.get(name, value) != value:
                sys.modules["sklearn"].set_config(**{name: options[name]})

    def counted_attributes(self, value: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        """Leave out the address that a fitted vectorizer holds, and a fitted search's durations."""
        if "_stop_words_id" in attributes and derives_from(value, "sklearn", "_VectorizerMixin"):
            return without(attributes, ["_stop_words_id"])
        if "cv_results_" in attributes and derives_from(value, "sklearn", "BaseSearchCV"):
            results = without(attributes["cv_results_"], _DURATIONS_OF_A_SEARCH)
            return without(attributes, ["refit_time_"]) | {"cv_results_": results}
        return attributes


def durations_in_result(function: str) -> tuple[str, ...]:
    """The keys that hold durations in the plain dict which the function of that name returns."""
    is_fit = function == "sklearn.model_selection._validation._fit_and_score"
    return _DURATIONS_OF_A_FIT if is_fit else ()


def plain_task(
    function: Callable[..., Any], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """A joblib task's function without scikit-learn's wrapper, and its keywords that count."""
    if type(function).__module__ == "sklearn.utils.parallel":
        function = getattr(function, "function", function)
    # For its callbacks, a search passes each fit the search itself (`caller`) and a tree of all its
    # fits (`callback_ctx`). Both differ in each process, so they are dropped if it has no callback.
    context = kwargs.get("callback_ctx")
    is_sklearns = "caller" in kwargs and type(context).__module__.startswith("sklearn.")
    if is_sklearns and not getattr(context, "_callbacks", True):
        kwargs = kwargs | {"caller": None, "callback_ctx": None}
    return function, kwargs


LIBRARY = Sklearn()
