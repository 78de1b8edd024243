"""Durations and time limits as users type them."""

import math
import random

import pytest
from hpcrun.model.errors import HpcrunError
from hpcrun.model.units import format_duration, parse_duration, parse_walltime

TIMES = {
    "90s": 90,
    "45m": 2700,
    "1h30m": 5400,
    "1H 30min": 5400,
    "1.5h": 5400,
    "2 days": 172800,
    "250ms": 0.25,
    "30": 1800,
    "1:90": 150,
    "4:00:00": 14400,
    "2-": 172800,
    "1-2": 93600,
    "1-2:3": 93780,
    "1-2:3:4": 93784,
    **dict.fromkeys(["0", "0:0", "-1", "UNLIMITED", "infinite"], math.inf),
}


@pytest.mark.parametrize(("text", "seconds"), TIMES.items())
def test_walltime(text, seconds):
    assert parse_walltime(text) == seconds


@pytest.mark.parametrize("text", ["", "1.5", "h", "-5m", "1h30", "1:2:3:4", "soon", "1-2-3", "nan"])
def test_a_bad_walltime_is_refused(text):
    with pytest.raises(HpcrunError, match="not a time limit"):
        parse_walltime(text)


def test_a_printed_duration_can_be_typed_back():
    rng = random.Random(1)
    for seconds in (10 ** rng.uniform(-2, 7) for _ in range(500)):
        assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.06)
