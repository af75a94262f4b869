"""The cache of frozen features: a file for each image, shared by every run and split."""

import dataclasses
import math
from pathlib import Path

import numpy as np

from cxr_jax.storage import atomic

FEATURE_DTYPE = np.float16


@dataclasses.dataclass(frozen=True)
class FeatureStore:
    folder: Path  # named after the encoder
    shapes: dict[str, tuple[int, ...]]  # of each kind of feature, for one image

    @property
    def bytes_per_image(self) -> int:
        return sum(map(self.size, self.shapes))

    def size(self, name: str) -> int:
        return math.prod(self.shapes[name]) * np.dtype(FEATURE_DTYPE).itemsize

    def path(self, key: str, name: str) -> str:
        return f"{self.folder}/{key[:2]}/{key}.{name}"

    def has(self, key: str) -> bool:
        """The size is checked too, since a power cut can leave a renamed file empty."""
        try:
            return all(Path(self.path(key, n)).stat().st_size == self.size(n) for n in self.shapes)
        except FileNotFoundError:
            return False

    def write(self, key: str, features: dict[str, np.ndarray]) -> None:
        for name, feature in features.items():
            with atomic(Path(self.path(key, name))) as partial:
                partial.write_bytes(feature.astype(FEATURE_DTYPE).tobytes())
