"""Fits an experiment's classifier and locator. This is where studies become features and labels."""

import contextlib
import dataclasses
import functools
import itertools
import textwrap
from collections.abc import Hashable, Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from PIL import Image

from cxr_jax.base import devices
from cxr_jax.base.devices import program
from cxr_jax.base.messages import InputError, say
from cxr_jax.data.splits import patient_key
from cxr_jax.data.study import Box, Study
from cxr_jax.data.xray.pixels import CentreCrop, Preparation
from cxr_jax.data.xray.reader import read_xray
from cxr_jax.encoders.images import Images
from cxr_jax.evaluation.finding_scores import truth_table
from cxr_jax.evaluation.measures import text_table
from cxr_jax.experiment import Experiment
from cxr_jax.models.backbone import Variables
from cxr_jax.models.classifier.classifier import cleared_views
from cxr_jax.models.classifier.decisions import FEWEST_CASES, MIN_AUC
from cxr_jax.models.classifier.examples import Boxed, Examples, Labels, Pooled, Rows, link_patients
from cxr_jax.models.classifier.fitting import fit_classifier
from cxr_jax.models.classifier.locator import fit_locator
from cxr_jax.models.weights import Weights
from cxr_jax.pipeline.corpus import Corpus
from cxr_jax.pipeline.part import Part
from cxr_jax.store.seen import identities
from cxr_jax.text.protocols import get_protocol
from cxr_jax.training.extra import Extra


@dataclasses.dataclass(frozen=True, eq=False)
class ClassifierFit:
    experiment: Experiment
    corpus: Corpus
    extras: Sequence[Extra]
    first: Weights | None = None  # of a run that is being fine-tuned
    # Where the encoder has learnt from the sources, these studies of each calibrate in their place.
    held_out: Sequence[Part | None] = ()

    def __call__(self, variables: Variables) -> Weights:
        placed, names = devices.local_devices().replicate(variables), self.experiment.finding_names
        parts = [*self._sources, *filter(None, self.held_out)]
        patients, pictures = zip(*identities(*parts), strict=True)
        linked = iter(link_patients(list(map(patient_key, patients)), pictures))
        each = (self._examples(placed, x, [*itertools.islice(linked, len(x))]) for x in parts)
        sources = [next(each) for _ in self._sources]
        for index, part in enumerate(self.held_out):
            if part:
                sources[index] = dataclasses.replace(sources[index], validation=next(each))
        first = self.first or Weights({})
        classifier, locator = fit_classifier(sources, names, first.classifier), fit_locator(sources)
        if first.locator:
            locator = first.locator.updated(locator, len(names))
        return Weights(variables, classifier, locator)

    def say_counts(self) -> None:
        say_counts(self.experiment, [study for part in self._sources for study in part.studies])

    def say_changes(self, weights: Weights) -> None:
        """Says which findings are assessed, what fine-tuning did, and which views are cleared."""
        assert weights.classifier
        names, new = np.array(self.experiment.finding_names), weights.classifier.calibration
        assessed, few = np.asarray(new.assessed).any(0), new.support.max(0) < FEWEST_CASES
        groups = {
            "Assessed": assessed,
            f"Not assessed, with under {FEWEST_CASES} cases": ~assessed & few,
            f"Not assessed, with no AUC clearly above {MIN_AUC:.2f}": ~assessed & ~few,
        }
        if self.first and self.first.classifier:
            old, kept = self.first.classifier.calibration.scale, np.zeros(len(names), bool)
            kept[: old.shape[1]] = (new.scale[:, : old.shape[1]] == old).all(0)
            groups |= {"Updated by fine-tuning": ~kept, "Kept, for too few new cases": kept}
        for title, chosen in groups.items():
            if chosen.any():
                say(textwrap.fill(f"{title}: {', '.join(names[chosen])}", 100))
        say(textwrap.fill(cleared_views(weights.classifier), 100))

    @property
    def _sources(self) -> list[Part]:
        return [self.corpus.train, *(extra.train for extra in self.extras)]

    def _examples(self, variables: Variables, part: Part, patients: Sequence[str]) -> Examples:
        def read(rows: Rows, pooling: Float[np.ndarray, "zones cells"]) -> Pooled:
            pool = functools.partial(self._pool, (variables, pooling))
            return part.select(rows).map(pool, 32, "Pooling features")

        def report_ngrams(row: int) -> set[Hashable]:
            words = get_protocol("report").tokens(part.studies[row].report)
            return {*zip(words), *itertools.pairwise(words)}

        names, slots = self.experiment.finding_names, range(part.slots)
        size = self.experiment.preparation.size
        return Examples(
            labels=labels_of(self.experiment, part.studies),
            patients=patients,
            views=np.array(slots) < np.array([[len(keys)] for keys in part.keys]),
            positions=np.array([(*s.positions, "", "")[: part.slots] for s in part.studies]),
            cells=self.experiment.cells_shape[0],
            read=read,
            enlarged=np.array([is_enlarged(s.images[0], size) for s in part.studies]),
            report_ngrams=report_ngrams,
            boxed=[
                Boxed(row, names.index(name), boxes)
                for row, study in enumerate(part.studies)
                for name, boxes in visible_boxes(study, self.experiment.preparation).items()
                if name in names and boxes
            ],
        )

    @program
    def _pool(self, shared: tuple[Variables, Array], images: Images) -> Array:
        variables, pooling = shared
        return (pooling @ self.experiment.cells(variables, images)).astype(jnp.float16)


def labels_of(experiment: Experiment, studies: Sequence[Study]) -> Labels:
    reports, labels = [s.report for s in studies], [s.labels for s in studies]
    return truth_table(reports, labels, experiment.finding_names, experiment.labeler).astype("f4")


def say_counts(experiment: Experiment, studies: Sequence[Study]) -> None:
    """Prints how the labels were read, so that a mistake shows before anything learns from it."""
    rows = [["Finding", "Positive", "Negative", "Unknown", "With a box"]]
    for name, own in zip(experiment.finding_names, labels_of(experiment, studies).T, strict=True):
        boxed = [bool(study.boxes.get(name)) for study in studies]
        rows.append([name, *(f"{np.sum(x):,}" for x in (own == 1, own == 0, np.isnan(own), boxed))])
    say(text_table(rows))


def is_enlarged(path: Path, size: int) -> bool:
    """Reads from its header whether an image is under `size`. A DICOM file never is."""
    with contextlib.suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        return min(image.size) < size
    return False


def visible_boxes(study: Study, preparation: Preparation) -> dict[str, tuple[Box, ...]]:
    """Returns the boxes as shares of what the encoder sees. A box outside that is left out."""
    if not (study.boxes and isinstance(preparation, CentreCrop)):
        return dict(study.boxes)
    try:
        height, width = read_xray(study.images[0]).shape
    except InputError:  # preparation has already warned of it
        return {}
    start, end = np.reshape(preparation.window(height, width), (2, 2)) / (width, height)

    def moved(box: Box) -> Box:
        corners = (np.reshape(box, (2, 2)) - start) / (end - start)
        return Box(*corners.clip(0, 1).ravel().tolist())

    return {
        name: tuple(b for b in map(moved, boxes) if b.left < b.right and b.top < b.bottom)
        for name, boxes in study.boxes.items()
    }
