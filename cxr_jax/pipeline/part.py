"""Holds the training, validation or test studies, and reads their features."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from cxr_jax.base import devices
from cxr_jax.base.messages import progress
from cxr_jax.data.study import Study
from cxr_jax.encoders.family import Activations
from cxr_jax.encoders.images import Images

# From image keys, and the [studies, views] of a batch, to each batch's features.
Reader = Callable[[Sequence[str], tuple[int, int]], Iterator[tuple[Activations, ...]]]


class Background(NamedTuple):
    """What a decoder is given beside the images."""

    priors: Mapping[str, Sequence[str]]  # by a study's id, the keys of its prior's images
    attach: Callable[[Images, Sequence[Study], Images | None], Images]  # given the priors' features


@dataclasses.dataclass(frozen=True)
class Part:
    studies: Sequence[Study]
    keys: Sequence[Sequence[str]]  # of each study's images
    read: Reader
    slots: int  # views in a batch; a study with fewer has the others masked
    background: Background | None = None

    def __len__(self) -> int:
        return len(self.studies)

    def select(self, indices: Sequence[int] | Int[np.ndarray, " studies"]) -> "Part":
        studies, keys = [self.studies[i] for i in indices], [self.keys[i] for i in indices]
        return dataclasses.replace(self, studies=studies, keys=keys)

    def sample(self, most: int) -> "Part":
        """Returns at most this many studies, evenly spread."""
        return self.select(np.linspace(0, len(self) - 1, min(most, len(self))).astype(int))

    def stream(self, batches: Int[np.ndarray, "batches rows"]) -> Iterator[Images]:
        """Yields the features of the studies at these indices."""
        own = self._features(batches, self.keys)
        if not self.background:
            return own
        earlier = [self.background.priors.get(study.id, ()) for study in self.studies]
        priors = self._features(batches, earlier) if any(earlier) else [None] * len(batches)
        studies = ([self.studies[i] for i in rows] for rows in batches)
        return map(self.background.attach, own, studies, priors)

    def showing(self, order: Int[np.ndarray, " studies"]) -> "Part":
        """Returns a part in which each study has the images of another, and all else its own."""
        return dataclasses.replace(self, keys=[self.keys[i] for i in order])

    def _features(
        self, batches: Int[np.ndarray, "batches rows"], keys: Sequence[Sequence[str]]
    ) -> Iterator[Images]:
        """Yields the features under these keys. A study with none gets any image, and no views."""
        filled = (keys[i] or self.keys[0] for i in batches.flat)
        wanted = [own[slot % len(own)] for own in filled for slot in range(self.slots)]
        features = self.read(wanted, (batches.shape[1], self.slots))
        for rows, batch in zip(batches, features, strict=True):
            counts = np.array([len(keys[i]) for i in rows])
            yield Images(batch, np.arange(self.slots) < counts[:, None])

    def map(
        self, function: Callable[[Images], np.ndarray], batch_size: int, description: str
    ) -> np.ndarray:
        """Returns a row for each study. Hosts share the work, and each gets all of the rows."""
        count, batches = self._my_share(batch_size, description)
        results = np.concatenate([function(images) for images in batches])
        return devices.gather_shares(results[:count], len(self))

    def collect(
        self, function: Callable[[Images], Sequence[Any]], batch_size: int, description: str
    ) -> list[Any]:
        """Does what `map` does, for results that are JSON values."""
        count, batches = self._my_share(batch_size, description)
        return devices.gather_lists([x for images in batches for x in function(images)][:count])

    def _my_share(self, batch_size: int, description: str) -> tuple[int, Iterator[Images]]:
        rows = devices.local_devices().round_up(batch_size)
        mine = np.array(devices.my_share(range(len(self))), int)
        batches = np.pad(mine, (0, -len(mine) % rows if len(mine) else rows)).reshape(-1, rows)
        bar = progress(self.stream(batches), description, total=len(batches), leave=False, delay=2)
        return len(mine), iter(bar)


def join(parts: Sequence[Part]) -> Part:
    """Returns the studies of several parts of one experiment as one part."""
    studies, keys = [s for x in parts for s in x.studies], [k for x in parts for k in x.keys]
    return Part(studies, keys, parts[0].read, max(part.slots for part in parts))
