"""The processes that keep fresh workers warm: importer ── loader ── nursery ── workers.

The importer lasts for the attempt. It does the imports, and holds the pieces of the latest
function. It forks a loader for each new function, which unpickles that. The loader then stands
where the script does on the local backend, and forks a nursery for each pool. Neither evaluates
anything, so no call sees what an earlier one has changed.

If an import or a function leaves either in a state that a fork does not survive, a cold loader
takes over: a fresh interpreter whose workers each load the function for themselves.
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
from typing import NamedTuple, NoReturn

from hpcrun import libraries
from hpcrun.identity import randomness
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.messages import OpenNursery, Shipment
from hpcrun.libraries import native
from hpcrun.pickling import rules, shipping
from hpcrun.pickling.users_code import users_modules
from hpcrun.store import files, values
from hpcrun.store.layout import RunDirectory
from hpcrun.system import descriptors, handlers, processes
from hpcrun.system.helpers import python_running
from hpcrun.system.process_state import process_state
from hpcrun.system.signals import STOP_SIGNALS
from hpcrun.worker import offer
from hpcrun.worker.forkserver.nursery import Nursery
from hpcrun.worker.forkserver.spares import Spare
from hpcrun.worker.loading import PieceCache
from hpcrun.worker.open_files import OpenFiles
from hpcrun.worker.prepared import PreparedWork
from hpcrun.worker.serve import serve

_LOADERS_KEPT = 2  # a generation of a search may alternate between two functions
# A spare is forked after this much quiet, so as not to slow the start of the present workers.
_SPARE_AFTER_S = 0.01
_MOST_SPARE_WORKERS = 16
_INSTALLED_PATH = list(sys.path)
# The environment as the script last had it, without what imports have added.
_given = dict(os.environ)


def main() -> None:
    handlers.reset_in_users_forks()
    handlers.watch()
    randomness.install()
    offer.launch()  # for its imports, which every worker would otherwise do for itself
    sys.modules["__main__"] = types.ModuleType("__main__")
    control = Channel(socket.socket(fileno=int(sys.argv[1])))
    if sys.argv[2] == "importer":
        Importer(control).run()
    else:
        Loader(control, None).run()


class Forker:
    """Obeys `OpenNursery` by forking, and lasts until its channel and its children have ended."""

    def __init__(self, control: Channel) -> None:
        self._control = control
        self._children: set[int] = set()
        handlers.leave_signals_to_supervisor()
        processes.become_subreaper()
        self._reaper = processes.Reaper()

    def run(self) -> None:
        while self._children or not self._control.ended:
            poll = select.poll()
            poll.register(self._reaper, select.POLLIN)
            if not self._control.ended:
                poll.register(self._control.socket, select.POLLIN)
            quiet_s = self._quiet_for_s
            if not poll.poll(None if quiet_s is None else 1000 * quiet_s):
                self._use_spare_time()
            self._reap()
            for order in self._control.arrived():
                assert isinstance(order, OpenNursery)
                self._open(order, self._control.take_socket())
            if self._control.ended:
                self._let_go()

    def _open(self, order: OpenNursery, nursery_socket: socket.socket) -> None:
        """Have a nursery serve `order`, on its own end of a socket."""
        raise NotImplementedError

    @property
    def _quiet_for_s(self) -> float | None:
        """How long nothing must happen before `_use_spare_time` is called. None for never."""
        return None

    def _use_spare_time(self) -> None:
        raise NotImplementedError

    def _let_go(self) -> None:
        """Close the channels to the children."""

    def _fork(self, work: Callable[[], None]) -> int:
        def child() -> None:
            self._reaper.close()
            self._control.close()
            self._let_go()
            work()

        gc.freeze()  # or the child's collector would touch, and so copy, all that has been loaded
        pid = processes.fork(child)
        self._children.add(pid)
        return pid

    def _reap(self) -> None:
        ended = self._reaper.reap()
        self._children -= ended.keys()
        if any(ended.values()):  # what a failed child leaves would write beside the next try
            processes.kill_tree(os.getpid(), with_root=False, spared_trees=self._children)


class _KnownLoader(NamedTuple):
    order: OpenNursery  # the order for which it was started
    channel: Channel


class Importer(Forker):
    """Does the imports, and passes each order to a loader that has its function."""

    def __init__(self, control: Channel) -> None:
        super().__init__(control)
        self._loaders: list[_KnownLoader] = []  # the most recently used is last
        self._pieces: PieceCache | None = None
        self._tried: set[str] = set()  # the modules that it has tried to import
        self._is_unsafe = False  # an import has started something that a fork does not survive

    def _open(self, order: OpenNursery, nursery_socket: socket.socket) -> None:
        for known in list(self._loaders):
            if known.channel.arrived() or known.channel.ended:  # a read shows whether it has ended
                self._forget(known)
        loader = next((known for known in self._loaders if known.order == order), None)
        if loader:
            self._loaders.remove(loader)
        else:
            loader = _KnownLoader(order, self._start_loader(order, nursery_socket))
        self._loaders.append(loader)
        loader.channel.send_socket(order, nursery_socket)
        for old in self._loaders[:-_LOADERS_KEPT]:
            self._forget(old)

    def _import(self, modules: list[str]) -> None:
        new = [name for name in modules if name not in self._tried]
        if self._is_unsafe or not new:
            return
        self._tried.update(new)
        with _checked_for_fork() as hazards:
            for name in new:
                # A worker meets the same error, and reports it as an evaluation's.
                with contextlib.suppress(BaseException):
                    importlib.import_module(name)
        self._is_unsafe = bool(hazards)

    def _start_loader(self, order: OpenNursery, nursery_socket: socket.socket) -> Channel:
        shipment = order.shipment
        run = _take_on_surroundings(order)
        self._pieces = pieces = self._pieces or PieceCache(functools.partial(values.load, run))
        self._import(shipment.modules)
        users_modules()  # fills a cache, which is slow after new imports, once for all loaders
        with contextlib.suppress(Exception):  # a worker meets the same error, and reports it
            pieces.fetch(shipment.function)
        ours, theirs = socket.socketpair()

        def load() -> None:
            ours.close()
            nursery_socket.close()
            if self._is_unsafe:
                _become_cold_loader(theirs)
            prepared = _preloaded(shipment, pieces, theirs) if shipment.preloads else None
            Loader(Channel(theirs), prepared, pieces).run()

        with theirs:
            self._fork(load)
        return Channel(ours)

    def _forget(self, known: _KnownLoader) -> None:
        self._loaders.remove(known)
        known.channel.close()

    def _let_go(self) -> None:
        while self._loaders:
            self._forget(self._loaders[0])


class Loader(Forker):
    """Holds one unpickled function, and forks a nursery for each pool that uses it.

    If `prepared` is None, each worker loads the function for itself.
    """

    def __init__(
        self, control: Channel, prepared: PreparedWork | None, pieces: PieceCache | None = None
    ) -> None:
        super().__init__(control)
        self._prepared = prepared
        self._pieces = pieces  # None in a cold loader
        self._opened = 0  # counts the orders; from the second on, a spare nursery is kept ready
        self._spare: tuple[int, Spare] | None = None  # with its pid
        self._order: OpenNursery | None = None  # all orders to one loader are equal

    def _open(self, order: OpenNursery, nursery_socket: socket.socket) -> None:
        self._order = order
        self._opened += 1
        with nursery_socket:
            if self._spare and self._spare[0] in self._children:
                self._spare[1].hand_over(order, nursery_socket)
            else:
                self._fork(lambda: self._nursery(order, Channel(nursery_socket)).run())
        self._let_go()

    @property
    def _quiet_for_s(self) -> float | None:
        is_repeated = self._opened > 1 and not self._control.ended
        return _SPARE_AFTER_S if is_repeated and self._spare is None else None

    def _use_spare_time(self) -> None:
        """Fork the next call's nursery and workers, while this call's evaluations run."""
        order = self._order
        assert order

        def wait(channel: Channel) -> None:
            nursery = self._nursery(order, channel)
            nursery.fork_spares(min(order.slots, _MOST_SPARE_WORKERS))
            nursery.run_when_ordered()

        spare = Spare()
        try:
            self._spare = spare.start(self._fork, wait), spare
        except OSError:  # at a limit, which the next call will report if it still holds
            self._opened = 0

    def _nursery(self, order: OpenNursery, control: Channel) -> Nursery:
        shipment = order.shipment
        config = shipment.config
        run = RunDirectory.at(config.root) if self._pieces else _take_on_surroundings(order)
        pieces = self._pieces or PieceCache(functools.partial(values.load, run))
        work = functools.partial(
            serve,
            config,
            run,
            lambda: self._prepared or _load(shipment, pieces),
            OpenFiles(run.bookkeeping),
        )
        return Nursery(control, work)

    def _let_go(self) -> None:
        if self._spare:
            self._spare[1].close()
            self._spare = None


def _take_on_surroundings(order: OpenNursery) -> RunDirectory:
    """Set this process up like the script's.

    What an import prints goes to a log, since the script has printed it already.
    """
    shipment = order.shipment
    config = shipment.config
    run = RunDirectory.at(config.root)
    run.begin_debug_log(config.attempt)
    process_state.run_root = run.root
    process_state.rules = rules.Rules(config.settings.rules, tuple(config.settings.ignore))
    sys.modules["__main__"].__file__ = config.script
    sys.argv = shipment.argv
    sys.path[:] = dict.fromkeys(shipment.path + _INSTALLED_PATH)
    sys.path.append(str(run.sources))
    for name in _given.keys() - order.environment.keys():
        os.environ.pop(name, None)
    os.environ.update(
        {name: value for name, value in order.environment.items() if _given.get(name) != value}
    )
    _given.clear()
    _given.update(order.environment)
    with contextlib.suppress(OSError):  # a worker meets the same errors, and reports them
        os.chdir(shipment.cwd)
        with open(run.log(config.attempt, "imports"), "ab", opener=files.opener) as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
    return run


def _load(shipment: Shipment, pieces: PieceCache) -> PreparedWork:
    os.chdir(shipment.cwd)
    libraries.set_options(shipment.options)
    work = shipping.unpack(pieces.load(shipment.function))
    # A module that loading has imported may have set an option, which the script has since changed.
    libraries.set_options(shipment.options)
    return PreparedWork(work, shipment.config.settings)


def _preloaded(shipment: Shipment, pieces: PieceCache, control: socket.socket) -> PreparedWork:
    """Load the function in this loader, or become a cold loader if that fails or is unsafe.

    It is unsafe if loading has started something that a fork does not survive.
    """
    with contextlib.suppress(BaseException):  # a worker meets the same error, in an evaluation
        with _checked_for_fork() as hazards:
            prepared = _load(shipment, pieces)
            prepared.watched.take_first_snapshot()
        if not hazards:
            return prepared
    return _become_cold_loader(control)


def _become_cold_loader(control: socket.socket) -> NoReturn:
    """Replace this process with a fresh interpreter, which goes on serving `control`."""
    control.set_inheritable(True)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until it has its handlers
    command = python_running(__name__, control.fileno(), "cold loader")
    os.execve(command[0], command, _given)


@contextlib.contextmanager
def _checked_for_fork() -> Iterator[list[object]]:
    """Yields a list that, after the block, holds what it has started that workers cannot share."""
    hazards: list[object] = []
    before = _descriptors()
    yield hazards
    handlers.leave_signals_to_supervisor()  # again, since a library may have set a handler
    hazards += _descriptors() - before
    hazards += threading.enumerate()[1:]
    hazards += filter(None, [libraries.fork_hazard()])
    if native.native_threads():
        native.end_openmp_threads()
        # Fork a child that does nothing: a library that is ready for forks ends its threads then.
        processes.reap(processes.fork(lambda: None), wait=True)
        if not libraries.have_harmless_threads():
            hazards += native.native_threads()


def _descriptors() -> set[str]:
    """What this process has open that a worker would share: a file's position, or a connection."""
    return {
        link.target
        for link in descriptors.links()
        if not descriptors.is_device_or_memory(link.target)
    }
