"""Describes a study as plain JSON for the pages' script, alike for all three pages."""

import base64
import io
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from cxr_jax.data.read_study import CHILD, LATERAL_ALONE, TWO_FRONTALS
from cxr_jax.decoding.writers.prediction import Prediction
from cxr_jax.reporting.heat import Attention, Evidence, Levels, attention_levels, heat_levels
from cxr_jax.reporting.passages import generated_passage
from cxr_jax.reporting.report import Report, readable, unsupported_spans

Record = dict[str, Any]
Picture = UInt8[np.ndarray, "height width"]

_LARGEST_GRID = 16  # which bounds a page's size, whatever size the encoder works at


def study_record(id_: str, report: Report, names: Sequence[str], files: Sequence[str]) -> Record:
    """Returns all that a page shows of a report but its pictures."""
    lines = report.text.split("\n")
    remarks = list(itertools.takewhile({LATERAL_ALONE, TWO_FRONTALS, CHILD}.__contains__, lines))
    text = "" if report.status == "withheld" else "\n".join(lines[len(remarks) :])
    shown = generated_passage(readable(text), names, report.findings, report.indeterminate)
    shown["unsupported"] = unsupported_spans(text, report.unsupported)
    return {
        "id": id_,
        "files": list(files),
        "status": report.status,
        "cautions": [*remarks, *report.warnings],
        "reports": [shown | {"from_decoder": report.from_decoder}],
        "probabilities": rounded(report.probabilities),
        "located": list(report.located),
        **decisions(report),
    }


def decisions(prediction: Prediction) -> Record:
    """Returns what the model decided of a study, apart from the wording."""
    lists = ("findings", "indeterminate", "not_assessed")
    return {name: list(getattr(prediction, name)) for name in lists} | {
        "thresholds": rounded(prediction.thresholds),
        "acute": prediction.acute,
        "acute_probability": prediction.acute_probability,
    }


def pictures_record(report: Report) -> Record:
    """Returns the films and their maps. A preview shows what the encoder's square does."""
    return {
        "views": [_address(Image.fromarray(preview), quality=90) for preview in report.previews],
        "evidence": evidence_record(report.evidence),
        "attention": attention_record(report.attention, report.words, len(report.images)),
    }


def evidence_record(evidence: Evidence) -> Record:
    return {name: _heat(heat_levels(maps)) for name, maps in evidence.items()}


def attention_record(maps: Attention | None, words: Sequence[str], views: int) -> Record | None:
    """Returns a map for each word, and the words, each with the space that stands before it."""
    if maps is None or not words:
        return None
    text = readable(" ".join(words))
    ends = [len(readable(" ".join(words[:count]))) for count in range(len(words) + 1)]
    spelt = [text[start:end] for start, end in itertools.pairwise(ends)]
    return _heat(attention_levels(maps, len(words), views)) | {"words": spelt}


def thumbnail(picture: Picture) -> str:
    """Returns a film as a small data address, of which a run's page holds hundreds."""
    image = Image.fromarray(picture)
    image.thumbnail((256, 256))
    return _address(image, quality=75)


def rounded(values: Mapping[str, float]) -> dict[str, float]:
    return {name: round(value, 4) for name, value in values.items()}


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _address(image: Image.Image, quality: int) -> str:
    file = io.BytesIO()
    image.save(file, "WEBP", quality=quality, method=1)
    return f"data:image/webp;base64,{to_base64(file.getvalue())}"


def _heat(levels: Levels) -> Record:
    for axis in (-2, -1):
        cells = levels.shape[axis]
        starts = np.linspace(0, cells, min(cells, _LARGEST_GRID), endpoint=False).round()
        levels = np.maximum.reduceat(levels, starts.astype(int), axis)  # a peak survives
    return {"shape": list(levels.shape[-3:]), "levels": to_base64(levels.tobytes())}
