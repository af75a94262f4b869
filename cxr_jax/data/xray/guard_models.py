"""The two small models of an image's edges that the guards fit, and run in NumPy."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Float

from cxr_jax.data.xray.edges import MIRROR, Edges

MAX_CLUSTERS = 10
MAX_AXES = 40  # with the clusters, this keeps the file under 1 MB
IMAGES_PER_CLUSTER = 100
# So that what is stored is an average over many images, and too few numbers to span them.
MIN_MEMBERS = 12
IMAGES_PER_AXIS = 4
HIDDEN_UNITS = 64
EPOCHS = 15

Rows = Float[np.ndarray, "rows features"]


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
