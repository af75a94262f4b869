"""Describes an image's coarse layout, and holds the two small models that guards fit to it.

The description says which way the image brightens in each cell of a grid. Directions outlast a
change of machine or contrast, which grey levels do not.
"""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Float, Int, UInt8
from PIL import Image

SIDE = 64
CELLS = 8
DIRECTIONS = 8  # clockwise, from rightwards
FEATURES = DIRECTIONS * CELLS * CELLS
FAINT = 8.0  # grey levels a pixel: a slope this steep counts half as much as the sharpest edge
MIN_DEPTH = 25  # grey levels by which each lung is darker than what lies on both sides of it

MAX_CLUSTERS = 10
MAX_AXES = 40  # with the clusters, this keeps the file under 1 MB
IMAGES_PER_CLUSTER = 100
# So that what is stored is an average over many images, and too few numbers to span them.
MIN_MEMBERS = 12
IMAGES_PER_AXIS = 4
HIDDEN_UNITS = 64
EPOCHS = 15

Picture = UInt8[np.ndarray, "height width"]
Thumbnail = UInt8[np.ndarray, "side side"]
Edges = Float[np.ndarray, "features"]
Rows = Float[np.ndarray, "rows features"]

_ANGLES = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
_COMPASS = np.stack([np.sin(_ANGLES), np.cos(_ANGLES)], axis=1).astype(np.float32)
# Cells overlap, so that a small shift makes a small change.
_OFFSETS = (np.arange(SIDE) + 0.5) * CELLS / SIDE - 0.5 - np.arange(CELLS)[:, None]
_POOL = np.maximum(0, 1 - np.abs(_OFFSETS)).astype(np.float32)
_POOL /= _POOL.sum(1, keepdims=True)
_LUNG_ROWS, _SPINE_COLUMNS = slice(12, 40), range(20, 40)  # of the thumbnail


