"""TFDS shards, the cache of features, and tf.data. No other folder imports TensorFlow."""
