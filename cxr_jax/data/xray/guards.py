"""Tells whether an image is like the chests that a model was trained on, and in which pose."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Float
from safetensors import SafetensorError
from safetensors.numpy import load, save

from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import atomic, fingerprint
from cxr_jax.data.xray.guard_clusters import MAX_AXES, Clusters
from cxr_jax.data.xray.guard_edges import FEATURES, POSES, edges, jitter, thumbnail
from cxr_jax.data.xray.pixels import Pixels, is_blank
from cxr_jax.data.xray.projection import is_symmetric, shows_two_lungs

GUARDS_VERSION = 1  # raise it when stored numbers would mean something else
MIN_IMAGES = 20  # with fewer, limits are guesses, and an average comes close to being an image
MIN_ROWS = 1000  # a small set gets more jittered copies of each image
FOLDS = 3
PASSING = 0.994  # of held-out images and their jittered copies
MIN_LEAD = 1.05  # by which another pose must fit better than the given one
SURE = 0.85  # of each limit, to turn or invert an image: in 7 more poses, much fits by chance
STRAY_POSES = 0.05  # up to this share of training images in a wrong pose are taken for mistakes
MIXED = 0.15  # a cluster is of one view if under this share of its images are of the other
ADULT_AGE = 18
CHILDREN_SHARE = 0.1  # of the training studies: with fewer, the model is one of adults


@dataclasses.dataclass(frozen=True)
class Pose:
    """What sets an image right."""

    turns: int = 0  # quarter turns, anticlockwise
    negative: bool = False


UPRIGHT = Pose()


@dataclasses.dataclass(frozen=True, eq=False)
class Guards:
    clusters: Clusters  # none if there were too few images: then every image passes
    limits: Float[np.ndarray, "3"]  # on each of `_scores`
    frontal: Float[np.ndarray, " clusters"]  # the share of its images that show two lungs
    knows_children: bool = False

    @classmethod
    def fit(cls, images: Sequence[Pixels], ages: Iterable[float | None] = ()) -> Self:
        """`ages` are the training patients', in years. If none is known, they count as adults."""
        known = [age for age in ages if age is not None and age >= 0]
        knows_children = sum(age < ADULT_AGE for age in known) > CHILDREN_SHARE * len(known)
        # A repeated image would be on both sides of a fold, and could fill a cluster alone.
        shown = (thumbnail(pixels) for pixels in images if not is_blank(pixels))
        distinct = list({image.tobytes(): image for image in shown}.values())
        if len(distinct) < MIN_IMAGES:
            nothing = Clusters(np.zeros((0, FEATURES)), np.zeros((0, MAX_AXES, FEATURES)))
            return cls(nothing, np.full(3, np.inf), np.zeros(0), knows_children)

        rng = np.random.default_rng(0)
        extra = range(max(1, MIN_ROWS // len(distinct)))
        copies = np.array(
            [[edges(image), *(edges(jitter(image, rng)) for _ in extra)] for image in distinct]
        )
        # Folds are runs of neighbours, which keeps a patient's images together.
        held_out = []
        for fold in np.array_split(np.arange(len(copies)), FOLDS):
            others = Clusters.fit(np.delete(copies, fold, axis=0))
            held_out.append(_scores(_distances(others, copies[fold].reshape(-1, FEATURES))))
        scores = np.concatenate(held_out)
        unjittered = scores[:: copies.shape[1]]
        # The lead is 1 unless training has several poses. Then its tail is long, hence the power.
        lead = MIN_LEAD * np.quantile(unjittered[:, 2], 1 - STRAY_POSES) ** 3
        limits = np.append(np.quantile(scores[:, :2], PASSING, axis=0), lead)
        clusters = Clusters.fit(copies)
        nearest = clusters.distances(copies.reshape(-1, FEATURES)).argmin(1)
        members = nearest == np.arange(len(clusters.centres))[:, None]
        two_lungs = np.repeat([shows_two_lungs(image) for image in distinct], copies.shape[1])
        frontal = (members & two_lungs).sum(1) / np.maximum(members.sum(1), 1)
        return cls(clusters, limits, frontal, knows_children)

    def pose(self, pixels: Pixels) -> Pose | None:
        """None if the image is in no pose like those of training."""
        if not len(self.clusters.centres):
            return UPRIGHT
        distances = _distances(self.clusters, edges(thumbnail(pixels))[None])
        far, shapeless, misposed = _scores(distances)[0] / self.limits
        if max(far, shapeless) > (SURE if misposed > 1 else 1):
            return None
        negative, turns = divmod(int(distances.argmin()), 4)
        return Pose(turns, bool(negative)) if misposed > 1 else UPRIGHT

    def resembles_laterals(self, pixels: Pixels) -> bool | None:
        """Whether an upright image's nearest cluster is one of laterals, or one of frontals.

        None if it has both kinds, or if training had too few laterals to fill a cluster.
        """
        if not (self.frontal < MIXED).any():
            return None
        both_ways = edges(thumbnail(pixels))[POSES[0, 0]]
        frontal = self.frontal[self.clusters.distances(both_ways).min(0).argmin()]
        return None if MIXED <= frontal <= 1 - MIXED else bool(frontal < MIXED)

    def save(self, path: Path) -> None:
        tensors = {**dataclasses.asdict(self.clusters), "limits": self.limits}
        tensors["frontal"] = self.frontal
        if self.knows_children:
            tensors["knows_children"] = np.ones(1, bool)
        with atomic(path) as partial:
            partial.write_bytes(save(tensors | {"checksum": _checksum(tensors)}))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            tensors = load(path.read_bytes())
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        except (SafetensorError, KeyError) as error:  # KeyError: a type that NumPy lacks
            raise InputError(f"{path}: not a whole safetensors file ({error})") from error
        if not np.array_equal(tensors.pop("checksum", ()), _checksum(tensors)):
            raise InputError(f"{path}: damaged, or not guards that this release can read")
        clusters = Clusters(tensors["centres"], tensors["axes"])
        # Release 0.2.0 did not store which clusters are frontal, but those are the symmetric ones.
        frontal = tensors.get("frontal", np.array([*map(is_symmetric, clusters.centres)], float))
        return cls(clusters, tensors["limits"], frontal, "knows_children" in tensors)


def _distances(
    clusters: Clusters, found: Float[np.ndarray, "images features"]
) -> Float[np.ndarray, "images poses"]:
    """Four turns, then four of the negative. Mirroring is free: a lateral may face either way."""
    posed = found.take(POSES, axis=1).reshape(-1, FEATURES)
    return clusters.distances(posed).min(1).reshape(len(found), -1, 2).min(2)


def _scores(distances: Float[np.ndarray, "images poses"]) -> Float[np.ndarray, "images 3"]:
    """The best pose's distance, that over the average pose's, and the given pose's over that.

    Noise and other bland images are near everything, so the first score misses them. But a chest
    fits in one pose far better than in the rest, and they do not.
    """
    best = distances.min(1)
    return np.stack([best, best / distances.mean(1), distances[:, 0] / best], axis=1)


def _checksum(tensors: Mapping[str, np.ndarray]) -> np.ndarray:
    layout = {name: (x.shape, x.dtype) for name, x in tensors.items()}
    digest = hashlib.sha256(fingerprint(GUARDS_VERSION, layout).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return np.frombuffer(digest.digest(), np.uint8)
