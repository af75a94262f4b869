"""Caches frozen features or pixels, in a file for each image that every run and split shares."""

import dataclasses
import math
import zlib
from pathlib import Path
from typing import Any, Self

import numpy as np

from cxr_jax.base.storage import atomic, cache_dir
from cxr_jax.encoders.family import FEATURE_DTYPE, Activations, Family

CHECKSUM_BYTES = 4  # a file is the raw numbers, then their CRC-32
PIXELS = "pixels"


@dataclasses.dataclass(frozen=True)
class FeatureStore:
    """The cached features of one part of an encoder."""

    folder: Path
    shapes: dict[str, tuple[int, ...]]  # of each kind of feature, for one image
    dtype: type = FEATURE_DTYPE
    checked: set[str] = dataclasses.field(default_factory=set)  # keys that were found whole

    @classmethod
    def of(cls, family: Family, dtype: Any) -> Self:
        return cls(cache_dir("features", family.cache_key(dtype)), family.feature_shapes)

    @classmethod
    def of_pixels(cls, size: int) -> Self:
        """Returns the store of prepared pixels, which augmentation reads in any order."""
        return cls(cache_dir("features", f"{PIXELS}-{size}"), {PIXELS: (size, size)}, np.uint8)

    @property
    def bytes_per_image(self) -> int:
        return sum(map(self.size, self.shapes))

    def size(self, name: str) -> int:
        return math.prod(self.shapes[name]) * np.dtype(self.dtype).itemsize

    def path(self, key: str, name: str) -> str:
        return f"{self.folder}/{key[:2]}/{key}.{name}"

    def has(self, key: str) -> bool:
        """Checks an image's files. A damaged entry counts as absent, and so is made again."""
        if key not in self.checked and all(self._is_whole(key, name) for name in self.shapes):
            self.checked.add(key)
        return key in self.checked

    def write(self, key: str, features: Activations) -> None:
        for name, feature in features.items():
            numbers = feature.astype(self.dtype).tobytes()
            with atomic(Path(self.path(key, name))) as partial:
                partial.write_bytes(numbers + _checksum(numbers))
        self.checked.add(key)

    def _is_whole(self, key: str, name: str) -> bool:
        try:
            data, size = Path(self.path(key, name)).read_bytes(), self.size(name)
        except FileNotFoundError:
            return False
        return data[size:] == _checksum(data[:size])


def _checksum(numbers: bytes) -> bytes:
    return zlib.crc32(numbers).to_bytes(CHECKSUM_BYTES)
