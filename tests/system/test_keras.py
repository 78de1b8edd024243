"""A Keras model's pickle brings the user's code with it."""

import importlib.util

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not importlib.util.find_spec("keras"), reason="needs keras: make large-libraries"
    ),
]


def test_a_model_with_custom_parts_loads_from_its_pickle(lab):
    lab.env |= {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    lab.script("""
        import threading, keras
        from hpcrun.pickling import pickles
        class Loss(keras.losses.MeanSquaredError): pass
        class Metric(keras.metrics.MeanAbsoluteError): pass
        class Optimizer(keras.optimizers.SGD): pass
        class Schedule(keras.optimizers.schedules.ExponentialDecay): pass
        def double(x): return 2 * x
        def error(wanted, found): return found - wanted
        def scaled(factor):
            def loss(wanted, found): return factor * (found - wanted)
            return loss
        def holding(lock):
            def unsaved(): return lock
            return unsaved
        def loads(activation=None, loss="mse", outputs=1, **options):
            x = keras.Input((1,))
            layers = [keras.layers.Dense(1, activation, name=f"y{n}") for n in range(outputs)]
            layers[0].helper = holding(threading.Lock())
            model = keras.Model(x, {layer.name: layer(x) for layer in layers})
            model.compile(loss=loss, **options)
            data = pickles.dumps(model, "model")
            try:
                return pickles.loads(data).compiled
            except (TypeError, ValueError):
                return False
        print("RESULT", [
            loads(loss=Loss()),
            loads(loss=[error, Loss()], outputs=2),
            loads(loss={"y0": error}),
            loads(metrics=[Metric(), error]),
            loads(activation=double),
            loads(optimizer=Optimizer(Schedule(0.1, 10, 0.5))),
        ], loads(loss=[scaled(1), scaled(2)], outputs=2))
    """)
    # Two losses of one name must not both come back as the same one.
    assert lab.start().ends(0, timeout_s=120).result == f"{[True] * 6} False"
