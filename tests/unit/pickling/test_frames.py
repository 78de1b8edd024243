"""Reading a frame's variables without changing them."""

import sys
import weakref

from hpcrun.pickling.frames import variables_of


def test_what_locals_has_returned_stays_as_it_was():
    def train(rate):
        config = locals()
        rate *= 2
        return config, variables_of(sys._getframe())

    config, variables = train(1)
    assert (config, variables["rate"]) == ({"rate": 1}, 2)


def test_a_variable_that_was_read_is_not_kept_alive():
    model = {1}
    alive = weakref.ref(model)
    assert "model" in variables_of(sys._getframe())
    del model
    assert alive() is None
