"""Running a recorded call in the script's own process, or giving back its recorded outcome."""

import math
import os
import pickle
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from hpcrun.identity.randomness import Scope
from hpcrun.ipc.messages import AttemptConfig, Evaluate, Paused, Returned
from hpcrun.model.errors import Damaged, Suspended
from hpcrun.model.records import Errored, Finished
from hpcrun.script.client.links import Function, SupervisorLink
from hpcrun.script.client.submissions import Call, Callee, ScriptAsPool
from hpcrun.script.recorded import draws
from hpcrun.script.recorded.connection import ScriptConnection
from hpcrun.script.runtime import Runtime
from hpcrun.system import processes, signals
from hpcrun.system.process_state import process_state
from hpcrun.worker import evaluation, users_forks
from hpcrun.worker.supervised import SupervisedContext
from hpcrun.worker.tries import Outcome, Tries

# To await the supervisor's order takes longer than a brief call does. So for this long after an
# order, further calls of that function begin without one. A stop comes that much later for them.
_WITHOUT_ORDER_S = 0.05
# The user is told once the overhead of brief calls passes `_MOST_OVERHEAD_S`. The overhead is their
# whole time, less `_ALLOWED_SLOWDOWN` times the time inside their functions.
_MOST_OVERHEAD_S = 5.0
_ALLOWED_SLOWDOWN = 3


class _Ran(NamedTuple):
    """A try that has run in this process."""

    outcome: Outcome
    result: Any
    exception: BaseException | None  # what the function has raised

    @property
    def needs_verdict(self) -> bool:
        """Whether the supervisor may yet put it down to a signal, or have it tried again."""
        return type(self.outcome) is not Returned or self.outcome.evidence is not None


