"""Trains a small model on the dataset that `make demo` converts. Usage: demo.py DATASET"""

import os
import sys

# TensorFlow reads these when it is imported. It still logs its warnings and errors.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")  # No notes.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Its note ignores that level.
os.environ.setdefault("TF_ENABLED_DEVICE_TYPES", "CPU")  # No search for a GPU's driver.

import keras

import recordkit

keras.utils.set_random_seed(0)
train = recordkit.load(sys.argv[1], "train", batch_size=16, shuffle=True, seed=0)
validation = recordkit.load(sys.argv[1], "validation")

model = keras.Sequential(
    [
        keras.Input((150,)),
        keras.layers.Reshape((150, 1)),
        keras.layers.Conv1D(16, 9, activation="relu"),
        keras.layers.GlobalAveragePooling1D(),
        keras.layers.Dense(3, activation="softmax"),
    ]
)
model.compile(
    keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"]
)
model.fit(train, validation_data=validation, epochs=12, shuffle=False, verbose=2)
print(f"Validation accuracy: {model.evaluate(validation, verbose=0)[1]:.0%}")
