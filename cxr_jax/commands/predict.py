"""`predict`: reports for the user's own X-ray files, as a table and as a page to review them on."""

import dataclasses
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from cxr_jax.base.console import say, warn
from cxr_jax.base.cpu import keep_freed_memory
from cxr_jax.base.errors import InputError
from cxr_jax.commands.shared import DECODE_KEYS, MODEL, AddFlag
from cxr_jax.data.context import COLUMNS, NO_CONTEXT, Context, context_of_rows
from cxr_jax.data.read_study import as_text
from cxr_jax.data.tables.rexrank import read_rexrank
from cxr_jax.data.xray.inputs import StudyFiles, find_studies
from cxr_jax.inference.batch import Batch, Options
from cxr_jax.inference.output_folder import DICOM, PAGE, TABLE, earlier_outputs, open_output
from cxr_jax.inference.predictor import Predictor

OVERRIDES = DECODE_KEYS
PRINTED_STUDIES = 10
PRINTED_WIDTH = 100


def flags(add: AddFlag) -> None:
    add("paths", type=Path, nargs="*", metavar="PATH", help="image files or folders")
    add("--workdir", type=Path, required=True, metavar="RUN", help=MODEL)
    add("--output", type=Path, required=True, metavar="DIR", help="repeat the command to resume")
    listing = "a table of id,image, in which the rows of one id are a study; or ReXrank's JSON"
    add("--studies", type=Path, metavar="FILE", help=listing)
    add(
        "--indication",
        default="",
        metavar="TEXT",
        help="of a single study, for a model that takes it",
    )
    add("--dicom", action="store_true", help="write a Structured Report for each DICOM study")
    add("--no_guards", action="store_true", help="read every image as it is, and withhold nothing")
    add("--no_pictures", action="store_true", help="no pictures, and no images on the page")
    add("--overwrite", action="store_true", help="replace files in DIR that would else be kept")
    add("--keep_ids", action="store_true", help="add DICOM's accession number and study UID")


def run(
    paths: Sequence[Path],
    workdir: Path,
    output: Path,
    studies: Path | None,
    no_pictures: bool,
    overwrite: bool = False,
    keep_ids: bool = False,
    dicom: bool = False,
    no_guards: bool = False,
    indication: str = "",
    overrides: Mapping[str, str] | None = None,
) -> None:
    if not paths and not studies:
        raise InputError("name some image files or folders, or a table with --studies")
    if dicom:  # says at once if its extra is missing
        import cxr_jax.inference.structured_report  # noqa: F401
    options = Options(
        guards=not no_guards, pictures=not no_pictures, keep_ids=keep_ids, dicom=dicom
    )
    keep_freed_memory()
    # NumPy's products are small here, and BLAS's idle threads would spin on the encoder's cores.
    with threadpool_limits(1, "blas"), open_output(output, overwrite) as folder:
        batch = Batch(Predictor(workdir, overrides or {}), folder, options)
        batch.run(*_find(paths, studies, indication.strip()))
    _summarise(batch)
    if batch.problems:
        raise InputError(f"files that could not be used, named above: {len(batch.problems):,}")


def _find(
    paths: Sequence[Path], table: Path | None, indication: str
) -> tuple[dict[str, StudyFiles], dict[str, Context], list[str]]:
    own = earlier_outputs(paths)
    for path in own:
        say(f"passed over {path}: `predict` wrote it")
    others = [path for path in paths if path not in own]
    if rexrank := table and read_rexrank(table):
        found, problems = find_studies(others, skip=own, listed=rexrank.images())
        contexts = {
            id_: Context(indication=rexrank.context(id_)) for id_ in found.keys() & rexrank.studies
        }
    else:
        found, problems = find_studies(others, table, skip=own, columns=COLUMNS)
        contexts = {id_: context_of_rows(table, id_, found[id_].rows) for id_ in found if table}
    if indication and len(found) > 1:
        raise InputError(
            f"--indication is for one study, and {len(found):,} were found. "
            "Give --studies a table with the column `indication`."
        )
    for id_ in found if indication else ():
        contexts[id_] = dataclasses.replace(contexts.get(id_, NO_CONTEXT), indication=indication)
    return (
        {as_text(id_): files for id_, files in found.items()},
        {as_text(id_): context for id_, context in contexts.items()},
        problems,
    )


def _summarise(batch: Batch) -> None:
    output, studies = batch.folder.path, batch.folder.studies
    if len(studies) <= PRINTED_STUDIES:
        for id_, study in studies.items():
            print(id_, *map(_wrap, study["printed"].splitlines()), "", sep="\n")
    else:
        say(f"{batch.predictor.notice}.")
    rows = [study["row"] for study in studies.values()]
    statuses = Counter(row["status"] for row in rows)
    if statuses["withheld"]:
        warn(
            f"studies that were withheld, and have no report: {statuses['withheld']:,}. "
            "--no_guards reads them anyway."
        )
    if warned := sum(bool(row["warnings"]) and row["status"] != "withheld" for row in rows):
        warn(f"reports that come with a warning: {warned:,}")
    if batch.options.dicom:
        count = sum(name.startswith(DICOM) for study in studies.values() for name in study["files"])
        say(f"DICOM reports in {output / DICOM}: {count:,}. They name their patients.")
    say(f"Reports written to {output / TABLE}: {len(rows):,}. Review them in {output / PAGE}")


def _wrap(line: str) -> str:
    return textwrap.fill(line, PRINTED_WIDTH, initial_indent="  ", subsequent_indent="    ")
