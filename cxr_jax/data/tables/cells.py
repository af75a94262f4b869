"""Reads ids, dates and empty cells, whatever a spreadsheet or a data frame has done to them."""

import contextlib
import datetime
import re
import unicodedata
from collections.abc import Sequence

from cxr_jax.base.messages import InputError
from cxr_jax.data.study import Order

_NO_VALUE = re.compile(r"n/?a|nan|nat|null|none|<na>|\\n|#(n/a|name\?|(ref|value|null|div/0)!)")
_FORMATTED = re.compile(r"(\d{1,3}([,. '\u2019])\d{3}(?:\2\d{3})*|\d+)(?:[.,]00?)?")
_EXPONENT = re.compile(r"([1-9])(?:[.,](\d+))?[eE]\+(\d{1,3})")
_IU_ID = re.compile(r"(?P<prefix>CXR)?(?P<number>\d+)(?:(?(prefix)_|_IM-).*)?", re.IGNORECASE)
_CLOCK = re.compile(
    r"(?:^|[T, ]+)(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?(?:([ap])\.?m\.?)? ?(?:Z|UTC|[+-][\d:]+)?$",
    re.IGNORECASE,
)
_DIGITS = re.compile(r"(\d{8})(\d{6})?(?:\.\d+)?")  # 20240131, and perhaps 143000
_SERIAL = re.compile(r"\d{5}(\.\d+)?")  # a spreadsheet's date, formatted as a number
_SERIAL_ZERO = datetime.date(1899, 12, 30).toordinal()
_EITHER_WAY = re.compile(r"\d\d? \d\d? (\d\d){1,2}")
_ONE_WAY = ("%Y %m %d", "%d %b %Y", "%d %b %y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")
_PLACEHOLDER = datetime.date(1901, 1, 1).toordinal()  # anonymisers write days up to this one


def or_blank(cell: str) -> str:
    """Returns "" for NA, nan, NULL, #N/A and the like, and any other cell as it is."""
    return "" if _NO_VALUE.fullmatch(cell.lower()) else cell


def restore_id(cell: str) -> str:
    """Returns 120 for 120.0, 1.20E+02 and ="120". An id that has lost digits is refused."""
    if cell.isdecimal():
        return unicodedata.normalize("NFKC", cell)  # full-width digits
    if match := _EXPONENT.fullmatch(cell):
        digits, length = match[1] + (match[2] or ""), int(match[3]) + 1
        if len(digits) < length:
            raise InputError(
                f"a spreadsheet has rounded the id {cell}, so different ids may now be equal. "
                "Export the table again with that column formatted as text."
            )
        return cell if digits[length:].strip("0") else digits[:length]
    match = re.fullmatch(r'(\d+)\.0|="(.*)"', cell)
    return match[1] or match[2] if match else cell


def id_key(id_: str) -> str:
    """Returns one spelling for p7 and P7, and for 01234, 1234.0 and 1,234. Only "" gives "".

    Seeded splits follow from it, so the key of a plain id must never change.
    """
    key = plain_number(id_).upper()
    return key.removesuffix(".0").lstrip("0") or key[:1]


def plain_number(id_: str) -> str:
    """Returns 1234 for 1,234, 1.234, 1 234, 1234.00 and '1234, and any other id trimmed."""
    text = unicodedata.normalize("NFKC", id_).strip().lstrip("'")
    match = _FORMATTED.fullmatch(text)
    return re.sub(r"\D", "", match[1]) if match else text


def short_id(id_: str) -> str:
    """Returns CXR38 for an id that is plainly IU X-Ray's, and any other id as it is."""
    match = _IU_ID.fullmatch(id_)
    return f"CXR{match['number']}" if match and match["prefix"] else id_


def study_number(id_: str) -> str:
    """Returns 38 for IU X-Ray's CXR38, CXR38_IM-1911 and 38_IM-1911, or else the id."""
    match = _IU_ID.fullmatch(id_)
    return match["number"] if match else id_


def read_dates(cells: Sequence[tuple[str, str]]) -> list[Order]:
    """Reads each row's date and time, which may be blank. What is no date gives ().

    So does every row, if the column as a whole does not say which of 3/4/2024 is the month.
    """
    parts = [_day_and_time(date) for date, _ in cells]
    days = _days({day for day, _ in parts})
    orders: list[Order] = []
    for (day, own), (_, cell) in zip(parts, cells, strict=True):
        time = own or _time(cell)  # midnight is what a spreadsheet adds to a date
        order = (days.get(day, 0), time) if time else (days.get(day, 0),)
        orders.append(order if order[0] > _PLACEHOLDER else ())
    return orders


def _day_and_time(cell: str) -> tuple[str, float]:
    """Splits a cell into the day's numbers and words, joined by spaces, and the time."""
    if match := _DIGITS.fullmatch(cell):
        return f"{cell[:4]} {cell[4:6]} {cell[6:8]}", float(match[2] or 0)
    if _SERIAL.fullmatch(cell):
        moment = datetime.datetime.fromordinal(_SERIAL_ZERO) + datetime.timedelta(float(cell))
        return f"{moment:%Y %m %d}", float(f"{moment:%H%M%S}")
    clock = _CLOCK.search(cell)
    day = cell[: clock.start()] if clock else cell
    day = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", day)
    return " ".join(re.findall(r"\d+|[^\W\d]+", day)), _time(clock[0]) if clock else 0


def _time(cell: str) -> float:
    """Returns 143000 for half past two, as MIMIC-CXR writes it, and 0 for an unknown time."""
    if not (clock := _CLOCK.search(cell)):
        return float(cell) if re.fullmatch(r"\d{1,6}(\.\d+)?", cell) else 0
    hour = int(clock[1]) % 12 + 12 * (clock[4].lower() == "p") if clock[4] else int(clock[1])
    return hour * 10_000 + int(clock[2]) * 100 + float(clock[3] or 0)


def _days(texts: set[str]) -> dict[str, int]:
    """Returns the ordinal of each day, or nothing if the column can be read in two ways."""
    open_ = sorted(filter(_EITHER_WAY.fullmatch, texts))
    days = {text: _day(text, _ONE_WAY) for text in texts.difference(open_)}
    day_first, month_first, year_first = (
        tuple(_day(text, formats) for text in open_)
        for formats in (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",))
    )
    dates = [one or other for one, other in zip(day_first, month_first, strict=True)]
    if not any(dates):
        return days
    fitting = {way for way in (day_first, month_first) if way.count(0) == dates.count(0)}
    # A spreadsheet converts the dates that fit its own country, the wrong way round, and no others.
    if any(days.values()) or len(fitting) != 1:
        return {}
    [way] = fitting
    if all(year_first) and max(year_first) - min(year_first) < max(way) - min(way):
        return {}
    return dict(zip(open_, way, strict=True))


def _day(text: str, formats: Sequence[str]) -> int:
    for each in formats:
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(text, each).toordinal()
    return 0
