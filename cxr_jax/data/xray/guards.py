"""Tells whether an image is a whole chest like those of a model's training, and in which pose."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Float
from PIL import Image
from safetensors import SafetensorError
from safetensors.numpy import load, save

from cxr_jax.base.messages import InputError
from cxr_jax.base.storage import atomic, fingerprint
from cxr_jax.data.xray import layout
from cxr_jax.data.xray.layout import FEATURES, MIRROR, POSES, SIDE, Clusters, Edges, Framing, edges
from cxr_jax.data.xray.pixels import Pixels, is_blank, to_pixels

GUARDS_VERSION = 1  # raise it when stored numbers would mean something else
MIN_IMAGES = 20  # with fewer, limits are guesses, and an average comes close to being an image
MIN_FRAMING_IMAGES = 200  # with fewer, the network would take unusual chests for parts
MIN_ROWS = 1000  # a small set gets more jittered copies of each image
FOLDS = 3
PASSING = 0.994  # of held-out images and their jittered copies
MIN_LEAD = 1.05  # by which another pose must fit better than the given one
SURE = 0.85  # of each limit, to turn or invert an image: in 7 more poses, much fits by chance
STRAY_POSES = 0.05  # up to this share of training images in a wrong pose are taken for mistakes
MIXED = 0.15  # a cluster is of one view if under this share of its images are of the other
MIN_SYMMETRY = 0.7  # the correlation of an average frontal's edges with their mirror image
PART_ODDS = 100  # above these, an image is only a part of a chest
ADULT_AGE = 18
CHILDREN_SHARE = 0.1  # of the training studies: with fewer, the model is one of adults


@dataclasses.dataclass(frozen=True)
class Pose:
    """Says what sets an image right."""

    turns: int = 0  # quarter turns, anticlockwise
    negative: bool = False
    mirrored: bool = False  # after it has been turned


UPRIGHT = Pose()


@dataclasses.dataclass(frozen=True, eq=False)
class Guards:
    """Holds what was fitted to a model's training images, to judge a new image by."""

    clusters: Clusters  # none if there were too few images: then every image passes
    limits: Float[np.ndarray, "3"]  # on each of `_scores`
    frontal: Float[np.ndarray, " clusters"]  # the share of its images that show two lungs
    knows_children: bool = False
    framing: Framing | None = None

    @classmethod
    def fit(cls, images: Sequence[Pixels], ages: Iterable[float | None] = ()) -> Self:
        """Fits to the training images. Without `ages`, in years, the patients count as adults."""
        known = [age for age in ages if age is not None and age >= 0]
        knows_children = sum(age < ADULT_AGE for age in known) > CHILDREN_SHARE * len(known)
        # A repeated image would be on both sides of a fold, and could fill a cluster alone.
        shown = (layout.thumbnail(pixels) for pixels in images if not is_blank(pixels))
        distinct = list({image.tobytes(): image for image in shown}.values())
        if len(distinct) < MIN_IMAGES:
            nothing = Clusters(np.zeros((0, FEATURES)), np.zeros((0, layout.MAX_AXES, FEATURES)))
            return cls(nothing, np.full(3, np.inf), np.zeros(0), knows_children)

        rng = np.random.default_rng(0)
        extra = range(max(1, MIN_ROWS // len(distinct)))
        copies = np.array(
            [[edges(image), *(edges(_jitter(image, rng)) for _ in extra)] for image in distinct]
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
        two_lungs = np.repeat(
            [layout.shows_two_lungs(image) for image in distinct], copies.shape[1]
        )
        frontal = (members & two_lungs).sum(1) / np.maximum(members.sum(1), 1)
        framing = None
        if len(distinct) >= MIN_FRAMING_IMAGES:
            parts = [edges(_part(image, rng)) for image in distinct for _ in range(len(extra) + 2)]
            framing = Framing.fit(copies.reshape(-1, FEATURES), np.array(parts))
        return cls(clusters, limits, frontal, knows_children, framing)

    def pose(self, pixels: Pixels) -> Pose | None:
        """Returns what sets an image right, or None if no pose is like those of training.

        An upright image is never mirrored, since its heart may truly be on the right. One that
        must be turned is as likely to have had its axes swapped or flipped, which mirrors it.
        """
        if not len(self.clusters.centres):
            return UPRIGHT
        found = edges(pixels)
        distances = _distances(self.clusters, found[None])
        far, shapeless, misposed = _scores(distances)[0] / self.limits
        if max(far, shapeless) > (SURE if misposed > 1 else 1):
            return None
        if misposed <= 1:
            return UPRIGHT
        negative, turns = divmod(int(distances.argmin()), 4)
        mirrored = turns > 0 and self._looks_mirrored(found[POSES[negative, turns, 0]])
        return Pose(turns, bool(negative), mirrored)

    def faces_the_usual_way(self, pixels: Pixels) -> bool:
        """Says whether an upright image is more like the training images than its mirror image."""
        if not len(self.clusters.centres):
            return layout.has_heart_on_usual_side(pixels)
        return not self._looks_mirrored(edges(pixels))

    def _looks_mirrored(self, found: Edges) -> bool:
        if self.framing:
            return self.framing.log_odds(found)[0] > 0
        as_given, mirrored = self.clusters.distances(found[POSES[0, 0]]).min(1)
        return bool(mirrored < as_given)

    def is_part(self, pixels: Pixels, pose: Pose) -> bool:
        """Says whether an image, once it is set right, shows only a part of a chest."""
        found = edges(pixels)[POSES[int(pose.negative), pose.turns, 0]]
        return bool(self.framing and self.framing.log_odds(found)[1] > np.log(PART_ODDS))

    def resembles_laterals(self, pixels: Pixels) -> bool | None:
        """Says whether an upright image's nearest cluster is one of laterals or of frontals.

        Returns None if it has both kinds, or if training had too few laterals to fill a cluster.
        """
        if not (self.frontal < MIXED).any():
            return None
        both_ways = edges(pixels)[POSES[0, 0]]
        frontal = self.frontal[self.clusters.distances(both_ways).min(0).argmin()]
        return None if MIXED <= frontal <= 1 - MIXED else bool(frontal < MIXED)

    def save(self, path: Path) -> None:
        tensors = {**vars(self.clusters), "limits": self.limits, "frontal": self.frontal}
        tensors |= vars(self.framing) if self.framing else {}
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
            raise InputError(f"{path} is cut short or damaged. Copy it again.") from error
        if not np.array_equal(tensors.pop("checksum", ()), _checksum(tensors)):
            raise InputError(f"{path} is damaged, or is of a later release. Copy it again.")
        clusters = Clusters(tensors["centres"], tensors["axes"])
        # The earliest files do not say which clusters are frontal, but those are symmetric.
        symmetry = np.array([np.corrcoef(x, x[MIRROR])[0, 1] for x in clusters.centres])
        frontal = tensors.get("frontal", (symmetry >= MIN_SYMMETRY).astype(float))
        network = [tensors[f.name] for f in dataclasses.fields(Framing) if f.name in tensors]
        framing = Framing(*network) if network else None
        return cls(clusters, tensors["limits"], frontal, "knows_children" in tensors, framing)


def _jitter(image: layout.Thumbnail, rng: np.random.Generator) -> layout.Thumbnail:
    """Frames an image as another hospital might have: nearer or farther, tilted and off centre."""
    zoom, tilt = np.exp(rng.normal(0.03, 0.1, (2, 1))), rng.laplace(0, 0.09)
    matrix = zoom * [[np.cos(tilt), np.sin(tilt)], [-np.sin(tilt), np.cos(tilt)]]
    shift = SIDE * (rng.normal(0.5, 0.04, 2) - matrix.sum(1) / 2)
    affine = np.column_stack([matrix, shift]).ravel().tolist()
    moved = Image.fromarray(image).transform(
        (SIDE, SIDE), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
    )
    return np.asarray(moved)


def _part(image: layout.Thumbnail, rng: np.random.Generator) -> layout.Thumbnail:
    """Cuts out a band across the chest, one side of a frontal view, or a small square."""

    def span(least: float, most: float) -> slice:
        length = round(SIDE * rng.uniform(least, most))
        start = rng.choice([0, SIDE - length, int(rng.integers(SIDE - length + 1))])
        return slice(start, start + length)

    narrow, wide, kind = (0.25, 0.55), (0.8, 1.0), rng.integers(5)
    is_side = kind == 3 and layout.shows_two_lungs(image)  # half of a lateral is like a whole one
    rows, columns = span(*wide if is_side else narrow), span(*wide if kind < 3 else narrow)
    part = to_pixels(image[rows, columns] / np.float32(255), SIDE)
    return _jitter(part, rng) if rng.random() < 0.25 else part


def _distances(
    clusters: Clusters, found: Float[np.ndarray, "images features"]
) -> Float[np.ndarray, "images poses"]:
    """Returns the distances in four turns, then in four of the negative, mirrored or not."""
    posed = found.take(POSES, axis=1).reshape(-1, FEATURES)
    return clusters.distances(posed).min(1).reshape(len(found), -1, 2).min(2)


def _scores(distances: Float[np.ndarray, "images poses"]) -> Float[np.ndarray, "images 3"]:
    """Returns the best pose's distance, that over the mean, and the given pose's over the best.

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
