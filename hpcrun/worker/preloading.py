"""The processes that keep fresh workers warm: importer ── loader ── nursery ── workers.

The importer lasts for the attempt. It does the imports, and holds the pieces of the latest function. It forks a loader
for each new function, which unpickles that. The loader then stands where the script does on the local backend, and
forks a nursery for each pool. Neither evaluates anything, so no call sees what an earlier one has changed.

If an import or a function leaves either in a state that a fork does not survive, a cold loader takes over: a fresh
interpreter whose workers each load the function for themselves.
"""

import contextlib
import functools
import gc
import importlib
import os
import select
import signal
import socket
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import NoReturn

from hpcrun import integrations
from hpcrun.integrations import native
from hpcrun.ipc import handlers, processes
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.launching import python_running
from hpcrun.ipc.messages import Briefing, OpenNursery
from hpcrun.ipc.signals import STOP_SIGNALS
from hpcrun.model.settings import Settings
from hpcrun.pickling import names, randomness, rules, shipping
from hpcrun.pickling.reach import users_modules
from hpcrun.store import values
from hpcrun.store.layout import RunDirectory
from hpcrun.worker.loading import PieceCache
from hpcrun.worker.nursery import Nursery
from hpcrun.worker.open_files import OpenFiles
from hpcrun.worker.prepared import PreparedFunction
from hpcrun.worker.serve import serve
from hpcrun.worker.spawned import Shipment

_LOADERS_KEPT = 2  # a generation may alternate between two functions
_INSTALLED_PATH = list(sys.path)
_given = dict(os.environ)  # as the script last had it, without what imports have added


def main() -> None:
    processes.spare_users_forks()
    handlers.watch()
    randomness.install()
    sys.modules["__main__"] = types.ModuleType("__main__")
    control = Channel(socket.socket(fileno=int(sys.argv[1])))
    (Importer(control) if sys.argv[2] == "importer" else Loader(control, None)).run()


class Forker:
    """Obeys `OpenNursery` by forking, and lasts until its channel and all its children have ended."""

    def __init__(self, control: Channel) -> None:
        self._control = control
        self._children: set[int] = set()
        processes.leave_signals_to_supervisor()
        processes.adopt_orphans()
        self._reaper = processes.Reaper()

    def run(self) -> None:
        while self._children or not self._control.ended:
            poll = select.poll()
            for source in [self._reaper] if self._control.ended else [self._reaper, self._control.socket]:
                poll.register(source, select.POLLIN)  # type: ignore[arg-type]
            poll.poll()
            self._reap()
            for order in self._control.arrived():
                assert isinstance(order, OpenNursery)
                self._open(order, self._control.take_socket())
            if self._control.ended:
                self._let_go()

    def _open(self, order: OpenNursery, nurserys: socket.socket) -> None:
        raise NotImplementedError

    def _let_go(self) -> None:
        """Close the channels to the children."""

    def _fork(self, work: Callable[[], None]) -> None:
        def child() -> None:
            self._reaper.close()
            self._control.close()
            self._let_go()
            work()

        gc.freeze()  # or the child's collector would touch, and so copy, all that has been loaded
        self._children.add(processes.fork(child))

    def _reap(self) -> None:
        ended = self._reaper.reap()
        self._children -= ended.keys()
        if any(ended.values()):  # what it leaves behind would write in the run beside the next try
            processes.kill_children(spared=self._children)


class Importer(Forker):
    def __init__(self, control: Channel) -> None:
        super().__init__(control)
        self._loaders: list[tuple[OpenNursery, Channel]] = []  # the one used last is last
        self._pieces: PieceCache | None = None
        self._tried: set[str] = set()
        self._is_unsafe = False

    def _open(self, order: OpenNursery, nurserys: socket.socket) -> None:
        for known in [known for known in self._loaders if known[1].arrived() or known[1].ended]:
            self._forget(known)
        if known := next((known for known in self._loaders if known[0] == order), None):  # type: ignore[assignment]
            self._loaders.remove(known)
        else:
            known = order, self._start_loader(order, nurserys)
        self._loaders.append(known)
        known[1].send_socket(order, nurserys)
        for old in self._loaders[:-_LOADERS_KEPT]:
            self._forget(old)

    def _start_loader(self, order: OpenNursery, nurserys: socket.socket) -> Channel:
        shipment = Shipment(*order.shipment)
        run = _take_on(order)
        self._pieces = pieces = self._pieces or PieceCache(functools.partial(values.load, run))
        if not self._is_unsafe and (new := [name for name in shipment.modules if name not in self._tried]):
            self._tried.update(new)
            with _checked_for_fork() as hazards:
                for name in new:
                    with contextlib.suppress(BaseException):  # a worker meets the same error, in an evaluation
                        importlib.import_module(name)
            self._is_unsafe = bool(hazards)
        users_modules()  # which is slow after new imports, and which every loader would do
        with contextlib.suppress(Exception):
            pieces.fetch(shipment.function)
        ours, theirs = socket.socketpair()

        def load() -> None:
            ours.close()
            nurserys.close()
            if self._is_unsafe:
                _become_cold_loader(theirs)
            prepared = _preloaded(shipment, pieces, theirs) if shipment.preloads else None
            Loader(Channel(theirs), prepared, pieces).run()

        with theirs:
            self._fork(load)
        return Channel(ours)

    def _forget(self, known: tuple[OpenNursery, Channel]) -> None:
        self._loaders.remove(known)
        known[1].close()

    def _let_go(self) -> None:
        while self._loaders:
            self._forget(self._loaders[0])


