"""A Keras training with dropout and a layer of its own.

The model holds its optimizer, so it is all the state.
"""

import os

os.environ.setdefault("KERAS_BACKEND", "jax")

import keras
import numpy as np

import hpcrun


class Noise(keras.layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.generator = keras.random.SeedGenerator()

    def call(self, x):
        return x + 0.1 * keras.random.normal(keras.ops.shape(x), seed=self.generator)


x = np.random.randn(256, 8).astype("float32")
y = np.sin(x.sum(axis=1))
layers = [
    keras.Input((8,)),
    Noise(),
    keras.layers.Dense(16, "relu"),
    keras.layers.Dropout(0.2),
    keras.layers.Dense(1),
]
model = keras.Sequential(layers)
model.compile("adam", "mse")

first, model = hpcrun.restore((0, model))
for epoch in range(first, 30):
    shifted = x + 0.01 * keras.random.normal(x.shape)
    model.fit(shifted, y, initial_epoch=epoch, epochs=epoch + 1, verbose=0)
    hpcrun.checkpoint((epoch + 1, model))
print("RESULT", [float(weights.sum()) for weights in model.get_weights()])
