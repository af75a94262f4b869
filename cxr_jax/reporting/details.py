"""Builds what a run keeps of each test study in studies.json, so that its page needs no data."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from cxr_jax.base.console import progress
from cxr_jax.base.errors import InputError
from cxr_jax.data.read_study import read_study
from cxr_jax.data.study import Study
from cxr_jax.data.xray.files import READERS
from cxr_jax.data.xray.guards import Guards
from cxr_jax.experiment import Experiment
from cxr_jax.reporting.records import thumbnail

PICTURED_STUDIES = 800  # which keeps the page small, whatever the number of studies
TRAITS = ("view", "sex", "age")  # by which studies are grouped

# By a study's id: its traits, `warnings`, `would_withhold`, `views` and `evidence`; and for the
# style that `predict` writes, `report` (the whole text) and the fields of `records.decisions`.
Details = Mapping[str, Mapping[str, Any]]


def choose_pictured(studies: Sequence[Study], cases: Collection[str]) -> list[int]:
    """Returns the indices of the cases, and of as many evenly spread others as the page holds."""
    chosen = [index for index, study in enumerate(studies) if study.id in cases]
    others = [index for index, study in enumerate(studies) if study.id not in cases]
    room = min(len(others), PICTURED_STUDIES - len(chosen))
    return sorted(chosen + [others[i] for i in np.linspace(0, len(others) - 1, room, dtype=int)])


def with_images(
    details: Details,
    studies: Sequence[Study],
    cases: Collection[str],
    experiment: Experiment,
    guards: Guards | None,
) -> Details:
    """Adds each study's traits and what the guards say of it, and the pictured ones' images."""
    shown = {studies[row].id for row in choose_pictured(studies, cases)}

    def read(study: Study) -> dict[str, Any]:
        own = {**details.get(study.id, {}), "would_withhold": False}
        own |= {trait: getattr(study, trait) for trait in TRAITS}
        # Preparation has already warned of a file that cannot be read.
        with contextlib.suppress(InputError):
            options = {"previews": study.id in shown, "act": False, "strict": False}
            seen = read_study(study.images, experiment.preparation, guards, **options)
            own |= {"warnings": seen.warnings, "would_withhold": seen.would_withhold}
            if study.id in shown:
                own["views"] = [thumbnail(view.preview) for view in seen.views]
        return own

    pool = ThreadPoolExecutor(READERS)
    try:
        results = pool.map(read, studies)
        bar = progress(results, "Drawing the page", total=len(studies), leave=False, delay=2)
        return {study.id: each for study, each in zip(studies, bar, strict=True)}
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for every file
