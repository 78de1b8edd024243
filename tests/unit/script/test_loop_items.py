"""Going on in a loop's iterable."""

import pytest
from hpcrun.identity.randomness import Scope
from hpcrun.script.loops import items


@pytest.mark.slow
@pytest.mark.parametrize("marker_has_weights", [False, True])  # as earlier releases wrote it
def test_a_loop_over_a_models_layers_goes_on_at_the_next_layer(marker_has_weights):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(*(torch.nn.Linear(1, 1) for _ in range(3)))
    marker = items.position_marker(model, 2, model[1])
    if marker_has_weights:
        marker = {"state_dict": model.state_dict()}
    rest = items.RemainingItems(model, 2, marker, Scope("script", 3))
    assert (list(rest.items()), rest.difference()) == ([model[2]], None)
