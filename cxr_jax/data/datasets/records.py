"""What every source shares: which text and views make a study, and why one is dropped."""

import dataclasses
import functools
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from cxr_jax.base import console
from cxr_jax.base.errors import InputError
from cxr_jax.data.study import Box, Collection, Order, Study
from cxr_jax.data.xray.views import choose_views
from cxr_jax.text.headings import split_headed

_POSITIONS = {
    "PA": r"\bPA\b|POSTERO.?ANTERIOR",
    "AP": r"\bAP\b|ANTERO.?POSTERIOR",
    "FRONTAL": r"\bFRONT(AL)?\b",
    "LATERAL": r"\b(LAT|LATERAL|LL|RL)\b",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    """A study as its source lists it, usable or not."""

    id: str
    patient: str
    images: Mapping[Path, str]  # file -> view position, or ""
    report: str | None  # None where the report's file is missing
    labels: Mapping[str, bool] | None = None
    boxes: Mapping[Path, Mapping[str, tuple[Box, ...]]] | None = None  # of each image, by finding
    split: str | None = None
    indication: str = ""
    order: Order = ()
    unordered: str = ""  # what to say if it has no order
    sex: str = ""
    age: str = ""
    problem: str | None = None  # why it is unusable, where only its source can tell


def collect(records: Iterable[Record], source: str, need_reports: bool = True) -> Collection:
    studies, dropped, missing = [], Counter[str](), []
    for record in records:
        if record.problem:
            dropped[record.problem] += 1
        elif record.report is None:
            dropped["report file missing"] += 1
        elif not _has_text(record.report) and (need_reports or record.labels is None):
            dropped["no text in the chosen section"] += 1
        elif not (_has_text(record.report) or record.labels):
            dropped["no report and no known label"] += 1
        elif not record.images:
            dropped["no image listed"] += 1
        else:
            present = {path: view for path, view in record.images.items() if path.is_file()}
            missing += [str(path) for path in record.images if path not in present]
            if present:
                studies.append(_study(record, record.report, present))
            else:
                dropped["image files missing"] += 1
    example = (
        f"{len(missing):,} listed image files are missing, such as {missing[0]}" if missing else ""
    )
    if not studies:
        reasons = [f"{reason}: {count:,}" for reason, count in dropped.items()] or ["it is empty"]
        raise InputError(f"{source}: no usable study ({'; '.join(reasons)}). {example}".strip())
    if missing:
        console.warn(example)
    return Collection(studies=sorted(studies, key=lambda study: study.id), dropped=dropped)


@functools.lru_cache(maxsize=1024)
def position(cell: str) -> str:
    """PA, AP, FRONTAL, LATERAL or "", for a view as a header or a person gives it."""
    text = unicodedata.normalize("NFKC", cell).upper().replace("_", " ")
    text = re.sub(r"\b([AP])\W+([AP])\b", r"\1\2", text)
    found = [name for name, pattern in _POSITIONS.items() if re.search(pattern, text)]
    if len(found) == 2 and "FRONTAL" in found and "LATERAL" not in found:
        return found[0]
    return found[0] if len(found) == 1 else ""  # "PA and lateral" describes the study


def _has_text(report: str) -> bool:
    return any(map(str.isalpha, report))


def _study(record: Record, report: str, images: Mapping[Path, str]) -> Study:
    chosen = choose_views({path: position(view) for path, view in images.items()})
    views = sorted({_letters(images[path]).upper() for path in chosen} - {""})
    return Study(
        id=record.id,
        patient=record.patient,
        images=chosen,
        positions=tuple(position(images[path]) for path in chosen),
        report=report if _has_text(report) else "",
        labels=record.labels,
        boxes=(record.boxes or {}).get(chosen[0], {}),
        split=record.split,
        indication=_indication(record.indication, report),
        order=record.order,
        unordered="" if record.order else record.unordered,
        view=sys.intern("+".join(views)),
        sex=record.sex,
        age=record.age,
    )


def _indication(text: str, report: str) -> str:
    """Nothing if the report was pasted into it, since a model would then be told the answer."""
    text = " ".join(text.split())
    sections = (" ".join(each.lower().split()) for each in split_headed(report)) if text else ()
    is_copy = any(" " in each and each in text.lower() for each in sections)
    return text if _has_text(text) and not is_copy else ""


def _letters(cell: str) -> str:
    """PA for "P.A.", however it was typed."""
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKC", cell)))
