"""Which step each report of a long job gets."""

import pytest
from hpcrun.model.metrics import StepCounter

BATCHES = [{"epoch": epoch, "loss": 1.0} for epoch in range(2) for _ in range(3)]


@pytest.mark.parametrize(
    ("reports", "steps"),
    [
        ([{"loss": 1.0}] * 3, [1, 2, 3]),
        ([{"epoch": 5, "loss": 1.0}, {"epoch": 5, "accuracy": 1.0}, {"epoch": 6}], [5, 5, 6]),
        (BATCHES, [0, 1, 2, 3, 4, 5]),
        (
            [
                {"epoch": 0, "global_step": 10, "loss": 1.0},
                {"epoch": 0, "val_loss": 1.0},
                {"epoch": 1, "global_step": 20, "loss": 1.0},
            ],
            [10, 10, 20],
        ),
    ],
)
def test_no_value_replaces_another_and_a_resume_counts_on(reports, steps):
    counter = StepCounter()
    found = []
    for count, metrics in enumerate(reports, 1):
        found.append(counter.step_of(metrics, count))
        counter = StepCounter(*counter.as_saved())
    assert found == steps
