"""Turns studies into pixels, and those into cached features. It makes only what is lacking."""

import contextlib
import functools
import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cxr_jax.base import devices
from cxr_jax.base.console import progress, say, warn
from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import cache_dir
from cxr_jax.data.study import Study
from cxr_jax.data.xray.pixels import Preparation
from cxr_jax.encoders.encoder import Encoder
from cxr_jax.encoders.family import Family
from cxr_jax.encoders.trunk import Trunk
from cxr_jax.pipeline.image_keys import ImageKeys
from cxr_jax.pipeline.leftovers import writing
from cxr_jax.pipeline.part import Reader
from cxr_jax.pipeline.shards import Shard, plan_shards
from cxr_jax.pipeline.store import PIXELS, FeatureStore
from cxr_jax.pipeline.stream import read_features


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
    # Checking a shard reads all of it, so each is checked once.
    whole = {shard.folder for shard in shards if shard.is_whole()}
    needed = _disk_needed(shards, whole, stores + pixels)
    with writing() if needed else contextlib.nullcontext():  # a complete cache may be read-only
        _check_room(needed, stores[0])
        # Hosts that share a cache split the work. Those that do not then make up the rest.
        for turn, share in enumerate([devices.my_share(shards), shards][: jax.process_count()]):
            if missing := [shard for shard in share if shard.folder not in whole]:
                for shard in progress(missing, "Reading images", unit="shard"):
                    shard.prepare()
                    whole.add(shard.folder)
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


def _disk_needed(shards: Sequence[Shard], whole: set[Path], stores: Sequence[FeatureStore]) -> int:
    needed = 0
    for shard in shards:
        if shard.folder in whole:
            needed += sum(len(_unencoded(shard, store)) * store.bytes_per_image for store in stores)
        else:
            images = sum(len(study.images) for study in shard.studies)
            needed += images * (
                shard.preparation.size**2 + sum(store.bytes_per_image for store in stores)
            )
    return needed


def _check_room(needed: int, store: FeatureStore) -> None:
    if not needed:
        return
    free = shutil.disk_usage(store.folder).free
    message = (
        f"{cache_dir()}: needs up to {needed / 1e9:.2f} GB of disk; {free / 1e9:.1f} GB is free"
    )
    if needed > free:
        raise InputError(f"{message}. Set CXR_JAX_CACHE to a folder with more room.")
    say(f"Cache {message}")


def _encode(shards: Sequence[Shard], store: FeatureStore, family: Family, dtype: Any) -> None:
    todo = {key: shard for shard in shards for key in _unencoded(shard, store)}
    if not todo:
        return
    trunk, needed = Trunk(family, dtype), {shard.folder: shard for shard in todo.values()}
    # Popping encodes an image once, however many studies have it.
    images = (item for s in needed.values() for item in s.images() if todo.pop(item[0], None))
    with progress(None, f"Encoding with {family.NAME}", total=len(todo), unit="image") as bar:
        while chunk := list(itertools.islice(images, 4 * trunk.batch_size)):
            features = trunk(np.stack([pixels for _, pixels in chunk]))
            for row, (key, _) in enumerate(chunk):
                store.write(key, {name: feature[row] for name, feature in features.items()})
            bar.update(len(chunk))
