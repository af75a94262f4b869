"""Writes a comparison as a table for the terminal, Markdown, LaTeX or CSV."""

import re
import textwrap
from collections.abc import Sequence

from cxr_jax.base.messages import InputError, suggestion
from cxr_jax.data.tables.rows import format_csv
from cxr_jax.evaluation.controls import ALPHA, ASPECTS, format_p
from cxr_jax.evaluation.measures import (
    MEASURES,
    Measure,
    escape_markdown,
    markdown_table,
    text_table,
)
from cxr_jax.reporting.compare.comparison import COLUMNS, CONTROL, COSTS, Comparison, Row

FORMATS = ("terminal", "markdown", "latex", "csv")
_LONG_NAME = 28  # characters; a longer one wraps in LaTeX
_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "†": r"$^\dagger$", '"': "''", "\n": " "},
    **{"[": "{[}", "*": "{*}"},  # after a row's end, these would be read as its options
}


def render(comparison: Comparison, format: str, columns: Sequence[str] = ()) -> str:
    """Returns the table. A column has a score's key, or that key and `_p` for its paired test."""
    measures = COLUMNS | {key: Measure(key, label) for key, label in comparison.custom.items()}
    labels = {key: each.label for key, each in measures.items()} | {"beats_blind": "Beats blind"}
    labels |= {f"{key}_p": f"p {each.label}" for key, each in measures.items()}
    held = [key for key in labels if any(key in row.cells for row in comparison.rows)]
    for key in columns:
        # A system with no classifier has no AUC, which an empty column says well enough.
        if key not in (*held, "mean_auc"):
            raise InputError(
                f"--columns: these results have no {key!r}.{suggestion(key, held)} They have "
                f"{', '.join(k for k in held if k in measures)}. --scores and --labeler add others."
            )
    columns = columns or [key for key in _usual(comparison, format) if key in held]
    if format == "csv":
        return _csv(comparison, columns, held)

    def cell(row: Row, key: str) -> str:
        if key not in row.cells or key == "beats_blind":
            return row.cells.get(key, "")
        if key not in measures:
            return format_p(row.cells[key])
        dagger = "†" if format == "latex" and row.cells.get(f"{key}_p", 1) < ALPHA else ""
        spread = None if key in COSTS else row.cells.get(f"{key}_sd")
        mean = measures[key].format(row.cells[key]) + dagger
        return mean if spread is None else f"{mean} ± {measures[key].format(spread)}"

    table = [["System", "Runs", *(labels[key] for key in columns)]]
    table += [[r.name, str(r.runs), *(cell(r, key) for key in columns)] for r in comparison.rows]
    caption = _caption(comparison, columns, daggers=format == "latex")
    if format == "latex":
        return _latex_table(table, caption)
    if format == "markdown":
        return f"{markdown_table(table)}\n\n{escape_markdown(caption)}\n"
    return f"{text_table(table)}\n\n{textwrap.fill(caption, 100)}\n"


def _usual(comparison: Comparison, format: str) -> list[str]:
    main, custom = ["bleu_4", "rouge_l", "cider", "finding_f1"], comparison.custom
    chexbert = [each.key for each in MEASURES["CheXbert"]]
    if format == "latex":  # a page is narrow, and a dagger stands in for each p
        return [*main, "mean_auc", *chexbert[:2], *custom]
    lower_orders = [] if comparison.ranked_by else ["bleu_1", "bleu_2", "bleu_3"]
    scores = [*lower_orders, *main, *chexbert, "mean_auc", "distinct", *custom]
    if format == "csv":
        return [*scores, *COSTS, "beats_blind"]
    return [*scores, *(f"{key}_p" for key in (*ASPECTS, *custom)), "beats_blind", *COSTS]


def _csv(comparison: Comparison, columns: Sequence[str], held: Sequence[str]) -> str:
    """Writes plain numbers. Each score brings its `_sd`, and its `_p` if it has one."""
    keys: list[str] = []
    for key in dict.fromkeys(
        k if k in comparison.custom else k.removesuffix("_p") for k in columns
    ):
        keys += [key] if key == "beats_blind" else [key, f"{key}_sd", *{f"{key}_p"} & {*held}]
    facts = comparison.conditions
    rows = ([r.name, r.runs, *map(r.cells.get, keys), *facts.values()] for r in comparison.rows)
    return format_csv(["system", "runs", *keys, *facts], rows)


def _caption(comparison: Comparison, columns: Sequence[str], daggers: bool) -> str:
    opening = "{dataset}, section {section}, protocol {protocol}, labeler {labeler}, {split}."
    sentences = [opening.format_map(comparison.conditions)]
    if any(row.runs > 1 for row in comparison.rows):
        sentences.append("Mean ± standard deviation over runs.")
    if by := comparison.ranked_by:
        return " ".join([*sentences, f"Ranked by {COLUMNS[by].label}. No test study is scored."])
    sentences += [
        f"The controls are those of {comparison.rows[0].name}.",
        f"† marks a difference from it at p < {ALPHA}, paired by patient." * daggers,
        "The AUC is not tested." * (daggers and "mean_auc" in columns),
        "Each p tests a row against it, paired by patient, and covers the choice of test "
        "studies but not the seeds." * any(key.endswith("_p") for key in columns),
        '"Beats blind" says where every run beat every blind control.' * ("beats_blind" in columns),
    ]
    return " ".join(filter(None, sentences))


def _latex_table(table: Sequence[Sequence[str]], caption: str) -> str:
    """Writes a table that needs booktabs and graphicx."""
    start, first, end = "", "l", r" \\"
    if any(len(name) > _LONG_NAME for name, *_ in table):
        start, first, end = r"\raggedright ", "p{11em}", r" \tabularnewline"
    top, *body = (start + " & ".join(map(_latex, cells)) + end for cells in table)
    systems = sum(not name.startswith(CONTROL) for name, *_ in table[1:])
    lines = [
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_latex(caption)}}}\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{@{{}}{first}{'l' * (len(table[0]) - 1)}@{{}}}}",
        *(r"\toprule", top, r"\midrule", *body[:systems], r"\midrule", *body[systems:]),
        *(r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""),
    ]
    return "\n".join(lines)


def _latex(text: str) -> str:
    if figure := re.fullmatch(r"([\d.,†]+) ± ([\d.,]+)", text):
        return rf"{_latex(figure[1])}{{\tiny$\pm${figure[2]}}}"
    return re.sub(r'(?<!\S)"', "``", text).translate(str.maketrans(_LATEX))
