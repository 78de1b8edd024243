"""When an attempt says that nothing is being recorded."""

from types import SimpleNamespace

import pytest
from hpcrun.ipc.messages import Advice, AttemptConfig
from hpcrun.model.settings import Options, Settings
from hpcrun.model.state import RunState
from hpcrun.supervisor.core.announcer import Announcer
from hpcrun.supervisor.core.terms import AttemptTerms


@pytest.mark.parametrize("script_began", [0.0, 50.0])
def test_the_script_has_a_fifth_of_the_limit_from_its_own_start(script_began):
    config = AttemptConfig("", 1, "", Settings(), "", 1, False, False, None)
    recorder = SimpleNamespace(state=RunState(), record=lambda record: None)
    said = []
    announcer = Announcer(AttemptTerms(config, Settings(), Options()), recorder, said.append)
    announcer.on_script_start(script_began)
    announcer.take_advice(Advice("Add --record f.", is_certain=False))
    announcer.give_advice_if_due(script_began + 19, limit=100)
    assert said == []
    announcer.give_advice_if_due(script_began + 21, limit=100)
    assert ["Add --record f." in one.text for one in said] == [True]
