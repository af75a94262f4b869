"""Studies to pixels to cached features. Each stage does only what the cache lacks."""

import itertools
import shutil
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from cxr_jax import parallel
from cxr_jax.console import progress, say, warn
from cxr_jax.data.builder import Shard, plan_shards
from cxr_jax.data.features import FeatureStore
from cxr_jax.data.study import Study
from cxr_jax.errors import InputError
from cxr_jax.models.encoder import Encoder, Trunk
from cxr_jax.storage import cache_dir


def prepare(
    studies: Sequence[Study], encoder: Encoder, dtype: Any
) -> tuple[FeatureStore, dict[str, list[str]]]:
    """The features, and for each study id the keys of its readable images."""
    store = FeatureStore(cache_dir("features", encoder.key(dtype)), encoder.feature_shapes)
    shards = plan_shards(sorted(studies, key=lambda study: study.id), encoder.image_size)
    _state_disk_needed(shards, store)
    # Hosts that share a cache split the work. Those that do not then make up the rest.
    for turn, part in enumerate([parallel.my_share(shards), shards][: jax.process_count()]):
        if missing := [shard for shard in part if not shard.folder.exists()]:
            for shard in progress(missing, "Reading images", unit="shard"):
                shard.prepare()
        _encode(part, store, encoder, dtype)
        parallel.wait_for_hosts(f"prepared {turn}")

    keys: dict[str, list[str]] = {}
    for shard in shards:
        shard_keys, problems = shard.index()
        keys |= shard_keys
        for problem in problems:
            warn(f"image left out: {problem}")
    return store, keys


def _unencoded(shard: Shard, store: FeatureStore) -> set[str]:
    return {key for keys in shard.index()[0].values() for key in keys if not store.has(key)}


def _state_disk_needed(shards: Sequence[Shard], store: FeatureStore) -> None:
    needed = 0
    for shard in shards:
        if shard.folder.exists():
            needed += len(_unencoded(shard, store)) * store.bytes_per_image
        else:
            images = sum(len(study.images) for study in shard.studies)
            needed += images * (shard.size**2 + store.bytes_per_image)
    if not needed:
        return
    free = shutil.disk_usage(store.folder).free
    message = (
        f"{cache_dir()}: needs up to {needed / 1e9:.2f} GB of disk; {free / 1e9:.1f} GB is free"
    )
    if needed > free:
        raise InputError(f"{message}. Set CXR_JAX_CACHE to a folder with more room.")
    say(f"Cache {message}")


def _encode(shards: Sequence[Shard], store: FeatureStore, encoder: Encoder, dtype: Any) -> None:
    todo = {key: shard for shard in shards for key in _unencoded(shard, store)}
    if not todo:
        return
    trunk, needed = Trunk(encoder, dtype), {shard.folder: shard for shard in todo.values()}
    # Popping encodes an image once, however many studies have it.
    images = (item for s in needed.values() for item in s.images() if todo.pop(item[0], None))
    with progress(None, "Encoding", total=len(todo), unit="image") as bar:
        while chunk := list(itertools.islice(images, 4 * trunk.batch_size)):
            features = trunk(np.stack([pixels for _, pixels in chunk]))
            for row, (key, _) in enumerate(chunk):
                store.write(key, {name: feature[row] for name, feature in features.items()})
            bar.update(len(chunk))
