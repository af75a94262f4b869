"""Builds the TFDS dataset of the studies' pixels, shard by shard so that no work is lost."""

import concurrent.futures
import contextlib
import dataclasses
import io
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import logging

from cxr_jax.base.cores import cores
from cxr_jax.base.messages import InputError
from cxr_jax.base.storage import atomic, cache_dir, file_sha256, fingerprint, read_json, write_json
from cxr_jax.data.study import Study
from cxr_jax.data.xray.pixels import PIXELS_VERSION, Pixels, Preparation, is_blank, pixel_key
from cxr_jax.pipeline.corpus import ImageKeys
from cxr_jax.pipeline.tensorflow import NO_PREFETCH, tf

import tensorflow_datasets as tfds  # isort: skip (after TensorFlow is set up)

SHARD_STUDIES = 256
CHECKSUM = "checksum.txt"
INDEX_VERSION = 2


class StudyImages(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """One example for each readable image. Reports stay out: every protocol shares the images."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, folder: Path, studies: Sequence[Study], preparation: Preparation) -> None:
        self.studies, self.size, self.read = studies, preparation.size, preparation.read
        self.keys: dict[str, list[str]] = {study.id: [] for study in studies}
        self.unreadable: list[str] = []  # paths
        self.blank: list[str] = []  # keys
        super().__init__(data_dir=folder)

    def _info(self) -> tfds.core.DatasetInfo:
        pixels = tfds.features.Tensor(
            shape=(self.size, self.size), dtype=np.uint8, encoding="bytes"
        )
        features = tfds.features.FeaturesDict({"study": np.str_, "key": np.str_, "pixels": pixels})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, _: Any) -> dict[str, Any]:
        return {"images": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        views = [(study.id, path) for study in self.studies for path in study.images]
        with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
            readings = [pool.submit(self.read, path) for _, path in views]
            for index, ((study, path), reading) in enumerate(zip(views, readings, strict=True)):
                try:
                    pixels = reading.result()
                except InputError:
                    self.unreadable.append(str(path))
                    continue
                self.keys[study].append(key := pixel_key(pixels))
                if is_blank(pixels):
                    self.blank.append(key)
                yield index, {"study": study, "key": key, "pixels": pixels}
        if not any(self.keys.values()):  # TFDS refuses to write an empty split
            yield 0, {"study": "", "key": "", "pixels": np.zeros((self.size,) * 2, np.uint8)}


@dataclasses.dataclass(frozen=True, eq=False)
class Shard:
    """The pixels of some studies, with an index of their keys."""

    studies: Sequence[Study]
    preparation: Preparation
    folder: Path

    def has_index(self) -> bool:
        """Says whether the index is there, and still true of the images that could not be read."""
        try:
            index = self.index()
        except (InputError, KeyError, TypeError):
            return False
        # An image that failed once may read now: its disk is back, or a codec is installed.
        is_true = all(map(self.problem, index.unreadable))
        return is_true and index.keys() == {study.id for study in self.studies}

    def problem(self, path: Path) -> str:
        """Returns why an image cannot be read now, or nothing."""
        try:
            self.preparation.read(path)
        except InputError as error:
            return str(error)
        return ""

    def prepare(self) -> None:
        """Writes the shard, unless it is there and whole."""
        with contextlib.suppress(FileNotFoundError):
            if self.has_index() and (self.folder / CHECKSUM).read_bytes() == _checksum(self.folder):
                return
        shutil.rmtree(self.folder, ignore_errors=True)
        with atomic(self.folder) as partial, _quiet():
            builder = StudyImages(partial, self.studies, self.preparation)
            try:
                builder.download_and_prepare(
                    download_config=tfds.download.DownloadConfig(try_download_gcs=False)
                )
            except (tf.errors.OpError, RuntimeError) as error:  # TFDS wraps some in the latter
                raise InputError(f"{self.folder}: cannot be written ({error})") from error
            index = {"keys": builder.keys, "unreadable": builder.unreadable, "blank": builder.blank}
            write_json(partial / "index.json", index)
            (partial / CHECKSUM).write_bytes(_checksum(partial))

    def index(self) -> ImageKeys:
        index = read_json(self.folder / "index.json")
        return ImageKeys(index["keys"], map(Path, index["unreadable"]), index["blank"])

    def images(self) -> Iterator[tuple[str, Pixels]]:
        with _quiet():
            builder = StudyImages(self.folder, (), self.preparation)
            dataset = builder.as_dataset(
                "images", read_config=tfds.ReadConfig(try_autocache=False, skip_prefetch=True)
            )
        for example in dataset.with_options(NO_PREFETCH).as_numpy_iterator():
            yield example["key"].decode(), example["pixels"]


def plan_shards(studies: Sequence[Study], preparation: Preparation) -> list[Shard]:
    """Returns the shards, each named after its files so that TFDS never reuses stale data."""
    shards = []
    for first in range(0, len(studies), SHARD_STUDIES):
        part = studies[first : first + SHARD_STUDIES]
        files = [(study.id, [_stamp(path) for path in study.images]) for study in part]
        name = fingerprint(PIXELS_VERSION, INDEX_VERSION, preparation, files)
        shards.append(Shard(part, preparation, cache_dir("prepared") / name))
    return shards


def _checksum(folder: Path) -> bytes:
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != CHECKSUM)
    return fingerprint([(file.name, file_sha256(file)) for file in files]).encode()


def _stamp(path: Path) -> tuple[str, int, int, int]:
    stat = path.stat()
    return str(path), stat.st_size, stat.st_mtime_ns, stat.st_mode


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Keeps TFDS from announcing every shard, and from warning of its own deprecated calls."""
    tfds.disable_progress_bar()
    logging.set_verbosity(logging.ERROR)
    with contextlib.redirect_stdout(io.StringIO()):
        yield
