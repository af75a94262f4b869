"""Batches texts or labels. Texts are grouped by length, so that little of a batch is padding."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flax.struct
import numpy as np
from jaxtyping import Float, Int

from cxr_jax.base import devices
from cxr_jax.encoders.images import AnyArray, Images
from cxr_jax.findings.labeler import asserted
from cxr_jax.text.protocols import Protocol
from cxr_jax.text.vocabulary import EOS, PAD, Vocabulary

BUCKETS = 6  # each is a shape to compile
FILLER = -1  # the index of a row that only fills a short batch

Plan = Int[np.ndarray, "batches rows"]
# Gives the features of each batch's studies. It may draw from the epoch's random numbers.
Stream = Callable[[Plan, np.random.Generator], Iterator[Images]]


@flax.struct.dataclass
class Batch:
    images: Images
    findings: Float[AnyArray, "batch findings"]
    tokens: Int[AnyArray, "batch time"]  # words, EOS, padding; all padding in a filler
    index: Int[AnyArray, " batch"]  # of each text among all
    advantage: Float[AnyArray, " batch"] | None = None  # in self-critical training


@flax.struct.dataclass
class LabelBatch:
    images: Images
    labels: Float[AnyArray, "batch findings"]  # NaN where unknown, and in a filler
    offset: Float[AnyArray, "batch findings"]  # log-odds that the model is given for free


def bucket_lengths(lengths: Int[np.ndarray, " texts"], longest: int) -> Int[np.ndarray, " texts"]:
    """Rounds each length up to the top of its bucket."""
    width = -(-longest // BUCKETS)
    return np.minimum(lengths + -lengths % width, longest)


def plan_batches(buckets: Int[np.ndarray, " texts"], rows: int, rng: np.random.Generator) -> Plan:
    """Plans one shuffled pass over the texts. Every pass has batches of the same lengths."""
    order = np.lexsort((rng.random(len(buckets)), buckets))
    # The short batch gets the shortest texts, where its filler costs least.
    return rng.permutation(
        np.pad(order, (-len(order) % rows, 0), constant_values=FILLER).reshape(-1, rows)
    )


class Texts:
    """The training targets of some reports: one each, or one a sentence under `paper`."""

    def __init__(
        self,
        reports: Sequence[str],
        protocol: Protocol,
        vocabulary: Vocabulary,
        names: Sequence[str],
    ) -> None:
        studies, rows = [], []
        self.longest = protocol.max_tokens + 1
        for study, report in enumerate(reports):
            for target in protocol.pieces(report):
                ids = [*vocabulary.encode(target), EOS]
                studies.append(study)
                rows.append(np.array(ids + [PAD] * (self.longest - len(ids)), np.int32))
        self.study, self.tokens = np.array(studies), np.stack(rows)
        lengths = (self.tokens != PAD).sum(1)
        self.mean_length = float(lengths.mean())
        self.buckets = bucket_lengths(lengths, self.longest)
        # What the text says, not the dataset's labels: a decoder must be able to obey them.
        found = (asserted(report, names) for report in reports)
        self.findings = np.array([[name in each for name in names] for each in found], np.float32)

    def __len__(self) -> int:
        return len(self.tokens)

    def batch(self, images: Images, rows: Int[np.ndarray, " rows"], length: int) -> Batch:
        tokens = np.where((rows != FILLER)[:, None], self.tokens[rows, :length], PAD)
        return Batch(images, self.findings[self.study[rows]], tokens, rows.astype(np.int32))


class Labelled:
    """The labels of some studies, which a feed takes as if they were texts of one length."""

    def __init__(self, labels: np.ndarray, offset: np.ndarray) -> None:
        self.labels, self.offset = labels, offset
        self.study, self.buckets = np.arange(len(labels)), np.zeros(len(labels), int)
        self.longest, self.mean_length = 0, float((~np.isnan(labels)).sum(1).mean())

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, images: Images, rows: Int[np.ndarray, " rows"], length: int) -> LabelBatch:
        labels = np.where((rows != FILLER)[:, None], self.labels[rows], np.nan)
        return LabelBatch(images, labels, self.offset[rows])


@dataclasses.dataclass(frozen=True)
class Feed:
    """Passes over some examples, with the features that `stream` gives for their studies."""

    examples: Texts | Labelled
    stream: Stream
    batch_size: int
    accumulate: int = 1  # the parts into which a step cuts its batch

    def __len__(self) -> int:
        return math.ceil(len(self.examples) / self.batch_size)

    def __call__(self, rng: np.random.Generator, start: int = 0, length: int = 0) -> Iterator[Any]:
        """Yields this host's rows of each batch from `start` on, at one `length` if given."""
        examples, size = self.examples, self.batch_size
        # With filler rows, if the devices cannot share each part of a batch evenly.
        filler = (0, 0), (0, -size % (self.accumulate * devices.all_devices().mesh.size))
        plan = plan_batches(examples.buckets, size, rng)[start:]
        plan = np.pad(plan, filler, constant_values=FILLER)
        mine = plan[:, devices.my_share(range(plan.shape[1]))]
        features = self.stream(examples.study[mine], rng)
        for rows, my_rows, images in zip(plan, mine, features, strict=True):
            yield examples.batch(images, my_rows, length or self._length(rows))

    def _length(self, rows: Int[np.ndarray, " rows"]) -> int:
        return int(self.examples.buckets[rows[rows != FILLER]].max())
