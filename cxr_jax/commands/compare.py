"""The `compare` command, which puts several runs and files of predictions in one table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError
from cxr_jax.commands.score import scoring_flags
from cxr_jax.commands.shared import AddFlag, comma_separated
from cxr_jax.reporting.compare.comparison import compare_runs, rank_on_validation
from cxr_jax.reporting.compare.formats import FORMATS, render


def flags(add: AddFlag) -> None:
    kinds = "a run, a folder that `evaluate` wrote, or a file of predictions"
    add("runs", type=Path, nargs="+", metavar="RUN", help=f"{kinds}; the first is the baseline")
    add("--on", default="test", choices=("test", "val"), help="val ranks a sweep; default: test")
    example = "as in bleu_4,bleu_4_p,mean_auc"
    add("--columns", type=comma_separated, default=[], metavar="KEYS", help=example)
    add("--format", default="terminal", choices=FORMATS)
    scoring_flags(add)


def run(*, runs: Sequence[Path], on: str, columns: list[str], format: str, **flags: Any) -> None:
    if on == "val" and (flags["scores"] or flags["labeler"] != "rules"):
        raise InputError(
            "--scores and --labeler need reports to read, and a run keeps none for validation"
        )
    comparison = rank_on_validation(runs, columns) if on == "val" else compare_runs(runs, **flags)
    print(render(comparison, format, columns), end="")
