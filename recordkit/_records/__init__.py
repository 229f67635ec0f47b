"""Arrow batches to tf.train.Example bytes to TFRecord frames, and back."""
