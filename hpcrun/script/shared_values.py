"""Storing a large value once, however many candidates hold it."""

import contextlib
from collections.abc import Mapping
from typing import Any

from hpcrun.model.errors import Damaged
from hpcrun.model.records import Sighted, Stored
from hpcrun.pickling import pieces
from hpcrun.script.links import Link
from hpcrun.store import values

_NOTED_BYTES = 1 << 20  # later attempts know of pieces from this size on


class SharedValues:
    def __init__(self, link: Link, facts: Mapping[str, Any]) -> None:
        self._link = link
        self._facts = facts
        self._stored: pieces.RecentlyUsed[str, Stored] = pieces.RecentlyUsed()  # by digest

    def put(self, pickled: bytes | pieces.Pieces) -> Stored:
        if isinstance(pickled, bytes):
            return self._link.put(pickled)
        return values.join(list(map(self._put_piece, pickled.stream)), list(map(self._put_piece, pickled.buffers)))

    def _put_piece(self, piece: memoryview) -> Stored:
        if piece.nbytes <= pieces.LARGE_BYTES:
            return self._link.put(piece)
        digest = pieces.digest(piece)
        return self._stored.get(digest) or self._stored.put(digest, self._store(piece, f"value/{digest}"))

    def _store(self, piece: memoryview, fact: str) -> Stored:
        earlier: Stored | None = self._facts.get(fact)
        with contextlib.suppress(Damaged):
            if earlier and self._link.get(earlier):
                return earlier
        stored = self._link.put(piece)
        if piece.nbytes >= _NOTED_BYTES:
            self._link.send(Sighted({fact: stored}))
        return stored
