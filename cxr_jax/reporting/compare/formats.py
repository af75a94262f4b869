"""Writes a comparison as a table for the terminal, Markdown, LaTeX or CSV.

A column has a score's key, or that key and `_p` for its paired test.
"""

import re
import textwrap
from collections.abc import Sequence

from cxr_jax.base.errors import InputError, suggestion
from cxr_jax.data.tables.rows import format_csv
from cxr_jax.evaluation.measures import (
    BUILT_IN,
    MEASURES,
    Measure,
    escape_markdown,
    markdown_table,
    text_table,
)
from cxr_jax.evaluation.verdict import ALPHA, ASPECTS, format_p
from cxr_jax.reporting.compare.comparison import Comparison, Row
from cxr_jax.reporting.compare.finished_run import COSTS

# The columns besides the named scores and plugins'.
COLUMNS = BUILT_IN | {
    "mean_auc": Measure("mean_auc", "Mean AUC"),
    "parameters": Measure("parameters", "Parameters", style=",.0f", lower_is_better=True),
    "train_seconds": Measure("train_seconds", "Training, s", style=",.0f", lower_is_better=True),
    "beats_blind": Measure("beats_blind", "Beats blind"),
}
_CHEXBERT = [each.key for each in MEASURES["CheXbert"]]
_MAIN = ("bleu_4", "rouge_l", "cider", "finding_f1")
_LONG_NAME = 28  # characters; a longer one wraps in LaTeX
_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "†": r"$^\dagger$", '"': "''", "\n": " "},
    **{"[": "{[}", "*": "{*}"},  # after a row's end, these would be read as its options
}


def as_terminal(comparison: Comparison, columns: Sequence[str] = ()) -> str:
    columns = _checked(comparison, columns) or _usual(comparison)
    caption = textwrap.fill(_caption(comparison, columns), 100)
    return f"{text_table(_cells(comparison, columns))}\n\n{caption}\n"


def as_markdown(comparison: Comparison, columns: Sequence[str] = ()) -> str:
    columns = _checked(comparison, columns) or _usual(comparison)
    caption = escape_markdown(_caption(comparison, columns))
    return f"{markdown_table(_cells(comparison, columns))}\n\n{caption}\n"


def as_latex(comparison: Comparison, columns: Sequence[str] = ()) -> str:
    """Writes a table that needs booktabs and graphicx. A dagger stands in for each p."""
    further = (*_CHEXBERT[:2], *comparison.custom)
    usual = _present(comparison, (*_MAIN, "mean_auc", *further))
    columns = _checked(comparison, columns) or usual
    headings, *rows = _cells(comparison, columns, daggers=True)
    is_long = any(len(row.name) > _LONG_NAME for row in comparison.rows)
    if is_long:
        start, first, end = r"\raggedright ", "p{11em}", r" \tabularnewline"
    else:
        start, first, end = "", "l", r" \\"
    top, *body = (start + " & ".join(map(_latex_cell, cells)) + end for cells in (headings, *rows))
    systems = sum(not row.is_control for row in comparison.rows)
    lines = [
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_latex(_caption(comparison, columns, daggers=True))}}}\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{@{{}}{first}{'l' * (len(headings) - 1)}@{{}}}}",
        *(r"\toprule", top, r"\midrule", *body[:systems], r"\midrule", *body[systems:]),
        *(r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""),
    ]
    return "\n".join(lines)


def as_csv(comparison: Comparison, columns: Sequence[str] = ()) -> str:
    """Writes plain numbers. Each score brings its `_sd`, and its `_p` if it has one."""
    usual = [key for key in _usual(comparison) if not _is_p(comparison, key)]
    usual.sort(key=lambda key: key == "beats_blind")
    records = []
    for row in comparison.rows:
        record: dict[str, object] = {"system": row.name, "runs": row.runs}
        for key in _checked(comparison, columns) or usual:
            if key == "beats_blind":
                record[key] = _wins(row)
                continue
            score = key.removesuffix("_p") if _is_p(comparison, key) else key
            record |= {score: row.mean.get(score), f"{score}_sd": row.spread.get(score)}
            if _is_p(comparison, f"{score}_p"):
                record[f"{score}_p"] = row.paired.get(score, {}).get("p")
        records.append(record | comparison.conditions)
    return format_csv(list(records[0]), records)


