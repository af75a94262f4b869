"""Lists every built-in score once, with its label and meaning, and lays out tables of them."""

import dataclasses
import re
from collections.abc import Sequence

from cxr_jax.text.headings import HEADINGS


@dataclasses.dataclass(frozen=True)
class Measure:
    """How one score is named, explained and rounded."""

    key: str
    label: str
    meaning: str = ""
    style: str = ".3f"
    lower_is_better: bool = False
    is_headline: bool = False  # a short table shows it

    def format(self, value: float | None) -> str:
        return "\N{EN DASH}" if value is None else format(value, self.style)


def _headline(key: str, label: str, meaning: str, style: str = ".3f") -> Measure:
    return Measure(key, label, meaning, style, is_headline=True)


def _fault(key: str, label: str, meaning: str, is_headline: bool = False) -> Measure:
    return Measure(key, label, meaning, ".1%", lower_is_better=True, is_headline=is_headline)


MEASURES: dict[str, tuple[Measure, ...]] = {
    "Findings": (
        _headline("finding_f1", "Finding F1", "Harmonic mean of precision and recall, by finding"),
        Measure("finding_precision", "Precision", "Of statements of a finding, the share true"),
        Measure("finding_recall", "Recall", "Of true cases of a finding, the share stated"),
        _headline("finding_f1_5", "F1 of five", "Over the five observations that papers quote"),
        Measure("finding_micro_f1", "Micro F1", "F1 with all findings pooled"),
        Measure("finding_micro_f1_5", "Micro F1 of five", "F1 with those five pooled"),
        Measure("finding_micro_precision", "Micro precision", "Precision, pooled"),
        Measure("finding_micro_recall", "Micro recall", "Recall, pooled"),
        _fault(
            "abnormal_as_normal",
            "Abnormal called normal",
            "Of studies with a finding, the share whose report states none. Any report that "
            "always states one gets 0%, so read it with the next row",
            is_headline=True,
        ),
        _fault(
            "normal_as_abnormal",
            "Normal called abnormal",
            "Of studies with no finding, the share whose report states one",
            is_headline=True,
        ),
    ),
    "CheXbert": tuple(
        _headline(
            f"chexbert_{mean}_f1_{size}",
            f"CheXbert {mean} F1 of {size}",
            f"CheXbert's labels of the report against the true one's, {how} over {size} "
            "observations. Uncertain counts as present",
        )
        for size in (14, 5)
        for mean, how in (("micro", "pooled"), ("macro", "averaged"))
    ),
    "Wording": (
        _headline("bleu_1", "BLEU-1", "Words shared with the true report"),
        Measure("bleu_2", "BLEU-2", "The same, for runs of up to 2 words"),
        Measure("bleu_3", "BLEU-3", "Up to 3 words"),
        _headline("bleu_4", "BLEU-4", "Up to 4 words"),
        _headline(
            "rouge_l", "ROUGE-L", "The longest sequence of words shared with the true report"
        ),
        _headline("cider", "CIDEr", "Shared phrases, with rare ones counting more"),
    ),
    "Variety and consistency": (
        _headline("distinct", "Distinct reports", "How many different texts were written", ",.0f"),
        _fault("commonest_share", "Share of the commonest", "Studies given the commonest text"),
        _fault("contradiction_share", "With a contradiction", "Reports that deny what they state"),
        _fault("repeat_share", "With a repeated sentence", "Reports that say one sentence twice"),
    ),
}
BUILT_IN = {each.key: each for group in MEASURES.values() for each in group}  # of whole reports
MEASURES |= {
    f"The {name} section alone": (
        _headline(
            f"finding_f1_{name}",
            f"{name.capitalize()}: F1",
            f"Finding F1 against what the true {name} section states, on the studies that have one",
        ),
        *(
            Measure(
                f"{each.key}_{name}",
                f"{name.capitalize()}: {each.label}",
                is_headline=each.key in ("bleu_4", "rouge_l"),
            )
            for each in (*MEASURES["Wording"], *MEASURES["CheXbert"])
            if each.is_headline
        ),
    )
    for name in HEADINGS
}
_BY_KEY = {each.key: each for group in MEASURES.values() for each in group}

# How the keys of the scores that depend on a labeler start.
OF_FINDINGS = ("finding", "chexbert_", "abnormal_", "normal_", "mean_auc", "contradiction_")


def measure(key: str) -> Measure:
    """Returns the built-in score of this key."""
    return _BY_KEY[key]


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Aligns a header and rows for a terminal: the first column left, and the others right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ([name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """Writes a header and rows as Markdown, in which every cell stays plain text."""
    header, *body = rows
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(
        f"| {' | '.join(map(escape_markdown, row))} |" for row in (header, rule, *body)
    )


def escape_markdown(text: str) -> str:
    """Returns the text on one line, with Markdown's marks escaped."""
    return re.sub(r"([\\|*`\[\]]|<(?!\d))", r"\\\1", text.replace("\n", " "))
