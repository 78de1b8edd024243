"""Which name a divergence suggests for --ignore."""

from hpcrun.diagnostics.script.ignoring import name_in_reprs
from hpcrun.identity.difference import Difference


def test_the_name_that_two_reprs_point_to_must_be_that_of_one_plain_value():
    reprs = Difference(
        "cfg", "{'lr': 0.1, 'host': 'a'}", "{'lr': 0.1, 'host': 'b'}"
    )  # all that format 1 has kept
    assert name_in_reprs(reprs, {"lr": 0.1, "host": "b"}) == "host"
    assert name_in_reprs(reprs, {"lr": 0.1, "host": "b", "database": {"host": "c"}}) is None
    assert name_in_reprs(reprs, {"lr": 0.1, "host": {"cores": 4}}) is None
    assert name_in_reprs(Difference("rows", "[0, 1]", "[0, 2]"), [0, 2]) is None
