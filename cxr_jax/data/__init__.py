"""From files to batches: sources, X-ray reading, splits, the TFDS builder, tf.data."""
