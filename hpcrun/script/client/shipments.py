"""Storing the functions of workers that are not forked from the script, each piece only once."""

import itertools
import os
import sys
from collections import deque

from hpcrun import libraries
from hpcrun.ipc.messages import AttemptConfig, Shipment
from hpcrun.model.records import Stored
from hpcrun.pickling import pieces
from hpcrun.pickling.shipping import PackedWork
from hpcrun.pickling.users_code import users_modules
from hpcrun.store import files, values
from hpcrun.store.layout import RunDirectory

_RECENT = 2  # closed shipments whose pieces are kept
_CALLS = "hpcrun.api.calls"  # `hpcrun.report` and its like would import this in each worker


class Shipments:
    """Makes the `Shipment` of each pool.

    A large piece has a file, which stays while an open pool or one of the latest shipments has that
    piece. So an unchanged function makes an equal `Shipment`, and its loader is used again.
    """

    def __init__(
        self, run: RunDirectory, config: AttemptConfig, writer: values.ValueWriter
    ) -> None:
        self._run = run
        self._config = config
        self._writer = writer
        self._files: dict[str, Stored] = {}  # by digest
        self._open: dict[int, Stored] = {}  # by pool
        self._recent: deque[Stored] = deque(maxlen=_RECENT)
        self._numbers = itertools.count()
        # The spec of each of the user's modules; a reload makes a new one.
        self._specs: dict[str, object] = {}
        self._reloads = 0
        self._environment = dict(os.environ)  # the environment from before the script began

    def open(self, pool: int, packed: PackedWork) -> Shipment:
        """Store a pool's work, and describe the script's environment for its workers."""
        function = self._open[pool] = self._store(packed.pickled)
        self._recent.append(function)
        self._count_reloads()
        # The user's modules are imported before the workers are forked only where that is safe.
        # Their code may be what has started CUDA here, or may read which GPU is its worker's.
        preloads = not (libraries.fork_hazard() or self._config.settings.gpus_per_eval)
        own_modules = packed.own_modules if preloads else []
        environment = dict(os.environ)
        changed_variables = sorted(environment.items() ^ self._environment.items())
        return Shipment(
            config=self._config,
            function=function,
            cwd=os.getcwd(),
            path=list(map(str, sys.path)),
            argv=sys.argv,
            options=libraries.options(),
            modules=[*own_modules, *packed.libraries, _CALLS],
            preloads=preloads,
            reloads=self._reloads,
            variables={name: environment.get(name) for name, _ in changed_variables},
        )

    def close(self, pool: int) -> None:
        """Delete the pieces that are no longer needed."""
        self._open.pop(pool, None)
        needed = set()
        for function in (*self._open.values(), *self._recent):
            needed.update(values.pieces(function))
        for digest, stored in list(self._files.items()):
            if stored not in needed:
                del self._files[digest]
                files.discard(values.path_of(self._run, stored))

    def _count_reloads(self) -> None:
        specs = {name: module.__spec__ for name, module in users_modules().items()}
        if any(self._specs.get(name, spec) is not spec for name, spec in specs.items()):
            self._reloads += 1
        self._specs |= specs

    def _store(self, pickled: bytes | pieces.Pieces) -> Stored:
        stream, buffers = pieces.as_pieces(pickled)
        return values.join(list(map(self._put, stream)), list(map(self._put, buffers)))

    def _put(self, piece: memoryview) -> Stored:
        if piece.nbytes <= values.INLINE_BYTES // 4:
            return values.inline(piece)
        digest = pieces.digest(piece)
        if digest not in self._files:
            self._files[digest] = self._writer.put_piece(next(self._numbers), piece)
        return self._files[digest]
