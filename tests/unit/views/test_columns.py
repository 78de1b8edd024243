"""The headings of a table of results."""

from hpcrun.views.columns import Column, by_heading


def test_no_two_columns_have_one_heading():
    row = {Column("x", "candidate"): 1, Column("result.x", "metrics"): 2, Column("x", "result"): 3}
    assert by_heading([row]) == [{"x": 1, "result.x": 2, "result.result.x": 3}]