class RecordedCalls:
    """Submits each call like any evaluation, and runs it when the supervisor says so.

    A call that runs here gets the caller's own arguments, and gives its own result or exception.
    None of them is a copy.
    """

    def __init__(self, runtime: Runtime, randomness: Scope, config: AttemptConfig) -> None:
        assert isinstance(runtime.link, SupervisorLink)
        self._runtime = runtime
        self._randomness = randomness
        self._pool = ScriptAsPool(runtime.link)
        self._connection = ScriptConnection(runtime.link, runtime.inbox, config)
        self._children = processes.ChangesInChildren()
        self._tries = Tries(config, self._connection, self._children)
        self._generator_search = draws.GeneratorSearch()
        self._without_order_until: dict[str, float] = {}  # by function
        self._pid = os.getpid()
        # The time that brief calls have taken in all, and inside their functions.
        self._brief_calls_s = 0.0
        self._brief_functions_s = 0.0
        self._last_function_s = 0.0

    def call(self, function: Function, candidate: dict[str, Any], run: Callable[[], Any]) -> Any:
        """Return the call's result or raise its exception, from the record or by running it.

        `function` and `candidate` are what the call is known by, and `run` makes it.
        """
        began = time.monotonic()
        call = Call(self._pool, Callee(function), candidate)
        starts_without_order = time.monotonic() < self._without_order_until.get(
            call.callee.name, 0.0
        )
        self._pool.starts_without_order = starts_without_order
        id = self._runtime.session.submit(call)
        order = None
        if starts_without_order:
            self._runtime.link.flush()  # the call may take long after all
            order = Evaluate.first_try(id, folder=str(id))
        scripts_generators = self._randomness.generators
        try:
            # The call's own generators join the scope's for as long as it lasts.
            self._randomness.generators = dict(scripts_generators)
            return self._run_or_replay(id, call, run, order)
        finally:
            self._randomness.generators = scripts_generators
            if starts_without_order:
                self._count_brief_call(call, time.monotonic() - began)

    def _count_brief_call(self, call: Call, took_s: float) -> None:
        """Say once if recording takes much longer than the calls that it records."""
        self._brief_calls_s += took_s
        self._brief_functions_s += self._last_function_s
        if self._brief_calls_s - _ALLOWED_SLOWDOWN * self._brief_functions_s > _MOST_OVERHEAD_S:
            # The sum never passes the limit again, so the notice comes only once.
            self._brief_calls_s = -math.inf
            self._runtime.link.notice(
                f"Recording takes most of the time, since the calls of {call.callee.name} are so "
                "brief. Record a function further out, or use hpcrun.loop."
            )

    def _run_or_replay(
        self, id: int, call: Call, run: Callable[[], Any], order: Evaluate | None
    ) -> Any:
        """Act on what arrives for the call until it has a result to return or an error to raise.

        Each arrival is an order to run the call, the supervisor's verdict on the try that has just
        run, or an earlier attempt's outcome.
        """
        runtime = self._runtime
        before: draws.Snapshot | None = None
        ran = None
        while True:
            arrival = order or self._await(id, call)
            order = None
            if isinstance(arrival, Evaluate):  # it is to run
                if before:  # a further try begins as the first one did
                    self._randomness.rewind(before)
                else:
                    self._randomness.generators |= self._generator_search.before_running(call)
                    before = self._randomness.snapshot()
                ran = self._run(arrival, call, run, before)
                if not ran.needs_verdict:
                    return ran.result
            elif ran and not isinstance(arrival, Errored):  # the verdict: its result stands
                runtime.inbox.forget([id])
                return ran.result
            elif ran and ran.exception:  # the verdict: its exception stands
                runtime.inbox.forget([id])
                runtime.failures.deliver_own(id, ran.exception)
                raise ran.exception
            # The outcome is an earlier attempt's, or the error that the result has no pickle.
            elif ran or self._can_replay(arrival, call):
                result, error = runtime.inbox.take(id, call.candidate)
                if error is None:
                    return result
                runtime.failures.deliver(error)
                raise error.cause or error
            else:  # the recorded outcome cannot be used
                runtime.session.submit_again(id, call)

    def _await(self, id: int, call: Call) -> Any:
        """Wait for the supervisor's order to run the call, or for its outcome, and return that."""
        inbox = self._runtime.inbox
        # An alarm that the script has set as the call's time-out is not meant for this wait.
        with signals.alarm_paused():
            inbox.wait((id,))
        arrival = inbox.peek(id)
        if isinstance(arrival, Evaluate):
            inbox.forget([id])
            # An id that is used again has a folder of another name, which only an order tells.
            if arrival.folder == str(id) and not self._runtime.session.replaying:
                self._without_order_until[call.callee.name] = time.monotonic() + _WITHOUT_ORDER_S
        return arrival

    def _can_replay(self, outcome: Finished | Errored, call: Call) -> bool:
        """Whether a recorded outcome can be used, without running the call again.

        If it can, this also sets the generators to their states after the call.
        """
        runtime = self._runtime
        if isinstance(outcome, Errored) and runtime.failures.build(outcome, None).cause is None:
            return False  # the script may catch the exception by its class, which is lost
        if not outcome.draws:
            return True
        try:
            drawn = pickle.loads(runtime.link.get(outcome.draws))
        except Damaged as error:
            runtime.link.notice(f"{error}, so evaluation {outcome.id} runs again.")
            return False
        if drawn["generators"]:
            self._randomness.generators |= self._generator_search.find(call)
        self._randomness.rewind(drawn)
        return True

    def _run(
        self, order: Evaluate, call: Call, run: Callable[[], Any], before: draws.Snapshot
    ) -> _Ran:
        """Run one try here, and send the supervisor its outcome with its draws."""
        runtime = self._runtime
        tries = self._tries
        tries.before(order.id)
        context = SupervisedContext(
            order, self._connection, self._randomness, tries.interrupts_itself
        )
        handler_calls = process_state.handler_calls
        exception = None

        def call_function() -> Any:
            nonlocal exception
            generators = self._randomness.generators.values()
            compare = runtime.diagnostics.watch_recorded_call(call, generators)
            tries.outputs.forget()
            self._children.begin()
            began = time.monotonic()
            try:
                return users_forks.call(self._pid, evaluation.call, context, run, (), "*")
            except BaseException as error:
                exception = error
                raise
            finally:
                self._last_function_s = time.monotonic() - began
                compare()
                runtime.diagnostics.commit()
                self._connection.open_files.flush()

        began = time.monotonic()
        outcome, result = tries.run(context, call_function, first_on_worker=True)
        runtime.inbox.waited_s += time.monotonic() - began  # it is no own work of the script's
        context.close()
        processes.flush_output()
        drawn = draws.between(before, self._randomness.snapshot())
        if drawn and not isinstance(outcome, Paused):
            outcome = outcome._replace(draws=runtime.link.put(drawn))
        self._connection.tell(outcome)
        has_run_handler = process_state.handler_calls != handler_calls
        if has_run_handler and exception and not isinstance(exception, Suspended):
            runtime.inbox.forget([order.id])
            raise exception  # the script's own handler of a stop signal is ending it
        return _Ran(outcome, result, exception)
