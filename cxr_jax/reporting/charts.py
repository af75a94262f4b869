"""Lays out a run's line charts, which its page draws as SVG and `save_charts` as PDF."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.storage import atomic

Point = tuple[float, float]
Records = Sequence[Mapping[str, Any]]

_CURVES = {
    "Loss": {"val_loss": "validation", "loss": "training"},
    "Word accuracy": {"val_accuracy": "validation", "accuracy": "training"},
    "Validation wording": {"val_bleu_4": "BLEU-4", "val_rouge_l": "ROUGE-L"},
    "Validation CIDEr": {"val_cider": "CIDEr"},
    "Validation finding F1": {"val_finding_f1": "finding F1"},
    "Distinct validation reports": {"val_distinct": "distinct reports"},
    "Gradient norm": {"grad_norm": "gradient norm"},
    "Parameter norm": {"param_norm": "parameter norm"},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Axis:
    label: str
    ticks: list[float]

    def share(self, value: float) -> float:
        """Returns how far along the axis a value lies, from 0 to 1."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


@dataclasses.dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: dict[str, list[Point]]
    chosen: float | None = None  # the epoch that was kept


def all_charts(metrics: Mapping[str, Any], history: Records) -> dict[str, Chart]:
    """Returns each curve of the history by its title, and any `calibration`."""
    charts, epochs, best = {}, [record["epoch"] for record in history], metrics.get("best_epoch")
    for title, curves in _CURVES.items():
        if lines := {name: x for key, name in curves.items() if (x := _by_epoch(history, key))}:
            y = _axis("", [value for points in lines.values() for _, value in points])
            charts[title] = Chart(title, _axis("Epoch", epochs), y, lines, chosen=best)
    if bins := (metrics["test"].get("calibration") or {}).get("bins"):
        points = [(100 * each["probability"], 100 * each["observed"]) for each in bins]
        lines = {"observed": points, "ideal": [(0, 0), (100, 100)]}
        axis = _axis("Probability given, %", [0, 100])
        charts["calibration"] = Chart("Found true, %", axis, axis, lines)
    return charts


def save_charts(path: Path, charts: Iterable[Chart], caption: str) -> None:
    """Saves the charts as vector drawings for a paper, one to a page."""
    # These are slow to import, and only this function needs them.
    from matplotlib import rc_context
    from matplotlib.backends.backend_pdf import PdfPages
    from matplotlib.figure import Figure

    style: Any = {"font.size": 8, "axes.spines.top": False, "axes.spines.right": False}
    with (
        atomic(path) as partial,
        rc_context(style | {"text.parse_math": False}),
        PdfPages(partial, metadata={"CreationDate": None}) as pages,
    ):
        for chart in charts:
            figure = Figure((3.5, 2.6))  # inches: one column of a two-column page
            axes = figure.add_axes((0.14, 0.17, 0.82, 0.68), title=chart.title)
            axes.set(xlabel=chart.x.label, xticks=chart.x.ticks, yticks=chart.y.ticks)
            for (name, points), dashes in zip(chart.lines.items(), ("-", "--"), strict=False):
                axes.plot(*zip(*points, strict=True), dashes, marker=".", label=name)
            if chart.chosen is not None:
                axes.axvline(chart.chosen, color="grey", linestyle=":")
            if len(chart.lines) > 1:
                axes.legend(frameon=False)
            figure.text(0.55, 0.95, caption, ha="center", fontsize=6, color="grey")
            pages.savefig(figure)


def _by_epoch(history: Records, key: str) -> list[Point]:
    values = ((record["epoch"], record.get(key)) for record in history)
    return [(epoch, value) for epoch, value in values if value is not None and math.isfinite(value)]


def _axis(label: str, values: Sequence[float]) -> Axis:
    """Returns a few round ticks that enclose the values. Counts get whole ticks."""
    low, high = min(values), max(values)
    if high - low <= 1e-3 * abs(high):  # a flat line
        low, high = min(low, 0), max(high, 1)
    rough = max((high - low) / 5, all(isinstance(value, int) for value in values))
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    counts = range(math.floor(low / step), math.ceil(high / step) + 1)
    return Axis(label=label, ticks=[count * step for count in counts])
