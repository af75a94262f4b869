"""Defines the one error that users are meant to see."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """A fault that the user can put right. Its message gives the cause, then what to do."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Returns " Did you mean ...?" with the nearest choice, or nothing if none is near."""
    return "".join(
        f" Did you mean {near}?" for near in difflib.get_close_matches(word, list(choices), 1)
    )
