"""Reads labels and boxes from a user's table: a column for each finding, or one that lists them."""

import dataclasses
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from cxr_jax.base.errors import InputError
from cxr_jax.data.study import Box
from cxr_jax.data.tables.cells import or_blank
from cxr_jax.findings.names import KNOWN, MAX_NAME, OBSERVATIONS, counts_for, own_name

Columns = Mapping[str, Counter[str]]  # heading -> how often each text fills one of its cells

# Uncertain counts as present, and unmentioned as absent, as in CheXpert's tables.
_PRESENT = re.compile(r"[-+\u2212]?1([.,]0+)?|y|yes|t|true|x|\+|pos(itive)?|present|uncertain")
_ABSENT = re.compile(r"|0([.,]0+)?|n|no|f|false|neg(ative)?|absent")
_UNKNOWN = re.compile(r"\?+|unk(nown)?|not (assessed|known|read|labell?ed)")
_LISTS = re.compile(r"(finding_?)?labels?|findings?(_?list)?")
_DIAGNOSIS = re.compile(r"diagnos[ie]s|patholog(y|ies)|class(es|_name)?")
_NOTHING = ("no_finding", "normal", "none")
_BOX = re.compile(r"(.+?)_b?box(es)?")
_COMMON = (*KNOWN, *map(own_name, OBSERVATIONS), "fibrosis", "hernia", *_NOTHING)


