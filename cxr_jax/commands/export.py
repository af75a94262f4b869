"""The `export` command, which writes the part of a run that can be published."""

from collections.abc import Mapping
from pathlib import Path

from cxr_jax.base.messages import say
from cxr_jax.commands.shared import MODEL, AddFlag
from cxr_jax.config import PRETRAINED
from cxr_jax.reporting.model_card import model_card
from cxr_jax.store.export import check_output, write_export
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.hub import local_folder

OVERRIDES = "If the encoder's weights have moved, name them with --config.encoder.weights=FOLDER."


def flags(add: AddFlag) -> None:
    add("--workdir", required=True, metavar="RUN", help=MODEL)
    add("--output", type=Path, required=True, metavar="DIR", help="a new or empty folder")


def run(workdir: str | Path, output: Path, overrides: Mapping[str, str] | None = None) -> None:
    check_output(output)
    source = RunFolder(local_folder(workdir))
    system = source.system(overrides or {}, allowed=PRETRAINED)
    write_export(system, source, output, model_card(system, source))
    say(f"Exported to {output}")
