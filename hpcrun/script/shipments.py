"""Storing the functions of workers that are not forked from the script, without writing any piece twice."""

import itertools
import os
import sys
from collections import deque

from hpcrun import integrations
from hpcrun.ipc.messages import Briefing
from hpcrun.model.records import Stored
from hpcrun.pickling import pieces
from hpcrun.pickling.reach import users_modules
from hpcrun.pickling.shipping import PackedFunction
from hpcrun.store import values
from hpcrun.store.layout import RunDirectory
from hpcrun.worker.spawned import Shipment

_RECENT = 2
_CALLS = "hpcrun.script.calls"  # which `hpcrun.report` and its like would import in each worker


class Shipments:
    """A large piece has a file, which stays while an open pool or one of the latest shipments has that piece.

    So an unchanged function makes an equal `Shipment`, and its loader is used again.
    """

    def __init__(self, run: RunDirectory, briefing: Briefing, writer: values.ValueWriter) -> None:
        self._run, self._briefing, self._writer = run, briefing, writer
        self._files: dict[str, Stored] = {}  # by digest
        self._open: dict[int, Stored] = {}  # by pool
        self._recent: deque[Stored] = deque(maxlen=_RECENT)
        self._numbers = itertools.count()
        self._specs: dict[str, object] = {}  # of the user's modules; a reload makes a new one
        self._reloads = 0
        self._environment = dict(os.environ)  # before the script began

    def open(self, pool: int, packed: PackedFunction) -> Shipment:
        pickled = packed.pickled
        stream, buffers = ([memoryview(pickled)], []) if isinstance(pickled, bytes) else pickled
        function = self._open[pool] = values.join(list(map(self._put, stream)), list(map(self._put, buffers)))
        self._recent.append(function)
        specs = {name: module.__spec__ for name, module in users_modules().items()}
        self._reloads += any(self._specs.get(name, spec) is not spec for name, spec in specs.items())
        self._specs |= specs
        # The user's own code may be what has started CUDA here, or may read which GPU is its worker's.
        preloads = not (integrations.fork_hazard() or self._briefing.settings["gpus_per_eval"])
        return Shipment(
            briefing=self._briefing,
            function=function,
            cwd=os.getcwd(),
            path=list(map(str, sys.path)),
            argv=sys.argv,
            options=integrations.options(),
            modules=[*packed.own_modules * preloads, *packed.libraries, _CALLS],
            preloads=preloads,
            reloads=self._reloads,
            variables={
                name: os.environ.get(name) for name, _ in sorted(os.environ.items() ^ self._environment.items())
            },
        )

    def close(self, pool: int) -> None:
        self._open.pop(pool, None)
        used = {piece for function in (*self._open.values(), *self._recent) for piece in values.pieces(function)}
        for digest in [digest for digest, stored in self._files.items() if stored not in used]:
            values.path_of(self._run, self._files.pop(digest)).unlink(missing_ok=True)

    def _put(self, piece: memoryview) -> Stored:
        if piece.nbytes <= values.INLINE_BYTES // 4:
            return values.inline(piece)
        if (digest := pieces.digest(piece)) not in self._files:
            self._files[digest] = self._writer.put_piece(next(self._numbers), piece)
        return self._files[digest]