class Loader(Forker):
    """Without a `prepared` function, each of its workers loads its own."""

    def __init__(self, control: Channel, prepared: PreparedFunction | None, pieces: PieceCache | None = None) -> None:
        super().__init__(control)
        self._prepared, self._pieces = prepared, pieces

    def _open(self, order: OpenNursery, nurserys: socket.socket) -> None:
        def nurse() -> None:
            shipment = Shipment(*order.shipment)
            briefing = Briefing(*shipment.briefing)
            run = RunDirectory.at(briefing.root) if self._pieces else _take_on(order)
            pieces = self._pieces or PieceCache(functools.partial(values.load, run))
            work = functools.partial(
                serve, briefing, lambda: self._prepared or _load(shipment, pieces), OpenFiles(run.bookkeeping)
            )
            Nursery(Channel(nurserys), work).run()

        with nurserys:
            self._fork(nurse)


def _take_on(order: OpenNursery) -> RunDirectory:
    """The script's surroundings. What an import prints goes to a log, since the script has printed it already."""
    shipment = Shipment(*order.shipment)
    briefing = Briefing(*shipment.briefing)
    run, settings = RunDirectory.at(briefing.root), Settings(**briefing.settings)
    names.run_root, rules.current = run.root, rules.Rules(settings.rules, tuple(settings.ignore))
    sys.modules["__main__"].__file__ = briefing.script
    sys.argv, sys.path[:] = shipment.argv, [*dict.fromkeys([*shipment.path, *_INSTALLED_PATH]), str(run.sources)]
    for name in _given.keys() - order.environment.keys():
        os.environ.pop(name, None)
    os.environ.update({name: value for name, value in order.environment.items() if _given.get(name) != value})
    _given.clear()
    _given.update(order.environment)
    with contextlib.suppress(OSError):  # a worker meets the same errors, and reports them
        os.chdir(shipment.cwd)
        with run.log(briefing.attempt, "imports").open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
    return run


def _load(shipment: Shipment, pieces: PieceCache) -> PreparedFunction:
    os.chdir(shipment.cwd)
    integrations.set_options(shipment.options)
    return PreparedFunction(
        shipping.unpack(pieces.load(shipment.function)), Settings(**Briefing(*shipment.briefing).settings)
    )


def _preloaded(shipment: Shipment, pieces: PieceCache, control: socket.socket) -> PreparedFunction:
    with contextlib.suppress(BaseException):  # a worker meets the same error, in an evaluation
        with _checked_for_fork() as hazards:
            prepared = _load(shipment, pieces)
            prepared.watch_own_state()
        if not hazards:
            return prepared
    return _become_cold_loader(control)


def _become_cold_loader(control: socket.socket) -> NoReturn:
    control.set_inheritable(True)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until it has its handlers
    command = python_running(__name__, control.fileno(), "cold loader")
    os.execve(command[0], command, _given)


@contextlib.contextmanager
def _checked_for_fork() -> Iterator[list[object]]:
    """Afterwards the list holds all that the block has started and that workers cannot share."""
    hazards: list[object] = []
    before = _descriptors()
    yield hazards
    processes.leave_signals_to_supervisor()  # again: a library may have taken one over
    hazards += [*(_descriptors() - before), *threading.enumerate()[1:]]
    hazards += filter(None, [integrations.fork_hazard()])
    if native.native_threads():
        native.end_openmp_threads()
        os.waitpid(processes.fork(lambda: None), 0)  # a library that is ready for a fork ends its threads at one
        if not integrations.have_harmless_threads():
            hazards += native.native_threads()


def _descriptors() -> set[str]:
    """What they lead to: a worker would share the position in a file, or the connection."""
    found = set()
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            found.add(os.readlink(f"/proc/self/fd/{fd}"))
    return {target for target in found if not target.startswith(("/dev/", "/memfd:"))}
