"""Defines a dataset, and keeps the usable studies of those that its reader lists."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError, warn
from cxr_jax.data.study import Collection, Study, choose_views, view_position
from cxr_jax.findings.names import GROUPS, parse_findings
from cxr_jax.text.headings import split_headed
from cxr_jax.text.protocols import Protocol, get_protocol

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".dcm", ".dicom")

# A study as its source lists it, with any number of views that may not be there. Where only the
# source can tell that it is unusable, the reason stands in its place.
Listed = Study | str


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

    def image_folder(self, default: Path) -> Path:
        folder = Path(self.images).expanduser() if self.images else default
        if not folder.is_dir():
            raise InputError(f"{self.images}: no such folder. Check --config.data.images.")
        return folder.resolve()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dataset:
    """A reader of studies, with all that the rest of the package needs to know of its data."""

    name: str
    list_studies: Callable[[Source], Iterable[Listed]]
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
        studies, dropped, missing = [], Counter[str](), list[Path]()
        for listed in self.list_studies(source):
            if isinstance(listed, str):
                dropped[listed] += 1
            elif not _has_text(listed.report) and (self.needs_reports or listed.labels is None):
                dropped["no text in the chosen section"] += 1
            elif not (_has_text(listed.report) or listed.labels):
                dropped["no report and no known label"] += 1
            else:
                views = present_views(listed)
                missing += [path for path in listed.images if path not in views]
                if views:
                    studies.append(_usable(listed, views))
                else:
                    dropped["image files missing" if listed.images else "no image listed"] += 1
        lack = f"{len(missing):,} listed image files are missing, such as {[*missing, ''][0]}."
        if not studies:
            reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
            raise InputError(
                f"{source.source}: there is no usable study ({reasons or 'it is empty'})."
                + (f" {lack} Check the paths, and --config.data.images." if missing else "")
            )
        if missing:
            warn(lack)
        return Collection(studies=sorted(studies, key=lambda study: study.id), dropped=dropped)


def present_views(listed: Study) -> dict[Path, str]:
    """Returns the position of each of a listed study's files that exists."""
    views = zip(listed.images, listed.positions, strict=True)
    return {path: view_position(view) for path, view in views if path.is_file()}


def _has_text(report: str) -> bool:
    return any(map(str.isalpha, report))


def _usable(listed: Study, views: Mapping[Path, str]) -> Study:
    chosen = choose_views(views)
    positions = tuple(views[path] for path in chosen)
    return dataclasses.replace(
        listed,
        images=chosen,
        positions=positions,
        view="+".join(sorted(set(positions) - {""})),
        report=listed.report if _has_text(listed.report) else "",
        indication=_indication(listed.indication, listed.report),
    )


def _indication(text: str, report: str) -> str:
    """Returns the indication, unless the report was pasted into it and gives the answer away."""
    text = " ".join(text.split())
    sections = (" ".join(each.lower().split()) for each in split_headed(report)) if text else ()
    is_copy = any(" " in each and each in text.lower() for each in sections)
    return text if _has_text(text) and not is_copy else ""
