"""The record that every data source is read into."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

SPLITS = ("train", "val", "test")

# When a study was taken: (day, time of day), (day,) or (the source's own number,). () if unknown.
Order = tuple[float, ...]


class Box(NamedTuple):
    """Where a finding is, as shares of an image's width and height."""

    left: float
    top: float
    right: float
    bottom: float


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Study:
    id: str
    patient: str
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
    unordered: str = ""  # why it has no order, if its source can say
    # To break results down by, where the source has them.
    view: str = ""
    sex: str = ""
    age: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Collection:
    """The usable studies of a source, and how many others it had, by reason."""

    studies: list[Study]
    dropped: Counter[str]
