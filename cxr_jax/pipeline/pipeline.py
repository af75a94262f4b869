"""Streams cached features from disk with tf.data."""

import math
from collections.abc import Iterator, Sequence

from cxr_jax.encoders.family import FEATURE_DTYPE, Activations
from cxr_jax.pipeline.store import FeatureStore
from cxr_jax.pipeline.tensorflow import NO_PREFETCH, tf

PREFETCHED_BATCHES = 2


def read_features(
    stores: Sequence[FeatureStore], keys: Sequence[str], shape: tuple[int, int]
) -> Iterator[tuple[Activations, ...]]:
    """With its first argument bound, a `Reader`. Batches are read ahead of their use."""

    def read(store: FeatureStore, name: str) -> tf.data.Dataset:
        def decode(files: tf.Tensor) -> tf.Tensor:
            # The length leaves the checksum out. With one, TensorFlow decodes no float16.
            bits = tf.io.decode_raw(files, tf.uint16, fixed_length=store.size(name))
            return tf.reshape(tf.bitcast(bits, FEATURE_DTYPE), (*shape, *store.shapes[name]))

        paths = tf.constant([store.path(key, name) for key in keys], tf.string)
        files = tf.data.Dataset.from_tensor_slices(paths).map(tf.io.read_file, tf.data.AUTOTUNE)
        return files.batch(math.prod(shape)).map(decode, PREFETCHED_BATCHES)

    parts = tuple({name: read(store, name) for name in store.shapes} for store in stores)
    return tf.data.Dataset.zip(parts).with_options(NO_PREFETCH).as_numpy_iterator()
