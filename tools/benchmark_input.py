"""Times the input side on synthetic images. Run it on an idle machine, and on one core.

    taskset -c 0 python tools/benchmark_input.py [--images=100000]

It gives how fast stored pixels are read, checked and augmented, and how long a run takes to load
a table of images whose features are cached.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np
from PIL import Image

from cxr_jax.config import load_config, override
from cxr_jax.experiment import Setup
from cxr_jax.pipeline.store import PIXELS, FeatureStore
from cxr_jax.pipeline.stream import read_features
from cxr_jax.store.folder import RunFolder
from cxr_jax.training.augment import standard, vary
from cxr_jax.training.corpus import load_corpus

SIZE, BATCH, BATCHES = 256, 32, 200
TINY = {"encoder.name": "small", "encoder.weights": "random", "encoder.image_size": "32"}


def augmented_per_second() -> float:
    rng, keys = np.random.default_rng(0), [f"{n:08x}" for n in range(BATCH * BATCHES)]
    for key in keys:
        FeatureStore.of_pixels(SIZE).write(key, {PIXELS: rng.integers(256, size=(SIZE, SIZE))})
    times, pictures = [], np.arange(BATCH, dtype=np.uint32)[:, None]
    for [batch] in read_features([FeatureStore.of_pixels(SIZE)], keys, (BATCH, 1)):
        np.asarray(vary(standard, batch[PIXELS], np.uint32(0), pictures))
        times.append(time.perf_counter())
    return BATCH * (BATCHES - 1) / (times[-1] - times[0])  # the first batch compiles


def seconds_to_start(folder: Path, images: int) -> float:
    rng, rows = np.random.default_rng(0), ["image,patient,effusion"]
    for n in range(images):
        Image.fromarray(rng.integers(256, size=(32, 32), dtype=np.uint8)).save(folder / f"{n}.png")
        rows.append(f"{n}.png,p{n},{n % 2}")
    (table := folder / "labels.csv").write_text("\n".join(rows))
    config = override(load_config("custom")[0], TINY | {"data.source": str(table)})
    load_corpus(Setup(config), RunFolder(folder / "run"))  # fills the cache
    started = time.perf_counter()
    load_corpus(Setup(config), RunFolder(folder / "run"))
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=100_000)
    images = parser.parse_args().images
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CXR_JAX_CACHE"] = f"{folder}/cache"
        print(f"Reading and augmenting: {augmented_per_second():,.0f} images of {SIZE} px a second")
        print(f"Loading {images:,} cached images: {seconds_to_start(Path(folder), images):.1f} s")


if __name__ == "__main__":
    main()
