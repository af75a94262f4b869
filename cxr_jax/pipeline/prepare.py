"""Turns studies into pixels, and those into cached features. It makes only what is lacking."""

import contextlib
import functools
import itertools
import shutil
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from cxr_jax.base import devices
from cxr_jax.base.messages import InputError, progress, say, warn
from cxr_jax.base.storage import cache_dir
from cxr_jax.data.study import Study
from cxr_jax.data.xray.pixels import Preparation
from cxr_jax.encoders.encoder import Encoder
from cxr_jax.encoders.family import Family
from cxr_jax.encoders.trunk import Trunk
from cxr_jax.pipeline.corpus import ImageKeys
from cxr_jax.pipeline.part import Reader
from cxr_jax.pipeline.shards import Shard, plan_shards
from cxr_jax.pipeline.store import PIXELS, FeatureStore
from cxr_jax.pipeline.stream import read_features

PARTIALS = ("prepared/.partial-*", "features/*/*/.partial-*")
ABANDONED_SECONDS = 24 * 3600  # a younger file may have a writer, on any host that shares the cache


def prepare(
    studies: Sequence[Study],
    preparation: Preparation,
    encoder: Encoder,
    dtype: Any,
    keep_pixels: bool = False,
) -> tuple[Reader, ImageKeys]:
    """Returns a reader of the features, and for each study id the keys of its readable images."""
    stores = [FeatureStore.of(family, dtype) for family in encoder.parts]
    pixels = [FeatureStore.of_pixels(preparation.size)] if keep_pixels else []
    shards = plan_shards(sorted(studies, key=lambda study: study.id), preparation)
    lacking = [shard for shard in shards if _is_lacking(shard, stores + pixels)]
    if lacking:  # a complete cache may be read-only
        _make_room(lacking, stores + pixels)
    # Hosts that share a cache split the work. Those that do not then make up the rest.
    for turn, share in enumerate([devices.my_share(shards), shards][: jax.process_count()]):
        share = [shard for shard in share if shard in lacking]
        for shard in progress(share, "Reading images", unit="shard", delay=1):
            shard.prepare()
        for family, store in zip(encoder.parts, stores, strict=True):
            _encode(share, store, family, dtype)
        for store, shard in itertools.product(pixels, share):
            for key, image in shard.images() if _unencoded(shard, store) else ():
                store.write(key, {PIXELS: image})
        devices.wait_for_hosts(f"prepared {turn}")

    keys = ImageKeys()
    for shard in shards:
        keys.add(index := shard.index())
        for path in sorted(index.unreadable):
            warn(f"image left out: {shard.problem(path) or path}")
        for study in shard.studies if index.blank else ():
            for place, key in index.readable(study).items():
                if key in index.blank:
                    warn(f"{study.images[place]}: the image is blank")
    return functools.partial(read_features, stores), keys


def _unencoded(shard: Shard, store: FeatureStore) -> set[str]:
    return {key for keys in shard.index().values() for key in keys if not store.has(key)}


def _is_lacking(shard: Shard, stores: Sequence[FeatureStore]) -> bool:
    """Says whether a shard needs any work. It reads the shard's index, and none of its images."""
    return not shard.has_index() or any(_unencoded(shard, store) for store in stores)


def _make_room(shards: Sequence[Shard], stores: Sequence[FeatureStore]) -> None:
    """Clears what killed processes left half written, and refuses a disk that is too small."""
    for path in (path for pattern in PARTIALS for path in cache_dir().glob(pattern)):
        with contextlib.suppress(OSError):  # its writer has just finished, or is another user
            if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    needed, sizes = 0, [store.bytes_per_image for store in stores]
    for shard in shards:
        if shard.has_index():
            needed += sum(len(_unencoded(shard, x)) * x.bytes_per_image for x in stores)
        else:
            images = sum(len(study.images) for study in shard.studies)
            needed += images * (shard.preparation.size**2 + sum(sizes))
    free = shutil.disk_usage(stores[0].folder).free
    message = f"needs up to {needed / 1e9:.2f} GB of disk; {free / 1e9:.1f} GB is free"
    if needed > free:
        raise InputError(f"{cache_dir()}: {message}. Set CXR_JAX_CACHE to a folder with more room.")
    say(f"Cache {cache_dir()}: {message}")


def _encode(shards: Sequence[Shard], store: FeatureStore, family: Family, dtype: Any) -> None:
    todo = {key: shard for shard in shards for key in _unencoded(shard, store)}
    if not todo:
        return
    trunk, needed = Trunk(family, dtype), dict.fromkeys(todo.values())
    # Popping encodes an image once, however many studies have it.
    images = (item for s in needed for item in s.images() if todo.pop(item[0], None))
    with progress(None, f"Encoding with {family.NAME}", total=len(todo), unit="image") as bar:
        while chunk := list(itertools.islice(images, 4 * trunk.batch_size)):
            features = trunk(np.stack([pixels for _, pixels in chunk]))
            for row, (key, _) in enumerate(chunk):
                store.write(key, {name: feature[row] for name, feature in features.items()})
            bar.update(len(chunk))
