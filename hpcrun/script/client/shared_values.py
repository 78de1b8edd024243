"""Storing a large value once, however many candidates hold it."""

import contextlib

from hpcrun.model.errors import Damaged
from hpcrun.model.facts import Facts, shared_value
from hpcrun.model.records import Stored
from hpcrun.pickling import pieces
from hpcrun.script.client.links import Link
from hpcrun.store import values

_REMEMBERED_BYTES = 1 << 20  # later attempts know of pieces from this size on


class SharedValues:
    """Stores pickles, and gives a large piece that is stored already its old place."""

    def __init__(self, link: Link, facts: Facts) -> None:
        self._link = link
        self._facts = facts
        self._stored: pieces.RecentlyUsed[str, Stored] = pieces.RecentlyUsed()  # by digest

    def put(self, pickled: bytes | pieces.Pieces) -> Stored:
        if isinstance(pickled, bytes):
            return self._link.put(pickled)
        stream = list(map(self._put_piece, pickled.stream))
        buffers = list(map(self._put_piece, pickled.buffers))
        return values.join(stream, buffers)

    def _put_piece(self, piece: memoryview) -> Stored:
        if piece.nbytes <= pieces.LARGE_BYTES:
            return self._link.put(piece)
        digest = pieces.digest(piece)
        if stored := self._stored.get(digest):
            return stored
        return self._stored.put(digest, self._put_unless_on_record(piece, digest))

    def _put_unless_on_record(self, piece: memoryview, digest: str) -> Stored:
        """Return an earlier attempt's intact copy of the piece, or else store the piece."""
        fact = shared_value(digest)
        earlier = fact.read(self._facts)
        with contextlib.suppress(Damaged):  # then it is stored anew
            if earlier and self._link.get(earlier):
                return earlier
        stored = self._link.put(piece)
        if piece.nbytes >= _REMEMBERED_BYTES:
            self._link.send(fact.record(stored))
        return stored
