"""A warning for a misspelt metric. A rule on one would never fire, and waste the allocation."""

from collections.abc import Callable

from hpcrun.model import records as r
from hpcrun.model.settings import Settings
from hpcrun.stop_rules.threshold import parse_rule

# How many evaluations must have finished with metrics before the names are checked. One is too few,
# since the first to end are often those that gave up at once.
_EVALUATIONS_TO_WAIT_FOR = 3


def watcher(settings: Settings, warn: Callable[[str], None]) -> Callable[[r.Record], None]:
    """A function to call with each record. It warns once of metrics that are not reported.

    It looks for the metrics of `--metric` and `--stop-rule`, among the first evaluations only.
    """
    wanted = {parse_rule(text).metric for text in settings.stop_rules}
    if settings.metric:
        wanted.add(settings.metric)
    seen: set[str] = set()
    ended = 0

    def on_record(record: r.Record) -> None:
        nonlocal ended
        if ended == _EVALUATIONS_TO_WAIT_FOR:
            return
        if isinstance(record, r.Reported):
            seen.update(record.metrics)
        elif isinstance(record, r.Finished) and record.metrics:
            seen.update(record.metrics)
            if isinstance(record.preview, dict):  # a result's keys count as metrics too
                seen.update(record.preview)
            ended += 1
            if ended == _EVALUATIONS_TO_WAIT_FOR and (missing := wanted - seen):
                warn(
                    f"The first evaluations reported {', '.join(sorted(seen)[:10])}, and no "
                    f"{' or '.join(sorted(missing))}. Check the name in --metric or --stop-rule."
                )

    return on_record
