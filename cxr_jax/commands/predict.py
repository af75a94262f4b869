"""Prints reports for the user's X-ray files, or writes a table of them and a page to review."""

import contextlib
import dataclasses
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from cxr_jax.base.cpu import keep_freed_memory
from cxr_jax.base.messages import InputError, progress, say, warn
from cxr_jax.commands.shared import DECODE_KEYS, MODEL, AddFlag
from cxr_jax.data.context import COLUMNS, Context, context_of_rows
from cxr_jax.data.read_study import ReadStudy
from cxr_jax.data.tables.rexrank import read_rexrank
from cxr_jax.data.xray.inputs import find_studies
from cxr_jax.data.xray.source import as_text
from cxr_jax.inference.output_folder import OutputFolder, is_output, locked
from cxr_jax.inference.predictor import Predictor
from cxr_jax.inference.study_outputs import Request
from cxr_jax.store.hub import BUILTIN

OVERRIDES = DECODE_KEYS
PRINTED_STUDIES = 10  # with --output, more are not printed
PRINTED_WIDTH = 100


def flags(add: AddFlag) -> None:
    add("paths", type=Path, nargs="*", metavar="PATH", help="image files or folders")
    add("--workdir", default=BUILTIN, metavar="MODEL", help=f"{MODEL} (default: {BUILTIN})")
    output = "write a table and a page to review here; repeat the command to resume"
    add("--output", type=Path, metavar="DIR", help=f"{output} (default: only print the reports)")
    listing = "a table of id,image, in which the rows of one id are a study; or ReXrank's JSON"
    add("--studies", type=Path, metavar="FILE", help=listing)
    indication = "why a single study was asked for, if the model takes that"
    add("--indication", default="", metavar="TEXT", help=indication)
    add("--no_guards", action="store_true", help="read every image as it is, and withhold nothing")
    for flag, purpose in {
        "--dicom": "write a Structured Report for each DICOM study",
        "--no_pictures": "write no pictures, and show no images on the page",
        "--keep_ids": "add DICOM's accession number and study UID to the table",
        "--overwrite": "replace files in DIR that would otherwise be kept",
    }.items():
        add(flag, action="store_true", help=f"with --output: {purpose}")


def run(
    paths: Sequence[Path],
    workdir: str = BUILTIN,
    output: Path | None = None,
    studies: Path | None = None,
    indication: str = "",
    no_guards: bool = False,
    dicom: bool = False,
    no_pictures: bool = False,
    keep_ids: bool = False,
    overwrite: bool = False,
    overrides: Mapping[str, str] | None = None,
) -> None:
    """Finds the studies, loads the model, and prints or stores each study's report."""
    if not paths and not studies:
        raise InputError("No image was given. Name files or folders, or a table with --studies.")
    for flag, given in {"--dicom": dicom, "--keep_ids": keep_ids, "--overwrite": overwrite}.items():
        if given and not output:
            raise InputError(f"{flag} is about files that are written. Add --output=DIR.")
    if dicom:  # says at once if its extra is missing
        import cxr_jax.inference.structured_report  # noqa: F401

    requests, problems = _find(paths, studies, indication.strip())
    if not requests:
        raise InputError(as_text("\n".join(problems)))
    problems = _complain(problems)

    keep_freed_memory()
    predictor = Predictor(workdir, overrides or {})
    predictor.warn_of_unused(request.context for request in requests)
    for request in requests:
        request.context = request.context.only(predictor.context)
    for kind in predictor.context:  # the count shows a column that was not recognised
        count = sum(kind in request.context.kinds for request in requests)
        say(f"Studies that come with their {kind}: {count:,}")
    guards, pictures = not no_guards, bool(output) and not no_pictures

    def read(request: Request) -> ReadStudy:
        request.hash_files()  # now, since a file may be removed later
        study = predictor.read(
            request.files, request.context, guards=guards, previews=pictures, strict=False
        )
        return dataclasses.replace(study, warnings=request.files.warnings + study.warnings)

    with contextlib.ExitStack() as stack:
        folder, todo = None, requests
        if output:
            asked = {"pictures": pictures, "keep_ids": keep_ids, "dicom": dicom}
            extras = [name for name in asked if asked[name]]
            stack.enter_context(locked(output))
            folder = OutputFolder(output, requests, predictor, guards, extras, overwrite)
            stack.enter_context(folder.filling(problems))
            todo = folder.todo
        # NumPy's products are small, and BLAS's idle threads would spin on the encoder's cores.
        stack.enter_context(threadpool_limits(1, "blas"))
        bar = stack.enter_context(progress(todo, "Writing reports", delay=2, leave=False))
        encoded = stack.enter_context(contextlib.closing(predictor.encode_each(todo, read)))
        for request, study in zip(bar, encoded, strict=True):
            if isinstance(study, InputError):
                problems += _complain(str(study).splitlines())
                continue
            problems += _complain(study.read.errors)
            report = predictor.write(study, maps=pictures)
            if folder:
                folder.add(request, study.read, report)
            else:
                _print(request.id, str(report))

    if folder:
        _summarise(folder, requests, predictor.notice)
    if problems:
        raise InputError(f"Files that could not be used, named above: {len(problems):,}.")


def _find(
    paths: Sequence[Path], table: Path | None, indication: str
) -> tuple[list[Request], list[str]]:
    """Returns the studies among the inputs, and a message for each file that cannot be used."""
    rexrank = read_rexrank(table) if table else None
    if rexrank:
        found, problems = find_studies(paths, listed=rexrank.images(), ignore=is_output)
    else:
        found, problems = find_studies(paths, table, columns=COLUMNS, ignore=is_output)
    if indication and len(found) > 1:
        raise InputError(
            f"--indication is for one study, and {len(found):,} were found. "
            "Give --studies a table with the column `indication`."
        )
    requests = []
    for id_, files in found.items():
        context = context_of_rows(table, id_, files.rows) if table else Context()
        text = indication or (rexrank.context(id_) if rexrank and files.is_listed else "")
        context = dataclasses.replace(context, indication=text or context.indication)
        requests.append(Request(as_text(id_), files, context))
    return requests, problems


def _complain(messages: Sequence[str]) -> list[str]:
    """Prints a message for each file that cannot be used, and returns what it printed."""
    printed = [as_text(message) for message in messages]
    for message in printed:
        say(f"error: {message}")
    return printed


def _print(id_: str, report: str) -> None:
    wrapper = textwrap.TextWrapper(PRINTED_WIDTH, initial_indent="  ", subsequent_indent="    ")
    tqdm.write("\n".join([id_, *map(wrapper.fill, report.splitlines()), ""]))  # above any bar


def _summarise(folder: OutputFolder, requests: Sequence[Request], notice: str) -> None:
    """Prints the reports if they are few, and says what needs a look and where it all is."""
    done = {r.id: folder.studies[r.id] for r in requests if r.id in folder.studies}
    if not done:
        raise InputError("No usable X-ray was found, so no report was written.")
    if len(done) <= PRINTED_STUDIES:
        for id_, study in done.items():
            _print(id_, study["printed"])
    else:
        say(f"{notice}.")
    rows = [study["row"] for study in done.values()]
    if withheld := sum(row["status"] == "withheld" for row in rows):
        warn(f"Studies that were withheld: {withheld:,}. --no_guards reads them anyway.")
    if warned := sum(bool(row["warnings"]) and row["status"] != "withheld" for row in rows):
        warn(f"Reports that come with a warning: {warned:,}.")
    say(folder.summary())
