"""Looking inside TFRecords, ours or anyone else's, without TensorFlow or Beam."""
