"""The link to an agent in a cluster, and its lease."""

import itertools

import pytest
from hpcrun.backends import agent
from hpcrun.backends.agent_link import AgentLink, WorkerLost
from hpcrun.backends.base import EngineRequest
from hpcrun.store import claim


class FlakyActor:
    """Every third call fails in the client: before it is made, or after."""

    def __init__(self):
        self.calls = itertools.count()

    def call(self, function, args, is_wanted):
        if (number := next(self.calls)) % 6 == 0:
            raise UnboundLocalError("result")
        answer = function(*args)
        if number % 6 == 3:
            raise UnboundLocalError("result")
        return answer

    def is_dead(self, error):
        return False


def test_a_failure_of_the_engines_client_loses_no_worker_and_no_line(monkeypatch):
    def echo(self, orders):
        self._said += [str(order.pool).encode() for order in orders]

    monkeypatch.setattr(agent.Agent, "_obey", echo)
    link = AgentLink(
        FlakyActor(), lambda: True, EngineRequest("dask", None, None, 1, 0, None, {}, "", 1, 30)
    )
    heard = []

    def on_lines(lines):
        heard.extend(map(int, lines))
        if lines:
            link.send([b'["ClosePool",%d]' % len(heard)]) if len(heard) < 10 else link.close()

    link.start({0: []})
    link.send([b'["ClosePool",0]'])
    with pytest.raises(WorkerLost):
        link.listen(on_lines)
    assert heard == list(range(10))


@pytest.mark.parametrize("takeover_s", [2, 10, 60, 600])
def test_the_leases_of_an_attempt_and_its_agents_fit_in_the_time_before_a_takeover(
    monkeypatch, takeover_s
):
    monkeypatch.setenv("HPCRUN_TAKEOVER_SECONDS", str(takeover_s))
    lease = agent.Lease.of(
        EngineRequest("dask", None, None, 1, 0, None, {}, "", 1, claim.lease_s())
    )
    assert takeover_s * 0.9 < claim.lease_s() + lease.seconds + lease.look_s < takeover_s
    assert lease.renew_s < lease.seconds / 4
