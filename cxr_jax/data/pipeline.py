"""Streams cached features from disk with tf.data."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Int

from cxr_jax import parallel
from cxr_jax.console import progress
from cxr_jax.data.features import FEATURE_DTYPE, FeatureStore
from cxr_jax.data.study import Study
from cxr_jax.data.tensorflow import NO_PREFETCH, tf
from cxr_jax.models.captioner import Images

PREFETCHED_BATCHES = 2


@dataclasses.dataclass(frozen=True)
class Part:
    """The training, validation or test studies, with their features."""

    studies: Sequence[Study]
    keys: Sequence[Sequence[str]]  # of each study's images
    store: FeatureStore
    slots: int  # views in a batch; a study with fewer has the others masked

    def __len__(self) -> int:
        return len(self.studies)

    def select(self, indices: Sequence[int] | Int[np.ndarray, " studies"]) -> "Part":
        studies, keys = [self.studies[i] for i in indices], [self.keys[i] for i in indices]
        return dataclasses.replace(self, studies=studies, keys=keys)

    def sample(self, most: int) -> "Part":
        """At most this many studies, evenly spread."""
        return self.select(np.linspace(0, len(self) - 1, min(most, len(self))).astype(int))

    def stream(self, batches: Int[np.ndarray, "batches rows"]) -> Iterator[Images]:
        """The features of the studies at these indices, read ahead of their use."""
        shape = (batches.shape[1], self.slots)
        keys = [
            self.keys[i][slot % len(self.keys[i])]
            for i in batches.flat
            for slot in range(self.slots)
        ]

        def read(name: str) -> tf.data.Dataset:
            paths = tf.constant([self.store.path(key, name) for key in keys], tf.string)
            files = tf.data.Dataset.from_tensor_slices(paths).map(tf.io.read_file, tf.data.AUTOTUNE)
            decode = functools.partial(tf.io.decode_raw, out_type=FEATURE_DTYPE)
            return files.batch(np.prod(shape)).map(decode, PREFETCHED_BATCHES)

        dataset = tf.data.Dataset.zip(
            {name: read(name) for name in self.store.shapes}
        ).with_options(NO_PREFETCH)
        for rows, batch in zip(batches, dataset.as_numpy_iterator(), strict=True):
            counts = np.array([len(self.keys[i]) for i in rows])
            images = {
                name: x.reshape(*shape, *self.store.shapes[name]) for name, x in batch.items()
            }
            yield {**images, "views": np.arange(self.slots) < counts[:, None]}

    def map(
        self, function: Callable[[Images], np.ndarray], batch_size: int, description: str
    ) -> np.ndarray:
        """A row of results for each study. Hosts share the work, and each gets all of it."""
        rows = parallel.local_devices().round_up(batch_size)
        mine = np.array(parallel.my_share(range(len(self))), int)
        batches = np.pad(mine, (0, -len(mine) % rows if len(mine) else rows)).reshape(-1, rows)
        bar = progress(self.stream(batches), description, total=len(batches), leave=False, delay=2)
        results = np.concatenate([function(images) for images in bar])
        return parallel.gather_shares(results[: len(mine)], len(self))
