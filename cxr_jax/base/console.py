"""Prints messages and progress bars to stderr, which leaves stdout to results."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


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