def thumbnail(picture: Picture) -> Thumbnail:
    return np.asarray(Image.fromarray(picture).resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def edges(picture: Picture) -> Edges:
    """Returns a histogram of signed gradients, scaled to length 1."""
    slopes = np.reshape(np.gradient(thumbnail(picture).astype(np.float32)), (2, -1))
    steepness = np.sqrt(np.square(slopes).sum(0)) + 1e-6
    votes = np.maximum(_COMPASS @ (slopes / steepness), 0)
    for _ in range(3):  # the cosine to the 8th power: a vote reaches only the nearest directions
        votes *= votes
    votes *= steepness / (steepness + FAINT)
    cells = (_POOL @ votes.reshape(-1, SIDE, SIDE) @ _POOL.T).ravel() + 1e-9
    return np.sqrt(cells / cells.sum())


def _pose(negative: int, turns: int, mirrored: int) -> Int[np.ndarray, "features"]:
    order = np.arange(FEATURES).reshape(DIRECTIONS, CELLS, CELLS)
    order = np.roll(np.rot90(order, turns, (1, 2)), (2 * negative - turns) * DIRECTIONS // 4, 0)
    if mirrored:
        order = order[DIRECTIONS // 2 - np.arange(DIRECTIONS), :, ::-1]
    return order.ravel()


# An image's edges in another pose are its own in another order: [negative, turns, mirrored, :].
POSES = np.reshape([_pose(*pose) for pose in np.ndindex(2, 4, 2)], (2, 4, 2, FEATURES))
MIRROR = POSES[0, 0, 1]


def shows_two_lungs(picture: Picture) -> bool:
    """Says whether a bright column near the middle has a dark valley on each side.

    A lateral view has one valley, but so has a frontal view in which one lung is white.
    """

    def deepest_valley(outwards: Float[np.ndarray, " columns"]) -> float:
        far_wall = np.maximum.accumulate(outwards[::-1])[::-1]
        return float((np.minimum(far_wall, outwards[0]) - outwards).max())

    profile = np.convolve(thumbnail(picture)[_LUNG_ROWS].mean(0), np.ones(5) / 5, "valid")
    sides = ((profile[spine::-1], profile[spine:]) for spine in _SPINE_COLUMNS)
    return max(min(map(deepest_valley, both)) for both in sides) >= MIN_DEPTH


def has_heart_on_usual_side(picture: Picture) -> bool:
    """Says whether this is a frontal view with the heart on the image's right.

    On the heart's side its border slants down and outwards, and it hides the diaphragm's dome.
    """
    found = edges(picture)
    right_over_left = (found - found[MIRROR]).reshape(DIRECTIONS, CELLS, CELLS)
    border, dome = right_over_left[3, 4, 4:6].sum(), right_over_left[2, 4:7, 5].sum()
    return bool(border > dome) and shows_two_lungs(picture)


@dataclasses.dataclass(frozen=True, eq=False)
class Clusters:
    """Summarises many rows as clusters, each with a centre and a few main axes."""

    centres: Float[np.ndarray, "clusters features"]
    axes: Float[np.ndarray, "clusters axes features"]  # shorter where the cluster varies less

    @classmethod
    def fit(cls, copies: Float[np.ndarray, "images copies features"]) -> Self:
        """Fits to `MIN_MEMBERS` images or more, each in several slightly different copies."""
        from sklearn.cluster import KMeans  # only training pays for the import

        count = np.clip(len(copies) // IMAGES_PER_CLUSTER, 1, MAX_CLUSTERS)
        rows = copies.reshape(-1, copies.shape[-1])
        image = np.arange(len(rows)) // copies.shape[1]
        nearest = KMeans(int(count), max_iter=20, random_state=0).fit_predict(rows)
        centres, axes = [], []
        for cluster in np.unique(nearest):
            members = rows[nearest == cluster]
            images = len(np.unique(image[nearest == cluster]))
            if images >= MIN_MEMBERS:
                rank = min(images // IMAGES_PER_AXIS, MAX_AXES)
                centres.append(members.mean(0))
                axes.append(np.pad(_axes(members, rank), ((0, MAX_AXES - rank), (0, 0))))
        return cls(np.array(centres, np.float32), np.array(axes, np.float32))

    def distances(self, rows: Rows) -> Float[np.ndarray, "rows clusters"]:
        """Returns squared distances, in which moving along a cluster's axes costs little."""
        # Expanded into products, since subtracting each centre from each row is the slow part.
        along = (rows @ np.concatenate(self.axes).T).reshape(len(rows), len(self.axes), -1)
        along -= np.einsum("caf,cf->ca", self.axes, self.centres)
        straight = _squares(rows)[:, None] - 2 * rows @ self.centres.T + _squares(self.centres)
        return np.maximum(straight - _squares(along), 1e-6)


@dataclasses.dataclass(frozen=True, eq=False)
class Framing:
    """Tells a whole chest from its mirror image and from a part, with one hidden layer."""

    hidden_kernel: Float[np.ndarray, "features hidden"]
    hidden_bias: Float[np.ndarray, " hidden"]
    output_kernel: Float[np.ndarray, "hidden 3"]
    output_bias: Float[np.ndarray, "3"]

    @classmethod
    def fit(cls, wholes: Rows, parts: Rows) -> Self:
        from sklearn.neural_network import MLPClassifier

        classes = wholes, wholes[:, MIRROR], np.concatenate([parts, parts[:, MIRROR]])
        rows, labels = np.concatenate(classes), np.repeat(range(3), [*map(len, classes)])
        mean, scale = rows.mean(0), rows.std(0).mean()
        rows = (rows - mean) / scale
        network = MLPClassifier([HIDDEN_UNITS], alpha=0.03, random_state=np.random.RandomState(0))
        for _ in range(EPOCHS):
            network.partial_fit(rows, labels, classes=range(3))
        (kernel, output_kernel), (bias, output_bias) = network.coefs_, network.intercepts_
        return cls(kernel / scale, bias - mean / scale @ kernel, output_kernel, output_bias)

    def log_odds(self, found: Edges) -> tuple[float, float]:
        """Returns the log odds that an upright image is mirrored, and that it is only a part."""
        hidden = np.stack([found, found[MIRROR]]) @ self.hidden_kernel + self.hidden_bias
        whole, mirrored, part = (np.maximum(hidden, 0) @ self.output_kernel + self.output_bias).T
        as_given, as_mirrored = mirrored - whole
        part_odds = (part - np.logaddexp(whole, mirrored)).mean()
        return float(as_given - as_mirrored) / 2, float(part_odds)


def _squares(x: Float[np.ndarray, "*rows features"]) -> Float[np.ndarray, "*rows"]:
    return np.einsum("...f,...f->...", x, x)


def _axes(rows: Rows, rank: int) -> Float[np.ndarray, "rank features"]:
    """Returns the principal axes, each scaled by the share of its variance that is not noise."""
    from sklearn.decomposition import PCA

    pca = PCA(rank, svd_solver="randomized", iterated_power=2, random_state=0).fit(rows)
    signal = 1 - pca.noise_variance_ / np.maximum(pca.explained_variance_, 1e-12)
    return pca.components_ * np.sqrt(np.clip(signal, 0, 1))[:, None]
