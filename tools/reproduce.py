"""Reruns a table of the paper, and writes it through `compare`. Run again, it resumes.

    python tools/reproduce.py ablation --output=DIR [--config.KEY=VALUE ...]
    python tools/reproduce.py systems --output=DIR --config.data.split_file=annotation.json
    python tools/reproduce.py mimic --output=DIR --config.data.source=FOLDER

Each --config.KEY=VALUE goes to every run.
"""

import argparse
import dataclasses
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import jax

from cxr_jax.base import cpu
from cxr_jax.base.messages import InputError, say
from cxr_jax.base.storage import write_text
from cxr_jax.cli import reporting_errors, split_overrides
from cxr_jax.commands.train import run as train
from cxr_jax.config import load_config, override
from cxr_jax.models.decoders import DEFAULT_SYSTEM, get_system, systems
from cxr_jax.reporting.compare.comparison import compare_runs
from cxr_jax.reporting.compare.formats import render
from cxr_jax.store.folder import RunFolder


@dataclasses.dataclass(frozen=True)
class Table:
    config: str
    protocol: str
    systems: tuple[str, ...]  # the others are tested against the first
    repeats: int
    reduced_epochs: int  # of the systems that set no number of their own


# `lm` takes longer than all the others together, and docs/lm.md has its command.
SWEPT = tuple(name for name in dict.fromkeys([DEFAULT_SYSTEM, *systems()]) if name != "lm")
TABLES = {
    "ablation": Table("iu_xray", "paper", (DEFAULT_SYSTEM, "lstm", "gru", "bilstm"), 10, 3),
    "systems": Table("iu_xray", "r2gen", SWEPT, 1, 8),
    "mimic": Table(
        "mimic_cxr", "r2gen", (DEFAULT_SYSTEM, "tienet", "cnn_rnn2", "r2gen", "meshed_memory"), 1, 3
    ),
}


def size_settings(table: Table, name: str, size: str) -> dict[str, object]:
    system = get_system(name)
    if size == "published":
        return {}
    epochs = {} if "train.epochs" in system.settings else {"train.epochs": table.reduced_epochs}
    return {**epochs, **system.reduced}


def reproduce(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    table = TABLES[arguments.table]
    if arguments.table == "systems" and "data.split_file" not in overrides:
        raise InputError("name the standard split with --config.data.split_file=annotation.json")
    size = arguments.size or ("reduced" if jax.default_backend() == "cpu" else "published")
    sizes = {name: size_settings(table, name, size) for name in arguments.systems or table.systems}
    runs = []
    for seed in range(arguments.repeats or table.repeats):
        for name, settings in sizes.items():
            # The paper drew a new split for each repeat.
            split_seed = seed if table.protocol == "paper" else 0
            fixed = {"seed": seed, "data.split_seed": split_seed, "data.protocol": table.protocol}
            flags = {key: str(value) for key, value in {**settings, **fixed}.items()} | overrides
            spec, folder = (
                f"{table.config}:{name}",
                arguments.output / arguments.table / f"{name}-{seed}",
            )
            RunFolder(folder).check_resumable(override(load_config(spec)[0], flags))
            if not (folder / "report.html").exists():  # the last file that a run writes
                say(f"\n{folder}")
                train(spec, folder, False, flags)
                jax.clear_caches()
            runs.append(folder)

    comparison = compare_runs(runs)
    markdown = f"{render(comparison, 'markdown')}\nSize: {size}.\n\n"
    for name, settings in sizes.items():
        if changes := [f"{key}={overrides.get(key, value)}" for key, value in settings.items()]:
            markdown += f"- `{name}`: {', '.join(changes)}\n"
    write_text(arguments.output / f"{arguments.table}.md", markdown)
    write_text(arguments.output / f"{arguments.table}.csv", render(comparison, "csv"))
    print(markdown)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--repeats", type=int, help="default: 10 for the ablation, else 1")
    parser.add_argument("--systems", nargs="+", metavar="SYSTEM", help="default: all of the table")
    parser.add_argument(
        "--size", choices=("published", "reduced"), help="default: reduced on a CPU"
    )
    overrides, rest = split_overrides(argv)
    cpu.tune()
    with reporting_errors():
        reproduce(parser.parse_args(rest), overrides)


if __name__ == "__main__":
    main(sys.argv[1:])
