"""Defines a dataset, and turns the records that its reader lists into usable studies."""

import dataclasses
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from cxr_jax.base.console import warn
from cxr_jax.base.errors import InputError
from cxr_jax.data.study import Box, Collection, Order, Study, choose_views, view_position
from cxr_jax.findings.names import GROUPS, parse_findings
from cxr_jax.text.headings import split_headed
from cxr_jax.text.protocols import Protocol, get_protocol
from cxr_jax.text.sections import SECTIONS

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".dcm", ".dicom")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    """A study as its source lists it, usable or not."""

    id: str
    patient: str
    no_patient: str = ""  # see Study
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    """Says where the data is, and what to take of it. The fields are keys of `config.data`."""

    source: str | None = None
    images: str | None = None
    section: str = "findings"
    phantoms: int = 0
    visits: int = 1
    findings: str = ""  # joined by commas
    one_study_per_patient: bool = False

    @property
    def finding_names(self) -> tuple[str, ...]:
        """Returns the findings that were asked for, if any, each by its own name."""
        return parse_findings(self.findings or "")

    @property
    def path(self) -> Path:
        if not self.source:
            raise InputError("This dataset cannot be downloaded. Set --config.data.source=PATH.")
        path = Path(self.source).expanduser()
        if not path.exists():
            raise InputError(f"{self.source}: no such file or folder. Check the path of the data.")
        return path.parent.resolve() / path.name

    @property
    def image_folder(self) -> Path:
        """Returns the folder of a table's images, which by default is the table's own."""
        folder = Path(self.images).expanduser() if self.images else self.path.parent
        if not folder.is_dir():
            raise InputError(f"{self.images}: no such folder. Check --config.data.images.")
        return folder.resolve()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dataset:
    """A reader of records, with all that the rest of the package needs to know of its data."""

    name: str
    records: Callable[[Source], Iterable[Record]]
    finding_names: tuple[str, ...] = GROUPS
    licence: str = "Not known. Ask whoever trained this model"
    synthetic: bool = False
    private: bool = False  # its reports may name people, so no rare word of theirs may be learnt
    needs_reports: bool = True  # else a study with labels alone is kept
    equalized: bool = False  # its image files are histogram-equalised
    # Where it departs from a protocol's own fields, by the protocol's name.
    protocol_limits: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    resplit_under: tuple[str, ...] = ()  # the protocols that set the source's own split aside

    def protocol(self, name: str) -> Protocol:
        return get_protocol(name, **self.protocol_limits.get(name, {}))

    def read(self, source: Source) -> Collection:
        """Returns the usable studies of a folder, archive or table, sorted by id."""
        if source.section not in SECTIONS:
            raise InputError(
                f"There is no section {source.section!r}. Choose from {', '.join(SECTIONS)}."
            )
        return _collect(self.records(source), source.source or self.name, self.needs_reports)


def _collect(records: Iterable[Record], source: str, need_reports: bool) -> Collection:
    """Keeps the usable records as studies, and counts the others by their reason."""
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
    example = f"{len(missing):,} listed image files are missing, such as {[*missing, ''][0]}."
    if not studies:
        reasons = [f"{reason}: {count:,}" for reason, count in dropped.items()] or ["it is empty"]
        advice = f" {example} Check the paths, and --config.data.images." if missing else ""
        raise InputError(f"{source}: there is no usable study ({'; '.join(reasons)}).{advice}")
    if missing:
        warn(example)
    return Collection(studies=sorted(studies, key=lambda study: study.id), dropped=dropped)


def _has_text(report: str) -> bool:
    return any(map(str.isalpha, report))


def _study(record: Record, report: str, images: Mapping[Path, str]) -> Study:
    chosen = choose_views({path: view_position(view) for path, view in images.items()})
    positions = tuple(view_position(images[path]) for path in chosen)
    return Study(
        id=record.id,
        patient=record.patient,
        no_patient=record.no_patient,
        images=chosen,
        positions=positions,
        report=report if _has_text(report) else "",
        labels=record.labels,
        boxes=(record.boxes or {}).get(chosen[0], {}),
        split=record.split,
        indication=_indication(record.indication, report),
        order=record.order,
        unordered="" if record.order else record.unordered,
        view=sys.intern("+".join(sorted(set(positions) - {""}))),
        sex=record.sex,
        age=record.age,
    )


def _indication(text: str, report: str) -> str:
    """Returns the indication, unless the report was pasted into it and gives the answer away."""
    text = " ".join(text.split())
    sections = (" ".join(each.lower().split()) for each in split_headed(report)) if text else ()
    is_copy = any(" " in each and each in text.lower() for each in sections)
    return text if _has_text(text) and not is_copy else ""
