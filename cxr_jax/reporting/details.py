"""What a run keeps of each test study in studies.json, so that its page needs no data."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from cxr_jax.base.console import progress
from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import read_json
from cxr_jax.data.read_study import READERS, read_study
from cxr_jax.data.study import Study
from cxr_jax.data.xray.guards import Guards
from cxr_jax.data.xray.pixels import Preparation
from cxr_jax.reporting.run_page import PICTURED_STUDIES, thumbnail

DETAILS_FILE = "studies.json"

Details = Mapping[str, Mapping[str, Any]]  # by a study's id: see `ScoredStudy.details`


def choose_pictured(studies: Sequence[Study], cases: Collection[str]) -> list[int]:
    """The indices of the cases, and of as many others as the page has room for, evenly spread."""
    chosen = [index for index, study in enumerate(studies) if study.id in cases]
    others = [index for index, study in enumerate(studies) if study.id not in cases]
    room = min(len(others), PICTURED_STUDIES - len(chosen))
    return sorted(chosen + [others[i] for i in np.linspace(0, len(others) - 1, room, dtype=int)])


def with_images(
    details: Details,
    studies: Sequence[Study],
    pictured: Collection[int],
    preparation: Preparation,
    guards: Guards | None,
) -> dict[str, dict[str, Any]]:
    """Adds what the guards say of every study, and the images of the pictured ones."""
    shown = {studies[row].id for row in pictured}

    def read(study: Study) -> dict[str, Any]:
        own = {**details.get(study.id, {}), "would_withhold": False}
        # Preparation has already warned of a file that cannot be read.
        with contextlib.suppress(InputError):
            options = {"previews": study.id in shown, "act": False, "strict": False}
            seen = read_study(study.images, preparation, guards, **options)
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


def read_details(folder: Path) -> Details:
    """Release 0.1.0 kept none."""
    path = folder / DETAILS_FILE
    details = read_json(path) if path.exists() else {}
    if not (isinstance(details, dict) and all(isinstance(x, dict) for x in details.values())):
        raise InputError(f"{path}: damaged, or not the studies of a run")
    return details