@dataclasses.dataclass(frozen=True)
class LabelColumns:
    """Which columns of a table label which findings."""

    flags: Mapping[str, Sequence[str]]  # finding -> the headings whose 1 makes it present
    listed: Mapping[str, Sequence[str]]  # finding -> the headings whose lists can name it
    boxes: Mapping[str, Sequence[str]]  # finding -> the headings of its boxes
    spare: Sequence[str]  # findings that the table seems to label, and that nobody asked for

    @classmethod
    def find(cls, columns: Columns, names: Sequence[str], has_reports: bool) -> Self:
        flags = [heading for heading, cells in columns.items() if _share_of_labels(cells) >= 0.5]
        lists = {
            heading: _entries(cells)
            for heading, cells in columns.items()
            # Beside a report, a diagnosis is what the patient was sent with.
            if lists_findings(heading)
            or (not has_reports and _DIAGNOSIS.fullmatch(own_name(heading)))
            if heading not in flags and not any(map(_is_prose, cells))
        }
        # Beside a report, "Effusion" may describe one, and "Device" may always name the scanner.
        # Other columns are meant as labels whatever they hold, so a bad cell is refused.
        meant = [n for n in names if n not in _COMMON or not (has_reports or n == "device")]
        flags += [h for h in columns if h not in flags and any(counts_for(n, h) for n in meant)]
        flags = [h for h in flags if columns[h]]  # an empty column was never filled in
        drawn = {h: [match[1]] for h in columns if (match := _BOX.fullmatch(own_name(h)))}

        def serving(labels: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
            found = {
                name: [h for h in labels if any(counts_for(name, x) for x in labels[h])]
                for name in names
            }
            return {name: headings for name, headings in found.items() if headings}

        offered = [h for h in flags if _share_of_labels(columns[h]) == 1]
        offered += itertools.chain(*lists.values())
        spare = [own_name(x) for x in offered if not any(counts_for(name, x) for name in names)]
        spare = [name for name in dict.fromkeys(spare) if name[:1].isalpha()]
        spare = [name for name in spare if name not in _NOTHING]
        return cls(serving({h: [h] for h in flags}), serving(lists), serving(drawn), spare)

    @property
    def names(self) -> list[str]:
        return list({**self.flags, **self.listed})

    @property
    def headings(self) -> list[str]:
        kinds = (self.flags, self.listed, self.boxes)
        return list(dict.fromkeys(h for kind in kinds for own in kind.values() for h in own))

    def labels(self, cells: Mapping[str, str]) -> dict[str, bool]:
        """Of one row. A finding that is unknown there has no key."""
        labels = {}
        for name in self.names:
            values = [_flag(heading, cells[heading]) for heading in self.flags.get(name, ())]
            values += [_is_listed(name, cells[heading]) for heading in self.listed.get(name, ())]
            if True in values or None not in values:
                labels[name] = True in values
        return labels

    def box_cells(self, cells: Mapping[str, str]) -> dict[str, str]:
        joined = {
            name: " ".join(or_blank(cells[h]) for h in own) for name, own in self.boxes.items()
        }
        return {name: cell for name, cell in joined.items() if cell.strip(" []")}


def lists_findings(heading: str) -> bool:
    return bool(_LISTS.fullmatch(own_name(heading)))


def are_lists(cells: Counter[str], names: Sequence[str]) -> bool:
    """Whether a column "Findings" holds lists such as Mass|Edema, and not reports."""

    def is_list(cell: str) -> bool:
        return all(any(counts_for(n, x) for n in (*names, *_COMMON)) for x in _split(cell))

    if any(map(_is_prose, cells)):
        return False
    lists = [cell for cell in cells if "|" in cell or is_list(cell)]
    named = any(own_name(cell) not in _NOTHING for cell in lists)
    return named and 2 * sum(cells[cell] for cell in lists) > cells.total()


def read_boxes(cell: str, image: Path) -> tuple[Box, ...]:
    """Four numbers for each box: left, top, right and bottom, in pixels or as shares."""
    from cxr_jax.data.xray.reader import read_xray  # few tables have boxes

    numbers = [float(number) for number in re.findall(r"-?\d*\.?\d+(?:e-?\d+)?", cell)]
    if not numbers or len(numbers) % 4:
        raise InputError(f"the box {cell!r:.60} is not four numbers: left, top, right, bottom")
    height, width = read_xray(image).shape if max(numbers) > 1 else (1, 1)
    shares = [number / size for number, size in zip(numbers, itertools.cycle((width, height)))]
    boxes = tuple(Box(*shares[first : first + 4]) for first in range(0, len(shares), 4))
    if not all(0 <= b.left < b.right <= 1 and 0 <= b.top < b.bottom <= 1 for b in boxes):
        raise InputError(
            f"the box {cell!r:.60} is not left, top, right and bottom within its image "
            "(a width and a height are not read)"
        )
    return boxes


def is_unknown(cell: str) -> bool:
    return bool(cell and not or_blank(cell)) or bool(_UNKNOWN.fullmatch(cell.lower()))


@functools.lru_cache(maxsize=4096)
def _flag(heading: str, cell: str) -> bool | None:
    if _PRESENT.fullmatch(cell.lower()):
        return True
    if _ABSENT.fullmatch(cell.lower()) or cell.lower() == "none":
        return False
    if is_unknown(cell):
        return None
    raise InputError(
        f"the label {cell!r:.40} under {heading!r} is not 1, 0, -1 (uncertain) or NA (unknown)"
    )


def _share_of_labels(cells: Counter[str]) -> float:
    """Of the cells that say something, the share that says yes or no."""
    said = {cell: count for cell, count in cells.items() if not is_unknown(cell)}
    known = (c for c in said if _PRESENT.fullmatch(c.lower()) or _ABSENT.fullmatch(c.lower()))
    return sum(said[cell] for cell in known) / sum(said.values()) if said else 0.5


def _is_prose(cell: str) -> bool:
    return cell.endswith(".") or any(len(entry) > MAX_NAME for entry in _split(cell))


def _split(cell: str) -> list[str]:
    return [entry for part in re.split(r"[|;,]", cell) if (entry := part.strip(" []'\""))]


def _entries(cells: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(x for cell in cells if not is_unknown(cell) for x in _split(cell)))


def _is_listed(name: str, cell: str) -> bool | None:
    if is_unknown(cell) and cell.lower() != "none":
        return None
    return any(counts_for(name, entry) for entry in _split(cell))
