"""A message arrives with the types that its annotations name, at every depth."""

from typing import NamedTuple, get_args

import pytest
from hpcrun.ipc import messages as m
from hpcrun.ipc import wire
from hpcrun.model import codec
from hpcrun.model import records as r
from hpcrun.model.endings import Reason, State
from hpcrun.model.resources import Grant, Need, Node, Share
from hpcrun.model.settings import Rehearsal, Settings

CONFIG = m.AttemptConfig(
    "/run",
    2,
    "a.py",
    Settings(seed=7),
    "id",
    4,
    False,
    False,
    Rehearsal("notes"),
    1.5,
    [Node(8, [])],
)
SHIPMENT = m.Shipment(CONFIG, "AAAA", "/", ["lib"], ["a.py"], {}, ["numpy"], True, 0, {"A": None})
SUBMITTED = r.Submitted(3, "f", "", "abc", "AAAA", {"x": [1, 2]}, None, None)
PLAIN = m.Evaluate(3, None, "", False, "AAAA", 1, "3", [], None, False)
RESUMED = PLAIN._replace(
    saves=[m.EarlierSave(0, 5, "AAAA")], grant=Grant(Need(2, 1, 4), [Share(1, 4, ["0"])])
)
MESSAGES = [
    CONFIG,
    CONFIG._replace(rehearsal=None, nodes=None),
    m.OpenPool(1, None, SHIPMENT),
    m.OpenNursery(SHIPMENT, {"PATH": "/bin"}),
    m.Submit(1, True, None, "", False, SUBMITTED),
    m.Submit(1, True, None, "", False, SUBMITTED, Need(gpus=1)),
    m.Batch([PLAIN, RESUMED], 0.25),
    m.Exiting(State.FAILED, Reason.SCRIPT, "why"),
    m.Exiting(State.COMPLETE, None, ""),
    m.AwaitJournal(),
    SUBMITTED,
]


def test_messages_arrive_with_their_nested_types():
    received = wire.decode_lines(b"\n".join(map(codec.encode, MESSAGES)))
    # A named tuple equals a plain one, and a `State` its text. Their reprs differ.
    assert list(map(repr, received)) == list(map(repr, MESSAGES))


@pytest.mark.parametrize("cls", get_args(wire.Item), ids=lambda cls: cls.__name__)
def test_the_codec_can_rebuild_every_class(cls):
    empty = cls(*[None] * len(cls._fields))
    assert repr(wire.decode(codec.encode(empty))) == repr(empty)


def test_a_field_whose_class_json_cannot_show_is_refused():
    class Ambiguous(NamedTuple):
        size: Need | Node

    with pytest.raises(TypeError, match="how to rebuild"):
        codec.tuple_rebuilder(Ambiguous)
