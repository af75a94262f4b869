"""Defines the record that every source is read into, and reads ages and view positions."""

import dataclasses
import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

MAX_VIEWS = 2  # of a study
FRONTAL, LATERAL = "FRONTAL", "LATERAL"
SPLITS = ("train", "val", "test")
UNNAMED = "of study "  # begins the stand-in for a patient who has no id

# When a study was taken: (day, time of day), (day,) or (the source's own number,). () if unknown.
Order = tuple[float, ...]

_AGE = re.compile(r"[>\u2265= ]*(\d{1,3}(?:[.,]\d+)?)(?![\d/]|\.\d|-\d+-)[ -]*([dwm](?!ale))?")
_UNITS_IN_YEAR = {"d": 365.25, "w": 365.25 / 7, "m": 12, None: 1}
_OLDEST = 120
# In words, or as SNOMED codes in their present and their retired form.
_POSITIONS = {
    "PA": r"\b(P\W*A|POSTERO.?ANTERIOR|POSTERIOR.ANTERIOR|272479007|R-10214)\b",
    "AP": r"\b(A\W*P|ANTERO.?POSTERIOR|ANTERIOR.POSTERIOR|399348003|R-10206)\b",
    "LATERAL": r"\b(LL|RL|LAT|LATERALE?|SEITL(ICH)?|PROFIL|PERFIL"
    r"|399173006|399198007|399067008|R-10236|R-10232|R-102CD)\b(?!.*DECUB)",
    "FRONTAL": r"\bFRONT(AL)?\b",
}


class Box(NamedTuple):
    """Where a finding is, as shares of an image's width and height."""

    left: float
    top: float
    right: float
    bottom: float


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Study:
    """One examination: one or two views, with a report, labels or both."""

    id: str
    patient: str
    # Where its source fails to name the patient. Such a study cannot be split safely.
    no_patient: str = ""
    images: tuple[Path, ...]  # one or two views, in no promised order
    positions: tuple[str, ...] = ()  # of each image: PA, AP, FRONTAL, LATERAL, or "" if not known
    report: str  # the chosen section, before any protocol cleans it; "" if it has labels alone
    # The source's own: finding -> present or uncertain. A finding with no key is unknown.
    labels: Mapping[str, bool] | None = None
    # By finding, on the first image.
    boxes: Mapping[str, tuple[Box, ...]] = dataclasses.field(default_factory=dict)
    split: str | None = None  # one of SPLITS, where the source has an official split
    indication: str = ""  # why it was asked for, which was known before the images were read
    order: Order = ()
    # To break results down by, where the source has them.
    view: str = ""
    sex: str = ""
    age: str = ""  # as the source writes it

    @property
    def years(self) -> float | None:
        """Returns the patient's age in years, if it is known."""
        return age_in_years(self.age)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Collection:
    """The usable studies of a source, and how many others it had, by reason."""

    studies: list[Study]
    dropped: Counter[str]


def age_in_years(text: str) -> float | None:
    """Reads an age such as 58, 058Y, 018M, 045D, "3 weeks" or ">89". Other text gives None."""
    if not (match := _AGE.match(text.lower())):
        return None
    years = float(match[1].replace(",", ".")) / _UNITS_IN_YEAR[match[2]]
    return years if years < _OLDEST else None


@functools.lru_cache(maxsize=1024)
def view_position(text: str) -> str:
    """Returns PA, AP, FRONTAL or LATERAL for a view as a header or a person gives it, or ""."""
    words = unicodedata.normalize("NFKC", text).upper().replace("_", " ")
    found = [name for name, pattern in _POSITIONS.items() if re.search(pattern, words)]
    if found in (["PA", "FRONTAL"], ["AP", "FRONTAL"]):
        return found[0]
    return found[0] if len(found) == 1 else ""  # "PA and lateral" describes a whole study


def projection(position: str) -> str:
    """Returns FRONTAL, LATERAL or "" for a view as a header or a person gives it."""
    view = view_position(position)
    return FRONTAL if view in ("PA", "AP") else view


def choose_views(positions: Mapping[Path, str]) -> tuple[Path, ...]:
    """Returns a frontal and a lateral where the positions say so, else the first two by name."""
    files = sorted(positions, key=lambda path: (path.name, str(path)))
    preferred = []
    for kind in FRONTAL, LATERAL:
        preferred += [path for path in files if projection(positions[path]) == kind][:1]
    return tuple(dict.fromkeys(preferred + files))[:MAX_VIEWS]
