"""scikit-learn."""

from collections.abc import Callable
from typing import Any

from hpcrun.integrations.base import Library


class Sklearn(Library):
    # An address in a fitted vectorizer, and the durations in a fitted search and in the result of one fit.
    harmless_names = frozenset(
        {"_stop_words_id", "refit_time_", "mean_fit_time", "std_fit_time", "mean_score_time", "std_score_time"}
    ) | {"fit_time", "score_time"}


def plain_task(function: Callable[..., Any], kwargs: dict[str, Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    """A joblib task's function without scikit-learn's wrapper, and its keywords without those that are idle."""
    if type(function).__module__ == "sklearn.utils.parallel":
        function = function.function  # type: ignore[attr-defined]
    # A search hands each fit itself and a tree of all its fits, for its callbacks. Both differ in each process.
    context = kwargs.get("callback_ctx")
    if "caller" in kwargs and type(context).__module__.startswith("sklearn.") and not context._callbacks:  # type: ignore[union-attr]
        kwargs = kwargs | {"caller": None, "callback_ctx": None}
    return function, kwargs


LIBRARY = Sklearn()
