"""Reads IU X-Ray's ids: its editions spell one study CXR38, CXR38_IM-1911, 38_IM-1911 or 38."""

import re

_ID = re.compile(r"(?P<prefix>CXR)?(?P<number>\d+)(?:(?(prefix)_|_IM-).*)?", re.IGNORECASE)


def short_id(id_: str) -> str:
    """Returns CXR38 for an id that is plainly IU X-Ray's, and any other id as it is."""
    match = _ID.fullmatch(id_)
    return f"CXR{match['number']}" if match and match["prefix"] else id_


def study_number(id_: str) -> str:
    """Returns 38 for any of the spellings, and any other id as it is."""
    match = _ID.fullmatch(id_)
    return match["number"] if match else id_
