"""scikit-learn."""

from hpcrun.integrations.base import Library


class Sklearn(Library):
    # An address in a fitted vectorizer, and the durations in a fitted search.
    harmless_names = frozenset(
        {"_stop_words_id", "refit_time_", "mean_fit_time", "std_fit_time", "mean_score_time", "std_score_time"}
    )


LIBRARY = Sklearn()
