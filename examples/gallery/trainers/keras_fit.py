"""Keras's fit, with dropout, and callbacks that keep a state of their own."""

import os
import time

os.environ.setdefault("KERAS_BACKEND", "jax")

import keras
import numpy as np

keras.utils.set_random_seed(0)
x = np.random.randn(128, 8).astype("float32")
y = np.sin(x.sum(axis=1))
layers = [keras.layers.Dense(16, "relu"), keras.layers.Dropout(0.2), keras.layers.Dense(1)]
model = keras.Sequential([keras.Input((8,)), *layers])
model.compile(keras.optimizers.Adam(0.02), "mse")

callbacks = [
    keras.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=4, min_delta=0.1),
    keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: time.sleep(0.2)),  # a larger model
]
history = model.fit(x, y, epochs=24, callbacks=callbacks, verbose=0)
print("RESULT", sum(history.history["loss"]), [float(one.sum()) for one in model.get_weights()])
