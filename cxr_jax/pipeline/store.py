"""Caches frozen features or pixels, in a file for each image that every run and split shares."""

import dataclasses
import itertools
import math
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np

from cxr_jax.base.messages import InputError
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
        """Says whether an image's files are there at their full size. It does not read them."""
        try:
            sizes = {name: Path(self.path(key, name)).stat().st_size for name in self.shapes}
        except FileNotFoundError:
            return False
        return all(size == self.size(name) + CHECKSUM_BYTES for name, size in sizes.items())

    def check(self, keys: Iterable[str]) -> None:
        """Checks these images' checksums, each once, and stops the work if one is wrong."""
        if all(map(self._is_whole, keys)):
            return
        # Damage is seldom to one file, and each should not cost a restart.
        stored = {path.stem for path in self.folder.glob("*/[!.]*")}
        damaged = [key for key in stored if not self._is_whole(key)]
        for key, name in itertools.product(damaged, self.shapes):
            Path(self.path(key, name)).unlink(missing_ok=True)
        raise InputError(
            f"{self.folder}: had damaged entries ({len(damaged):,}), which are now deleted. "
            "Repeat the command: it makes them again, and resumes."
        )

    def write(self, key: str, features: Activations) -> None:
        for name, feature in features.items():
            numbers = feature.astype(self.dtype).tobytes()
            with atomic(Path(self.path(key, name))) as partial:
                partial.write_bytes(numbers + _checksum(numbers))
        self.checked.add(key)

    def _is_whole(self, key: str) -> bool:
        if key not in self.checked and self.has(key):
            files = (Path(self.path(key, name)).read_bytes() for name in self.shapes)
            if all(x[-CHECKSUM_BYTES:] == _checksum(x[:-CHECKSUM_BYTES]) for x in files):
                self.checked.add(key)
        return key in self.checked


def _checksum(numbers: bytes) -> bytes:
    return zlib.crc32(numbers).to_bytes(CHECKSUM_BYTES)
