"""The fingerprint of a large value that many candidates hold."""

import numpy
import pandas
import pytest
from hpcrun.identity import fingerprint
from hpcrun.pickling import pieces


@pytest.mark.parametrize("make", [numpy.array, pandas.DataFrame])
def test_it_is_hashed_once_and_has_the_fingerprint_that_it_would_have_had(monkeypatch, make):
    data, hashed = make(numpy.random.default_rng(1).random((100_000, 10))), []
    monkeypatch.setattr(
        pieces,
        "sha256",
        lambda piece, real=pieces.sha256: hashed.append(piece.nbytes) or real(piece),
    )
    prints = [fingerprint.fingerprint((data, n % 2)) for n in range(4)]
    assert sum(hashed) < 9_000_000
    monkeypatch.setattr(fingerprint.Walk, "_of_large", fingerprint.Walk._by_library)
    assert prints == [fingerprint.fingerprint((data, n % 2)) for n in range(4)]
