"""Breaks results down by view, sex and age."""

from collections import defaultdict
from collections.abc import Sequence

from cxr_jax.data.study import Study

UNKNOWN = "unknown"
AGE_BANDS = {18: "under 18", 40: "18 to 39", 60: "40 to 59", 80: "60 to 79", 121: "80 and over"}
_SEXES = {"f": "female", "female": "female", "m": "male", "male": "male", "": UNKNOWN}


def groups_of(studies: Sequence[Study]) -> dict[str, dict[str, list[int]]]:
    """Returns, for each trait that the source has, the indices of the studies in each group."""
    groups: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, study in enumerate(studies):
        sex = study.sex.lower()
        traits = {
            "view": study.view or UNKNOWN,
            "sex": _SEXES.get(sex, sex),
            "age": _band(study.years),
        }
        for trait, name in traits.items():
            groups[trait][name].append(index)
    return {
        trait: dict(sorted(members.items(), key=lambda item: (item[0] != "under 18", item[0])))
        for trait, members in groups.items()
        if members.keys() != {UNKNOWN}
    }


def _band(years: float | None) -> str:
    if years is None:
        return UNKNOWN
    return next(name for limit, name in AGE_BANDS.items() if years < limit)
