"""Builds what a run keeps of its test studies, so that its page can be drawn without the data.

studies.json has every study's details. cases.npz has a few with their pixels and attention.
"""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from cxr_jax.base.cores import ahead
from cxr_jax.base.messages import InputError, progress
from cxr_jax.base.storage import atomic
from cxr_jax.data.read_study import read_study
from cxr_jax.data.study import Study
from cxr_jax.data.xray.guards import Guards
from cxr_jax.data.xray.pixels import Pixels, Preparation
from cxr_jax.reporting.figures import Attention
from cxr_jax.reporting.pages import data_address

PICTURED_STUDIES, THUMBNAIL = 800, 256  # which keep the page small, whatever the number of studies
TRAITS = ("view", "sex", "age")  # by which studies are grouped
_PLAIN_FIELDS = ("id", "words", "kind")

# By a study's id: its traits, `warnings`, `would_withhold`, `views` and `evidence`; and for the
# style that `predict` writes, `report` (the whole text) and the fields of `pages.decisions`.
Details = Mapping[str, Mapping[str, Any]]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Case:
    """Holds one of a run's best, worst or random studies."""

    id: str
    words: list[str]  # the generated tokens
    kind: str
    images: list[Pixels]  # one or two views
    attention: Attention | None


def choose_cases(scores: Float[np.ndarray, " studies"], each: int = 4) -> dict[int, str]:
    """Returns the kind of the best, the worst and some seeded other studies, by their index."""
    ranked = np.argsort(-scores, kind="stable").tolist()
    best = ranked[: min(each, (len(ranked) + 2) // 3)]
    worst = ranked[::-1][: min(each, (len(ranked) + 1) // 3)]
    between = ranked[len(best) : len(ranked) - len(worst)]
    others = np.random.default_rng(0).permutation(between)[:each].tolist()
    chosen = {"best": best, "worst": worst, "random": others}
    return {index: kind for kind, indices in chosen.items() for index in indices}


def save_cases(path: Path, cases: Sequence[Case]) -> None:
    records = [{name: getattr(case, name) for name in _PLAIN_FIELDS} for case in cases]
    arrays: dict[str, Any] = {"records": np.array(json.dumps(records).encode())}
    for number, case in enumerate(cases):
        arrays[f"images_{number}"] = np.stack(case.images)
        if case.attention is not None:
            arrays[f"attention_{number}"] = np.asarray(case.attention, np.float32)
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load_cases(path: Path) -> list[Case]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return [
                Case(
                    **{name: record[name] for name in _PLAIN_FIELDS},
                    images=list(arrays[f"images_{number}"]),
                    attention=arrays.get(f"attention_{number}"),
                )
                for number, record in enumerate(json.loads(arrays["records"].item()))
            ]
    except (OSError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        advice = "Restore it, or evaluate with the data."
        raise InputError(f"{path}: is missing or damaged ({error}). {advice}") from error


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
    preparation: Preparation,
    guards: Guards | None,
) -> Details:
    """Adds each study's traits and what the guards say of it, and the pictured ones' images."""
    shown = {studies[row].id for row in choose_pictured(studies, cases)}

    def read(study: Study) -> dict[str, Any]:
        previews = study.id in shown
        seen = read_study(
            study.images, preparation, guards, previews=previews, act=False, strict=False
        )
        views = [data_address(view.preview, side=THUMBNAIL) for view in seen.views if previews]
        return {"warnings": seen.warnings, "would_withhold": seen.would_withhold, "views": views}

    seen = ahead(read, studies)
    bar = progress(seen, "Drawing the page", total=len(studies), leave=False, delay=2)
    return {
        study.id: {**details.get(study.id, {}), "would_withhold": False}
        | {trait: getattr(study, trait) for trait in TRAITS}
        | ({} if isinstance(each, InputError) else each)  # preparation has warned of that file
        for study, each in zip(studies, bar, strict=True)
    }
