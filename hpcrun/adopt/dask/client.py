"""The methods of Dask's `Client` that are taken over."""

import concurrent.futures as standard
import copy
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import distributed
import distributed.client
from dask.utils import funcname

from hpcrun.adopt.adoption import Adoption
from hpcrun.adopt.dask import futures, worker
from hpcrun.adopt.dask.futures import Future
from hpcrun.api.submitter import PoolSemantics, Submitter
from hpcrun.identity.binding import bound_data, code_key
from hpcrun.pickling.reach import Reach
from hpcrun.pickling.users_code import names_in, top_level_code
from hpcrun.script.client.links import PoolLimits
from hpcrun.system import patches

_NAME = "Dask's Client"
_SEMANTICS = PoolSemantics("the task was submitted", sends_globals=True, waits_at_exit=False)
# The keywords of `submit` that are for Dask, and not for the function. `map` has one more.
_OPTIONS = frozenset(
    {"key", "workers", "resources", "retries", "priority", "fifo_timeout", "allow_other_workers"}
    | {"actor", "actors", "pure"}
)
# A task whose code has one of these names uses the real cluster itself.
_NAMES_THAT_USE_CLUSTER = frozenset(
    {"get_client", "worker_client", "secede", "Variable", "Pub", "Sub"}
)


def adopt(adoption: Adoption) -> None:
    adopted: weakref.WeakKeyDictionary[Any, AdoptedClient] = weakref.WeakKeyDictionary()

    def taking_over(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def method(client: Any, /, *args: Any, **kwargs: Any) -> Any:
            real = functools.partial(original, client)
            caller = str(sys._getframe(1).f_globals.get("__name__"))
            # Dask's own code needs real futures. It calls `close` for a `with`, though.
            if caller.startswith("distributed.") and name != "close":
                return real(*args, **kwargs)
            if client not in adopted:
                adopted[client] = AdoptedClient(adoption, client)
            return getattr(adopted[client], name)(real, *args, **kwargs)

        return method

    for name, patch in patches.DASK_CLIENT_METHODS.items():
        if original := getattr(distributed.Client, name, None):
            patch.apply(distributed.Client, taking_over(name, original))
    # Dask's own code goes on using the originals, in `distributed.client`.
    patches.DASK_WAIT.apply(distributed, futures.wait)
    patches.DASK_AS_COMPLETED.apply(distributed, futures.as_completed)


class AdoptedClient:
    """What hpcrun does in place of the methods of one Dask `Client`.

    Each public method here replaces the client's method of that name, which it gets as `real`.
    """

    def __init__(self, adoption: Adoption, client: Any) -> None:
        self._adoption = adoption
        self._client = weakref.proxy(client)
        self._plugins: dict[str, Any] = {}
        self._submitters: list[Submitter] = []  # the last is in use
        self._unsettled: set[Future] = set()
        self._workers_have: object = None  # the script's code and the plugins at their fork
        self._obstacle: str | None = None  # why no task of this client can be recorded any more
        self._clean: set[object] = set()  # functions that do not reach the cluster

    def submit(self, real: Any, /, func: Any, *args: Any, **kwargs: Any) -> Any:
        if self._can_record(func, [args], kwargs):
            return self._submit(func, args, kwargs)
        return real(func, *futures.with_results(args), **futures.with_results(kwargs))

    def map(self, real: Any, /, func: Any, *iterables: Any, **kwargs: Any) -> Any:
        # Dask has its own errors for an input with no length.
        if iterables and all(hasattr(one, "__len__") for one in iterables):
            tasks = list(zip(*iterables, strict=False))
            if self._can_record(func, tasks, kwargs):
                kwargs.pop("batch_size", None)
                keys = kwargs.pop("key", None)
                if keys is None or isinstance(keys, str):  # a string is only the keys' prefix
                    keys = [keys and f"{keys}-{number}" for number in range(len(tasks))]
                named = zip(tasks, keys, strict=False)
                return [self._submit(func, args, kwargs | {"key": key}) for args, key in named]
        return real(func, *futures.with_results(iterables), **futures.with_results(kwargs))

    def scatter(self, real: Any, /, data: Any, *args: Any, **kwargs: Any) -> Any:
        """Wrap the data in futures that are done, and send nothing to the cluster.

        A dict goes to the real cluster, since its keys become names that tasks can use, which only
        that cluster knows.
        """
        if isinstance(data, (dict, Iterator)) or not self._is_adopted():
            return real(data, *args, **kwargs)
        if isinstance(data, range):
            data = list(data)
        if type(data) in (list, tuple, set, frozenset):
            return type(data)(map(self._holding, data))
        return self._holding(data)

    def gather(self, real: Any, /, futures_: Any = None, *args: Any, **kwargs: Any) -> Any:
        wanted = kwargs.pop("futures", futures_)
        if isinstance(wanted, (Iterator, futures.as_completed)):
            return (self.gather(real, one, *args, **kwargs) for one in wanted)
        if isinstance(wanted, type({}.values())):
            wanted = list(wanted)
        if next(futures.within(wanted), None) is None:
            return real(wanted, *args, **kwargs)
        # With errors="skip", given by position or by name, failed futures are left out.
        if "skip" in (*args[:1], kwargs.get("errors")) and type(wanted) is list:
            futures.wait(wanted)
            wanted = [one for one in wanted if not isinstance(one, Future) or one.has_result]
        results = futures.with_results(wanted)
        has_real_ones = next(futures.within(wanted, distributed.Future), None) is not None
        return real(results, *args, **kwargs) if has_real_ones else results

    def cancel(self, real: Any, /, futures_: Any = None, *args: Any, **kwargs: Any) -> Any:
        wanted = kwargs.pop("futures", futures_)
        for future in futures.within(wanted):
            future.cancel()
        return real(wanted, *args, **kwargs)

    def close(self, real: Any, /, *args: Any, **kwargs: Any) -> Any:
        while self._submitters:
            self._submitters.pop().shutdown(cancel_running=True)
        closed = real(*args, **kwargs)
        # This comes after the real close, so that no callback can submit another task.
        for future in list(self._unsettled):
            future.settle_if_cancelled()
        return closed

    def register_plugin(self, real: Any, /, plugin: Any, *args: Any, **kwargs: Any) -> Any:
        """Keep a worker plugin for hpcrun's workers too, and register it with the real cluster.

        After a plugin that only Dask's own workers can set up, no task is recorded.
        """
        is_dasks_own = type(plugin).__module__.startswith("distributed.")
        needs_loop = inspect.iscoroutinefunction(getattr(plugin, "setup", None))
        if is_dasks_own or needs_loop or isinstance(plugin, distributed.NannyPlugin):
            self._obstacle = f"The plugin {type(plugin).__name__} sets up only Dask's own workers"
        elif not isinstance(plugin, distributed.SchedulerPlugin):
            name = kwargs.get("name") or next(iter(args), None) or getattr(plugin, "name", None)
            # It must be a new dict, or `_submitter` would compare the plugins with themselves.
            self._plugins = self._plugins | {name or type(plugin).__name__: plugin}
        return real(plugin, *args, **kwargs)

    register_worker_plugin = register_plugin

    def run(self, real: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._obstacle = "The script has used Client.run or upload_file on Dask's own workers"
        return real(*args, **kwargs)

    upload_file = run

    def get(self, real: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._adoption.warn_not_adopted(
            "compute() runs a whole graph on Dask's own cluster; only submit and map are adopted"
        )
        return real(*args, **kwargs)

    def _is_adopted(self) -> bool:
        """Whether this client's work can be recorded here. It warns of any obstacle."""
        client = self._client
        obstacle = self._obstacle
        if client.asynchronous:
            obstacle = f"{_NAME} is asynchronous"
        elif not isinstance(client.cluster, distributed.LocalCluster):
            obstacle = f"{_NAME} is on a cluster that it has not started on this machine"
        if not self._adoption.can_take(_NAME):
            return False
        if obstacle:
            self._adoption.warn_not_adopted(obstacle)
        return not obstacle and client.status == "running"

    def _can_record(self, function: Any, tasks: list[Any], keywords: dict[str, Any]) -> bool:
        if not (callable(function) and self._is_adopted()):
            return False
        obstacle = self._use_of_cluster(function, tasks, keywords)
        calls = [(args, keywords) for args in tasks]
        obstacle = obstacle or self._submitter().find_shared_state(function, calls)
        if obstacle:
            self._adoption.warn_not_adopted(obstacle)
        return not obstacle

    def _use_of_cluster(
        self, function: Any, tasks: list[Any], keywords: dict[str, Any]
    ) -> str | None:
        """The start of a sentence on what these tasks need of the real cluster, if anything."""
        subject = f"The tasks of {bound_data(function)[0]}"
        if keywords.get("actor") or keywords.get("actors"):
            return f"{subject} are actors"
        if next(futures.within([tasks, keywords], distributed.Future), None) is not None:
            return f"{subject} take futures of Dask's own cluster"
        if code_key(function) in self._clean:
            return None
        reach = Reach({"function": function, "arguments": [tasks[:1], keywords]})
        for one in reach.users_functions():
            if used := names_in(one.__code__) & _NAMES_THAT_USE_CLUSTER:
                return f"{subject} use {min(used)}"
        shared = (distributed.Queue, distributed.Variable, distributed.Lock, distributed.Event)
        for value in reach.values():
            if isinstance(value, (*shared, distributed.Semaphore, distributed.Client)):
                return f"{subject} use Dask's {type(value).__name__}"
        self._clean.add(code_key(function))
        return None

    def _submitter(self) -> Submitter:
        """The submitter for the next task.

        It is a new one, with new workers, if the script's classes, functions or plugins have
        changed since the last one was made.
        """
        have = top_level_code(), self._plugins
        if not self._submitters or have != self._workers_have:
            if self._submitters and not self._submitters[-1].futures:
                self._submitters.pop().shutdown()
            prepare = functools.partial(worker.prepare, self._plugins)
            self._submitters.append(Submitter(_SEMANTICS, PoolLimits(), prepare))
            self._workers_have = have
        return self._submitters[-1]

    def _submit(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Future:
        """Return a task's future at once, and submit it when its argument futures have settled.

        If one of those has failed or was cancelled, the task does not run, and ends in the same
        way.
        """
        self._adoption.say_adopted(_NAME)
        future = Future(funcname(function), self._client, keywords.get("key"))
        self._unsettled.add(future)
        future.when_settled(self._unsettled.discard)
        call = args, {name: value for name, value in keywords.items() if name not in _OPTIONS}
        needed = list(futures.within(call))
        frozen = None
        # The script may change an argument meanwhile, or what the function holds or reads.
        if not all(one.is_settled for one in needed):
            call = copy.deepcopy(call)
            if not _reaches_a_future(function):  # to pickle one is to wait for it
                frozen = self._submitters[-1].freeze(function)
        left = len(needed) + 1  # the extra 1 is for the call of `count` at the end

        def count(_: object = None) -> None:
            nonlocal left
            left -= 1
            if left or future.is_settled:
                return
            if failed := next((one for one in needed if not one.has_result), None):
                future.follow_failed(failed)
            elif not self._submitters:  # the client is being closed, which cancels all its tasks
                future.cancel()
            else:
                calls = [futures.with_results(call)]
                (submitted,) = self._submitters[-1].submit(function, calls, frozen=frozen)
                future.follow(submitted)

        for one in needed:
            one.when_settled(count)
        count()
        return future

    def _holding(self, value: Any) -> Future:
        """A future that is done. Like Dask's, it has a copy of the value."""
        source: standard.Future[Any] = standard.Future()
        source.set_result(copy.deepcopy(value))
        future = Future(type(value).__name__, self._client)
        future.follow(source)
        return future


def _reaches_a_future(function: Any) -> bool:
    return any(isinstance(value, Future) for value in Reach({"function": function}).values())
