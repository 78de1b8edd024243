from hpcrun.model.settings import Settings
from hpcrun.operations.attempt_settings import changes


def test_another_metric_regex_gets_a_warning_and_a_first_one_does_not():
    old = Settings(metric_regex="train (?P<loss>.+)")
    new = Settings(metric_regex="test (?P<loss>.+)")
    (warning,) = changes(old, new)
    assert warning.startswith("--metric-regex changed")
    assert [*changes(Settings(), new), *changes(new, new)] == []
