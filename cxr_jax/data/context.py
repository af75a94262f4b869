"""Holds what a study may come with, which is its indication and the patient's prior study."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Self

from cxr_jax.base.messages import InputError, warn
from cxr_jax.data.splits import patient_key
from cxr_jax.data.study import MAX_VIEWS, Study
from cxr_jax.data.tables.cells import or_blank
from cxr_jax.data.tables.formats import naming
from cxr_jax.data.tables.rows import MAX_CELL, Row
from cxr_jax.data.xray.files import table_path
from cxr_jax.data.xray.source import Source
from cxr_jax.text.sections import indication_cell, one_section

INDICATION = (
    *("indications", "clinical_indication", "section_indication", "clinical_information"),
    *("reason", "reason_for_exam", "reason_for_examination", "reason_for_study"),
)
HISTORY = ("clinical_history", "section_clinical_history", "section_history")
_PRIORS = ("prior", "previous", "comparison")
_IMAGES = ("image", "images", "image path", "path", "frontal")
# The other headings that these columns of a table of studies go by.
COLUMNS = {
    "indication": (*INDICATION, *HISTORY, "history", "context"),
    "prior_images": [f"{prior} {image}" for image in _IMAGES for prior in _PRIORS],
    "prior_lateral": [f"{prior} lateral" for prior in _PRIORS],
    "prior_report": [f"{prior} {text}" for text in ("report", "findings") for prior in _PRIORS],
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Context:
    """Holds texts that may name the patient, so they go to the model and nowhere else."""

    indication: str = dataclasses.field(default="", repr=False)
    prior_images: tuple[Source, ...] = dataclasses.field(default=(), repr=False)
    prior_report: str = dataclasses.field(default="", repr=False)

    def __post_init__(self) -> None:
        if (count := len(self.prior_images)) > MAX_VIEWS:
            raise InputError(f"the prior study has {count} images; give one or two")
        for name in "indication", "prior_report":
            if len(getattr(self, name)) > MAX_CELL:
                raise InputError(f"{name} is over the limit of {MAX_CELL:,} characters")

    @property
    def kinds(self) -> tuple[str, ...]:
        """Returns the kinds that it has, as `data.context` names them."""
        given = {"indication": self.indication, "prior": self.prior_images or self.prior_report}
        return tuple(kind for kind in given if given[kind])

    def only(self, kinds: Collection[str]) -> Self:
        """Returns a copy that has only these kinds."""
        kept = self if "prior" in kinds else type(self)()
        return dataclasses.replace(
            kept, indication=self.indication if "indication" in kinds else ""
        )

    def texts(self, section: str) -> tuple[str, str]:
        """Returns the indication and the prior report, cut as in training on this section."""
        prior = one_section(self.prior_report, section) or one_section(self.prior_report, "both")
        return " ".join(indication_cell(self.indication).split()), " ".join(prior.split())


NO_CONTEXT = Context()


def context_of_rows(table: Path, id_: str, rows: Sequence[Row]) -> Context:
    """Reads a study's context. Its rows may each repeat a cell, or leave it to one of them."""

    def cells(*columns: str) -> list[str]:
        found = (or_blank(row.get(column, "")) for column in columns for row in rows)
        return list(dict.fromkeys(filter(None, found)))

    def text(column: str) -> str:
        if len(cells(column)) > 1:
            raise InputError(f"its rows differ in {column}")
        return "".join(cells(column))

    names = ";".join(cells("prior_images", "prior_lateral")).split(";")
    files = dict.fromkeys(table_path(table, name.strip()) for name in names if name.strip())
    with naming(f"{table}: study {id_[:60]}"):
        return Context(
            indication=text("indication"), prior_images=(*files,), prior_report=text("prior_report")
        )


def prior_rows(studies: Sequence[Study]) -> list[int | None]:
    """Returns for each study the row of its patient's latest earlier study with a report.

    Pass one part of a split at a time, so that no prior comes from another.
    """
    reported: dict[str, list[int]] = {}  # each patient's, latest first
    for row in sorted(range(len(studies)), key=lambda r: (studies[r].order, studies[r].id))[::-1]:
        if studies[row].report:
            reported.setdefault(patient_key(studies[row].patient), []).append(row)

    def prior(study: Study) -> int | None:
        rows = reported.get(patient_key(study.patient), ())
        return next((row for row in rows if _precedes(studies[row], study)), None)

    return list(map(prior, studies))


def warn_of_unknown_order(studies: Sequence[Study]) -> None:
    """Warns of studies that cannot be placed among their patient's others."""
    visits = Counter(patient_key(study.patient) for study in studies)
    if count := sum(not s.order and visits[patient_key(s.patient)] > 1 for s in studies):
        warn(
            f"{count:,} studies have no known order, so none has a prior or is one. Give each a "
            "study_date such as 2024-01-31, since 3/4/2024 does not show which is the month."
        )


def _precedes(one: Study, other: Study) -> bool:
    """Returns whether `one` is surely earlier. A day with no time ties with all its times."""
    known = min(len(one.order), len(other.order))
    # A table may list each view of one examination as a study, with its own time.
    is_twin = one.order[:1] == other.order[:1] and one.report == other.report
    return one.order[:known] < other.order[:known] and not is_twin
