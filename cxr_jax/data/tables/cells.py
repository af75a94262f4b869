"""Undoes what spreadsheets do to ids and to empty cells, and matches an id's spellings."""

import re
import unicodedata

from cxr_jax.base.errors import InputError

_NO_VALUE = re.compile(r"n/?a|nan|nat|null|none|<na>|\\n|#(n/a|name\?|(ref|value|null|div/0)!)")
_FORMATTED = re.compile(r"(\d{1,3}([,. '\u2019])\d{3}(?:\2\d{3})*|\d+)(?:[.,]00?)?")
_EXPONENT = re.compile(r"([1-9])(?:[.,](\d+))?[eE]\+(\d{1,3})")
_ID = re.compile(r"(?P<prefix>CXR)?(?P<number>\d+)(?:(?(prefix)_|_IM-).*)?", re.IGNORECASE)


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
    match = _ID.fullmatch(id_)
    return f"CXR{match['number']}" if match and match["prefix"] else id_


def study_number(id_: str) -> str:
    """Returns 38 for any of the spellings, and any other id as it is."""
    match = _ID.fullmatch(id_)
    return match["number"] if match else id_