def _available(comparison: Comparison) -> list[str]:
    scores = [k for k in COLUMNS | comparison.custom if any(k in r.mean for r in comparison.rows)]
    tests = [f"{key}_p" for key in scores if _is_p(comparison, f"{key}_p")]
    return [*scores, *tests, *["beats_blind"] * (comparison.ranked_by is None)]


def _present(comparison: Comparison, keys: Sequence[str]) -> list[str]:
    available = _available(comparison)
    return [key for key in keys if key in available]


def _usual(comparison: Comparison) -> list[str]:
    lower_orders = () if comparison.ranked_by else ("bleu_1", "bleu_2", "bleu_3")
    scores = (*lower_orders, *_MAIN, *_CHEXBERT, "mean_auc", "distinct", *comparison.custom)
    tests = (f"{score}_p" for score in (*ASPECTS, *comparison.custom))
    return _present(comparison, (*scores, *tests, "beats_blind", *COSTS))


def _checked(comparison: Comparison, columns: Sequence[str]) -> Sequence[str]:
    available = _available(comparison)
    for key in columns:
        # A system with no classifier has no AUC, which an empty column says well enough.
        if key not in available and key != "mean_auc":
            own = ", ".join(name for name in available if not _is_p(comparison, name))
            raise InputError(
                f"--columns: these results have no {key!r}.{suggestion(key, available)} They have "
                f"{own}. --scores and --labeler=chexbert add others."
            )
    return columns


def _is_p(comparison: Comparison, key: str) -> bool:
    return key.endswith("_p") and any(key[:-2] in row.paired for row in comparison.rows)


def _cells(
    comparison: Comparison, columns: Sequence[str], daggers: bool = False
) -> list[list[str]]:
    measures = COLUMNS | {key: Measure(key, label) for key, label in comparison.custom.items()}

    def cell(row: Row, key: str) -> str:
        if key == "beats_blind":
            return _wins(row)
        if _is_p(comparison, key):
            return format_p(row.paired[key[:-2]]["p"]) if key[:-2] in row.paired else ""
        if key not in row.mean:
            return ""
        dagger = "†" if daggers and row.paired.get(key, {}).get("p", 1) < ALPHA else ""
        has_spread = key in row.spread and key not in COSTS
        spread = f" ± {measures[key].format(row.spread[key])}" if has_spread else ""
        return measures[key].format(row.mean[key]) + dagger + spread

    headings = [
        f"p {measures[k[:-2]].label}" if _is_p(comparison, k) else measures[k].label
        for k in columns
    ]
    rows = [[r.name, str(r.runs), *(cell(r, key) for key in columns)] for r in comparison.rows]
    return [["System", "Runs", *headings], *rows]


def _wins(row: Row) -> str:
    if row.wins is None:
        return ""
    return "both" if len(row.wins) == len(ASPECTS) else min(row.wins, default="no")


def _caption(comparison: Comparison, columns: Sequence[str], daggers: bool = False) -> str:
    facts, first = comparison.conditions, comparison.rows[0].name
    sentences = [
        f"{facts['dataset']}, section {facts['section']}, protocol {facts['protocol']}, "
        f"labeler {facts['labeler']}, {facts['split']}.",
        "Mean ± standard deviation over runs." * any(row.spread for row in comparison.rows),
    ]
    if comparison.ranked_by:
        sentences.append(
            f"Ranked by {COLUMNS[comparison.ranked_by].label}. No test study is scored."
        )
        return " ".join(filter(None, sentences))
    sentences += [
        f"The controls are those of {first}.",
        f"† marks a difference from it at p < {ALPHA}, paired by patient." * daggers,
        "The AUC is not tested." * (daggers and "mean_auc" in columns),
        "Each p tests a row against it, paired by patient, and covers the choice of test "
        "studies but not the seeds." * any(_is_p(comparison, key) for key in columns),
        '"Beats blind" says where every run beat every blind control.' * ("beats_blind" in columns),
    ]
    return " ".join(filter(None, sentences))


def _latex(text: str) -> str:
    return re.sub(r'(?<!\S)"', "``", text).translate(str.maketrans(_LATEX))


def _latex_cell(text: str) -> str:
    figure = re.fullmatch(r"([\d.,†]+) ± ([\d.,]+)", text)
    return rf"{_latex(figure[1])}{{\tiny$\pm${figure[2]}}}" if figure else _latex(text)
