"""Keras 3 on its JAX backend: fit, evaluate and predict a conv + LSTM model; save and load it."""

import json
import os
import tempfile

os.environ["KERAS_BACKEND"] = "jax"
import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(0)
x = np.random.default_rng(0).normal(size=(48, 12, 3)).astype("float32")
y = (x[:, :, 0].sum(1) > 0).astype("int32")
model = keras.Sequential(
    [
        keras.Input((12, 3)),
        layers.Conv1D(8, 3, activation="relu"),
        layers.BatchNormalization(),
        layers.MaxPooling1D(2),
        layers.LSTM(6),
        layers.Dropout(0.1),
        layers.Dense(2, activation="softmax"),
    ]
)
model.compile(
    keras.optimizers.SGD(0.1, 0.9), "sparse_categorical_crossentropy", metrics=["accuracy"]
)
out = model.fit(x, y, batch_size=16, epochs=3, shuffle=False, verbose=0).history["loss"]
out += model.evaluate(x, y, batch_size=16, verbose=0)
with tempfile.TemporaryDirectory() as folder:
    model.save(path := os.path.join(folder, "model.keras"))
    out += [*keras.saving.load_model(path).predict(x[:2], verbose=0)[:, 0]]
print(json.dumps([float(v) for v in out]))
