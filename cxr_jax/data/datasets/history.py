"""Finds the study that a patient had before each one."""

from collections import Counter
from collections.abc import Sequence

from cxr_jax.base.console import warn
from cxr_jax.data.splits import patient_key
from cxr_jax.data.study import Study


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
    """Warns of what keeps studies from having a prior."""
    visits = Counter(patient_key(study.patient) for study in studies)
    causes = Counter(
        study.unordered or "their source has no dates"
        for study in studies
        if not study.order and visits[patient_key(study.patient)] > 1
    )
    for cause, count in causes.items():
        warn(f"{count:,} studies have no known order, so none has a prior or is one: {cause}")


def _precedes(one: Study, other: Study) -> bool:
    """Returns whether `one` is surely earlier. A day with no time ties with all its times."""
    known = min(len(one.order), len(other.order))
    # A table may list each view of one examination as a study, with its own time.
    is_twin = one.order[:1] == other.order[:1] and one.report == other.report
    return one.order[:known] < other.order[:known] and not is_twin
