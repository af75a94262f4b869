"""A summary of many feature vectors, as clusters that each have a centre and a few main axes."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Float

MAX_CLUSTERS = 10
MAX_AXES = 40  # with the clusters, this keeps the file under 1 MB
IMAGES_PER_CLUSTER = 100
# So that what is stored is an average over many images, and too few numbers to span them.
MIN_MEMBERS = 12
IMAGES_PER_AXIS = 4

Rows = Float[np.ndarray, "rows features"]


@dataclasses.dataclass(frozen=True, eq=False)
class Clusters:
    centres: Float[np.ndarray, "clusters features"]
    axes: Float[np.ndarray, "clusters axes features"]  # shorter where the cluster varies less

    @classmethod
    def fit(cls, copies: Float[np.ndarray, "images copies features"]) -> Self:
        """From at least `MIN_MEMBERS` images, each in several slightly different copies."""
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
        """Squared, where moving along a cluster's axes costs little."""
        # Expanded into products, since subtracting each centre from each row is the slow part.
        along = (rows @ np.concatenate(self.axes).T).reshape(len(rows), len(self.axes), -1)
        along -= np.einsum("caf,cf->ca", self.axes, self.centres)
        straight = _squares(rows)[:, None] - 2 * rows @ self.centres.T + _squares(self.centres)
        return np.maximum(straight - _squares(along), 1e-6)


def _squares(x: Float[np.ndarray, "*rows features"]) -> Float[np.ndarray, "*rows"]:
    return np.einsum("...f,...f->...", x, x)


def _axes(rows: Rows, rank: int) -> Float[np.ndarray, "rank features"]:
    """Probabilistic PCA: an axis counts for as much of its variance as is not noise."""
    from sklearn.decomposition import PCA

    pca = PCA(rank, svd_solver="randomized", iterated_power=2, random_state=0).fit(rows)
    signal = 1 - pca.noise_variance_ / np.maximum(pca.explained_variance_, 1e-12)
    return pca.components_ * np.sqrt(np.clip(signal, 0, 1))[:, None]
