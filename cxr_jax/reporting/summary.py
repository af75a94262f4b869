"""A run's result in a few lines, for the terminal."""

import itertools
import textwrap
from collections.abc import Mapping
from typing import Any

from cxr_jax.reporting.measures import MEASURES, contestants

_WIDTH = 80


def format_summary(metrics: Mapping[str, Any]) -> str:
    columns = contestants(metrics)
    rows = [["", *columns]] + [
        [measure.label, *(measure.format(scores[measure.key]) for scores in columns.values())]
        for measure in itertools.chain(*MEASURES.values())
        if measure.headline
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for label, *cells in rows
    ]
    data = metrics["dataset"] + (" (synthetic data)" if metrics["synthetic"] else "")
    heading = f"{metrics['system']} on {data}, test studies: {metrics['test']['studies']:,}"
    verdict = textwrap.fill(metrics["verdict"], _WIDTH, break_on_hyphens=False)
    return "\n".join([heading, "", *table, "", metrics["signature"]["text"], verdict])
