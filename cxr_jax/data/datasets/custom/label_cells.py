"""Reads one cell of a table of labels: a yes or no, a list of findings, or boxes."""

import ast
import functools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cxr_jax.base.messages import InputError
from cxr_jax.data.study import Box
from cxr_jax.data.tables.cells import or_blank
from cxr_jax.data.tables.formats import fold

MINUS_ONE = re.compile(r"[-\u2212]1([.,]0+)?")
# Uncertain counts as present, as it usually does with CheXpert's tables.
_PRESENT = re.compile(r"[-+\u2212]?1([.,]0+)?|y|yes|t|true|x|\+|pos(itive)?|present|uncertain")
_ABSENT = re.compile(r"0([.,]0+)?|n|no|none|f|false|neg(ative)?|absent")
_UNKNOWN = re.compile(
    r"\?+|unk(nown)?|(un|not )(assessed|known|read|labell?ed)|to ?do|tbd|pending|skip(ped)?"
    r"|exclude|unchanged"
)
_STRUCTURED = re.compile(r"[\[\s]*\{")
_NAME_KEYS = re.compile(r"choices|taxonomy|.*labels?|(class|category|finding)(name)?|name")
# The numbers of a box, and the headings or keys that each goes by.
_BOX_KEYS = {
    "left": ("x", "xmin", "minx", "x0", "x1", "left"),
    "top": ("y", "ymin", "miny", "y0", "y1", "top"),
    "right": ("xmax", "maxx", "x2", "right"),
    "bottom": ("ymax", "maxy", "y2", "bottom"),
    "width": ("w", "width"),
    "height": ("h", "height"),
}
BOX_KEY = {key: part for part, keys in _BOX_KEYS.items() for key in keys}


class Entry(NamedTuple):
    """One item of a cell. Its box is still in the table's own units."""

    label: str
    box: Box | None = None


def is_unknown(cell: str) -> bool:
    """Returns whether a cell says that nobody knows. A blank cell says nothing either way."""
    text = cell.lower()
    return text not in ("", "none") and (not or_blank(cell) or bool(_UNKNOWN.fullmatch(text)))


def is_flag(cell: str) -> bool:
    """Returns whether a cell says yes or no."""
    return bool(_PRESENT.fullmatch(cell.lower()) or _ABSENT.fullmatch(cell.lower()))


@functools.lru_cache(maxsize=4096)
def read_flag(heading: str, cell: str) -> bool | None:
    """Returns whether a filled cell says yes, or None if it says unknown."""
    if is_unknown(cell):
        return None
    if not is_flag(cell):
        raise InputError(
            f"the label {cell!r:.40} under {heading!r} cannot be read. Write 1 (present), "
            "0 (absent) or NA (unknown)."
        )
    return bool(_PRESENT.fullmatch(cell.lower()))


@functools.lru_cache(maxsize=4096)
def read_entries(cell: str) -> tuple[Entry, ...]:
    """Reads a list such as Mass|Edema, one that Python or NumPy printed, or JSON."""
    if is_unknown(cell):
        return ()
    if _STRUCTURED.match(cell):
        return tuple(_entries(_parse(cell)))
    parts = re.split(r"""[|;,\n]|['"]\s+['"]""", cell)
    return tuple(Entry(label) for part in parts if (label := part.strip(" \r[]'\"")))


def read_boxes(cell: str, in_order: bool) -> list[Entry]:
    """Reads boxes by their keys or, if `in_order`, from left, top, right and bottom."""
    if _STRUCTURED.match(cell):
        return [entry for entry in read_entries(cell) if entry.box]
    if not or_blank(cell).strip(" []"):
        return []
    numbers = [float(number) for number in re.findall(r"-?\d*\.?\d+(?:e-?\d+)?", cell)]
    if not in_order or not numbers or len(numbers) % 4 or re.search(r"[a-df-z]", cell.lower()):
        raise InputError(
            f"the box {cell!r:.60} cannot be read. Write left, top, right and bottom in a column "
            "such as nodule_box, or give each of x, y, width and height a column."
        )
    return [Entry("", Box(*numbers[first : first + 4])) for first in range(0, len(numbers), 4)]


def is_box(parts: Mapping[str, Any]) -> bool:
    """Returns whether these values of BOX_KEY are enough for a box."""
    ends = ("right", "bottom"), ("width", "height")
    return any(parts.keys() >= {"left", "top", *end} for end in ends)


def box_of(parts: Mapping[str, Any]) -> Box:
    """Makes a box of its named numbers. Beside a second corner, a width is the image's own."""
    try:
        number = {part: float(str(value).replace(",", ".")) for part, value in parts.items()}
    except ValueError as error:
        raise InputError(f"the box {[*parts.values()]!r:.60} is not four numbers.") from error
    left, top = number["left"], number["top"]
    if number.keys() >= {"right", "bottom"}:
        return Box(left, top, number["right"], number["bottom"])
    return Box(left, top, left + number["width"], top + number["height"])


def _parse(cell: str) -> Any:
    """Parses JSON, or the same as Python prints it. Nothing in the cell is run."""
    for parse in json.loads, ast.literal_eval:
        try:
            return parse(cell)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
    raise InputError(f"the cell {cell!r:.60} is not valid JSON. Export the table again.")


def _entries(value: Any) -> Iterator[Entry]:
    if isinstance(value, list):
        yield from (entry for item in value for entry in _entries(item))
    elif isinstance(value, str):
        yield Entry(value.strip())
    elif isinstance(value, dict):
        fields = {fold(str(key)): item for key, item in value.items()}
        named = [item for key, item in fields.items() if _NAME_KEYS.fullmatch(key)]
        box = _keyed_box(fields)
        others = any(key in fields for key in ("present", "value", "bbox", "box"))
        if fields and (others or not (named or box)):
            raise InputError(
                f"the JSON {value!r:.60} is neither a list of findings nor a box. Give each "
                "finding a column of 1 and 0, or use the keys label, x, y, width and height."
            )
        labels = [entry.label for entry in _entries(named)] or [""] * bool(box)
        yield from (Entry(label, box) for label in labels)


def _keyed_box(fields: Mapping[str, Any]) -> Box | None:
    if not is_box(parts := {BOX_KEY[key]: fields[key] for key in fields if key in BOX_KEY}):
        return None
    if fields.get("rotation"):
        raise InputError("a box is rotated. Draw it upright.")
    if "rectanglelabels" in fields or "originalwidth" in fields:  # Label Studio writes percent
        return Box(*(min(max(number / 100, 0.0), 1.0) for number in box_of(parts)))
    return box_of(parts)
