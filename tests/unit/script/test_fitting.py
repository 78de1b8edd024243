"""Whether a checkpoint fits a default that has changed."""

import types

import numpy as np
import pytest
from hpcrun.identity.difference import differences
from hpcrun.identity.outline import LiveNode, StoredNode, store
from hpcrun.identity.paths import IgnoredPaths
from hpcrun.pickling.rules import Rules
from hpcrun.script.checkpoints.fitting import Fit
from hpcrun.script.replay import difference_report


class Net(types.SimpleNamespace):
    pass


def net(width=2, **more):
    return Net(
        layers={"first": Net(weight=np.zeros(width))} | more.pop("layers", {}), history=[], **more
    )


def fit(earlier, state, default, is_on_record=True, ignored=()):
    def node(value):
        return LiveNode.of(value, Rules())

    outline = StoredNode.load(store(earlier, Rules(), 1000, elements=False))
    found = difference_report.collected(differences(outline, node(default), "state"))
    reshaped = [one.path for one in found if one.reshapes] if is_on_record else None
    return Fit(node(state), node(default), reshaped, IgnoredPaths(ignored))


@pytest.mark.parametrize("is_on_record", [True, False])
@pytest.mark.parametrize(
    ("earlier", "state", "default", "misfit"),
    [
        ((0, net()), (9, net()), (0, net(), 0.0), "state[2] is in the default"),
        ((0, net(), 0.0), (9, net(), 1.0), (0, net()), "state[2] is in the checkpoint"),
        ((0, net()), (9, net()), {"epoch": 0}, "state is a tuple in the checkpoint, and a dict"),
        ({"epoch": 0}, {"epoch": 9}, {"epoch": 0, "best": 0}, "state['best'] is in the default"),
        (net(), net(), net(3), "state.layers['first'].weight is a float64 array of shape (2,)"),
        (net(), net(), net(layers={"second": net()}), "state.layers['second'] is in the default"),
        (net(), net(), net(scale=np.ones(2)), "state.scale is in the default"),
        ({"epoch": 0}, {"epoch": 9, "best": 1}, {"epoch": 0, "best": 0}, None),
        ({"epoch": 0, "made": 1}, {"epoch": 9, "made": 1}, {"epoch": 0}, None),
        ((1, (), [1, 2], None), (1, (5, 6), [], net()), (2, (), [1, 2], None), None),
        ((1, 0), (1, np.ones(2)), (2, 0), None),
        (net(), net(), net(verbose=True, names=["a"]), None),
    ],
)
def test_what_fits(earlier, state, default, misfit, is_on_record):
    found = fit(earlier, state, default, is_on_record).misfits
    assert [text[: len(misfit or text)] for text in found] == ([misfit] if misfit else [])


def test_an_array_that_grows_fits_while_its_default_keeps_its_shape():
    assert fit((1, np.zeros(0)), (1, np.zeros(9)), (2, np.zeros(0))).misfits == []


def test_a_layer_that_was_taken_out_does_not_fit_unless_it_is_ignored():
    deep = net(layers={"second": net()})
    assert fit(deep, deep, net()).misfits == [
        "state.layers['second'] is in the checkpoint, and not in the default"
    ]
    assert fit(deep, deep, net(), ignored=["state.layers.second"]).misfits == []
