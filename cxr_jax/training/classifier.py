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
from cxr_jax.base.console import say
from cxr_jax.data.splits import patient_key
from cxr_jax.data.study import Study
from cxr_jax.decoding.program import program
from cxr_jax.encoders.images import Images
from cxr_jax.evaluation.truth import truth_table
from cxr_jax.experiment import Experiment
from cxr_jax.models.backbone import Variables
from cxr_jax.models.classifier.decisions import FEWEST_CASES, MIN_AUC
from cxr_jax.models.classifier.examples import Boxed, Examples, Labels, Pooled, Rows
from cxr_jax.models.classifier.fitting import fit_classifier
from cxr_jax.models.classifier.locator import fit_locator
from cxr_jax.models.weights import Weights
from cxr_jax.pipeline.corpus import Corpus
from cxr_jax.pipeline.part import Part
from cxr_jax.text.protocols import get_protocol
from cxr_jax.training.extra import Extra
from cxr_jax.training.rad_dino import visible_boxes


@dataclasses.dataclass(frozen=True, eq=False)
class ClassifierFit:
    experiment: Experiment
    corpus: Corpus
    extras: Sequence[Extra]
    first: Weights | None = None  # of a run that is being fine-tuned

    def __call__(self, variables: Variables) -> Weights:
        placed = devices.local_devices().replicate(variables)
        train, val, *extras = (
            self._examples(placed, part, labels)
            for part, labels in zip(self._parts, self._labels, strict=True)
        )
        if self.experiment.encoder.is_trained:
            train = dataclasses.replace(train, validation=val)
        first = self.first or Weights({})
        classifier = fit_classifier([train, *extras], first.classifier)
        locator = fit_locator([train, *extras])
        if first.locator:
            locator = first.locator.updated(locator, len(self.experiment.finding_names))
        return Weights(variables, classifier, locator)

    def say_changes(self, weights: Weights) -> None:
        """What it can tell, and what fine-tuning did to each finding."""
        assert weights.classifier
        names, new = np.array(self.experiment.finding_names), weights.classifier.calibration
        groups = {"Assessed": np.asarray(new.assessed).any(0)}
        for index in np.flatnonzero(~groups["Assessed"]):
            case = new.support[:, index].argmax()
            cases, area = int(new.support[case, index]), new.auc[case, index]
            if cases < FEWEST_CASES:
                say(f"Not assessed: {names[index]}, with {cases} cases. It takes {FEWEST_CASES}")
            else:
                cause = f"an AUC of {area:.2f} on {cases} cases. It takes a sure {MIN_AUC:.2f}"
                say(f"Not assessed: {names[index]}, with {cause}")
        if self.first and self.first.classifier:
            old, kept = (
                np.asarray(self.first.classifier.calibration.scale),
                np.zeros(len(names), bool),
            )
            kept[: old.shape[1]] = (new.scale[:, : old.shape[1]] == old).all(0)
            groups |= {
                "Updated by fine-tuning": ~kept,
                "Kept as they were, for too few cases": kept,
            }
        for title, chosen in groups.items():
            if chosen.any():
                say(textwrap.fill(f"{title}: {', '.join(names[chosen])}", 100))

    @property
    def _parts(self) -> list[Part]:
        return [self.corpus.train, self.corpus.val, *(extra.train for extra in self.extras)]

    @functools.cached_property
    def _labels(self) -> list[Labels]:
        names, labeler = self.experiment.finding_names, self.experiment.labeler

        def of(studies: Sequence[Study]) -> Labels:
            reports, labels = [s.report for s in studies], [s.labels for s in studies]
            return truth_table(reports, labels, names, labeler).astype(np.float32)

        return [of(part.studies) for part in self._parts]

    def _examples(self, variables: Variables, part: Part, labels: Labels) -> Examples:
        def read(rows: Rows, pooling: Float[np.ndarray, "zones cells"]) -> Pooled:
            pool = functools.partial(self._pool, (variables, pooling))
            return part.select(rows).map(pool, 32, "Pooling features")

        def hints(row: int) -> set[Hashable]:
            words = get_protocol("report").tokens(part.studies[row].report)
            return {*zip(words), *itertools.pairwise(words)}

        names, slots = self.experiment.finding_names, range(part.slots)
        size = self.experiment.preparation.size
        return Examples(
            labels=labels,
            patients=[patient_key(study.patient) for study in part.studies],
            views=np.array(slots) < np.array([[len(keys)] for keys in part.keys]),
            positions=np.array([(*s.positions, "", "")[: part.slots] for s in part.studies]),
            cells=self.experiment.cells_shape[0],
            read=read,
            enlarged=np.array([_is_enlarged(s.images[0], size) for s in part.studies]),
            hints=hints,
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


def _is_enlarged(path: Path, size: int) -> bool:
    """By its header alone. DICOM files, which Pillow cannot open, are never so small."""
    with contextlib.suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        return min(image.size) < size
    return False
