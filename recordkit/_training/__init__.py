"""The parse function, the loader and the Keras helpers. The only importer of TensorFlow."""
