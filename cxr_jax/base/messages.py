"""Tells the user of errors, warnings and progress, on stderr, which leaves stdout to results."""

import difflib
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


class InputError(Exception):
    """A fault that the user can put right. Its message gives the cause, then what to do."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Returns " Did you mean ...?" with the nearest choice, or nothing if none is near."""
    return "".join(
        f" Did you mean {near}?" for near in difflib.get_close_matches(word, list(choices), 1)
    )


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")


def progress(items: Iterable[Any] | None, description: str, **options: Any) -> tqdm:
    """Returns a bar with a time estimate. In a log file it is redrawn only now and then."""
    interval = 0.2 if sys.stderr.isatty() else 20
    return tqdm(
        items, description, mininterval=interval, maxinterval=60, dynamic_ncols=True, **options
    )
