"""Streams cached features or pixels from disk with tf.data."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cxr_jax.encoders.family import Activations
from cxr_jax.pipeline.store import FeatureStore
from cxr_jax.pipeline.tensorflow import NO_PREFETCH, tf

PREFETCHED_BATCHES = 2


def read_features(
    stores: Sequence[FeatureStore], keys: Sequence[str], shape: tuple[int, int]
) -> Iterator[tuple[Activations, ...]]:
    """Yields the images' features in batches of [studies, views], read a little ahead of use."""

    def read(store: FeatureStore, name: str) -> tf.data.Dataset:
        def decode(files: tf.Tensor) -> tf.Tensor:
            # The length leaves the checksum out. With one, TensorFlow decodes no float16.
            unsigned = tf.as_dtype(f"uint{8 * np.dtype(store.dtype).itemsize}")
            bits = tf.io.decode_raw(files, unsigned, fixed_length=store.size(name))
            return tf.reshape(tf.bitcast(bits, store.dtype), (*shape, *store.shapes[name]))

        paths = tf.constant([store.path(key, name) for key in keys], tf.string)
        files = tf.data.Dataset.from_tensor_slices(paths).map(tf.io.read_file, tf.data.AUTOTUNE)
        return files.batch(math.prod(shape)).map(decode, PREFETCHED_BATCHES)

    parts = tuple({name: read(store, name) for name in store.shapes} for store in stores)
    batches = tf.data.Dataset.zip(parts).with_options(NO_PREFETCH).as_numpy_iterator()
    for start in range(0, len(keys), count := math.prod(shape)):
        for store in stores:  # here, so that starting a run need not read the whole cache
            store.check(keys[start : start + count])
        yield next(batches)
