"""Matches the studies that `predict` is given with those that it has finished before."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from cxr_jax.base.storage import file_sha256, fingerprint
from cxr_jax.data.context import Context
from cxr_jax.data.xray.files import name_studies, walk
from cxr_jax.data.xray.inputs import StudyFiles
from cxr_jax.data.xray.source import as_text

# What an output folder holds.
TABLE, PAGE, LOG = "predictions.csv", "index.html", ".predict.json"
FIGURES, PAGE_FILES, DICOM = "attention", "index_files", "dicom_reports"


class Finished(TypedDict):
    """Holds all that is needed to write a study's row and its part of the page again."""

    images: dict[str, str]  # the hash of each file that was read, by its path
    context: str  # a hash of its indication and its prior study, if it had either
    whole: bool  # false if another of its files could not be read
    extras: list[str]  # which of `pictures`, `keep_ids` and `dicom` it was done with
    files: list[str]  # its own, in the output folder
    row: dict[str, Any]
    record: dict[str, Any]  # for the page
    printed: str  # for the terminal


@dataclasses.dataclass(eq=False)
class Request:
    """Holds a study that a report is asked for."""

    id: str
    files: StudyFiles
    context: Context

    @functools.cached_property
    def hashes(self) -> dict[str, str]:
        return _hashes(self.files)

    @functools.cached_property
    def context_hash(self) -> str:
        priors = _hashes(Path(str(file)) for file in self.context.prior_images)
        texts = self.context.indication, self.context.prior_report
        return fingerprint(texts, sorted(priors.values())) if self.context.kinds else ""

    def repeats(self, earlier: Finished) -> bool:
        """Says whether it has the same images, wherever they now are, and the same context."""
        same_images = set(self.hashes.values()) == set(earlier["images"].values())
        return same_images and self.context_hash == earlier.get("context", "")

    def completes(self, earlier: Finished) -> bool:
        """Says whether it has all the images of a study that lacked a file."""
        return not earlier["whole"] and set(self.hashes.values()) >= set(earlier["images"].values())


def is_gone(earlier: Finished, request: Request | None) -> bool:
    """Says whether some of a study's files have been removed, and none has come in their place."""
    now = request.hashes if request else {}
    before = earlier["images"]
    return now.items() <= before.items() and not all(Path(file).exists() for file in before)


def keep_earlier_ids(
    requests: Sequence[Request], earlier: Mapping[str, Finished], overwrite: bool
) -> None:
    """Gives each study the id that it had, and renames any other that would take such an id.

    An id that is made of file names depends on the other files, which may have changed since. A
    study is known by a file's path, or else by its name and content, as after a move.
    """
    taken = {request.id for request in requests if request.files.is_listed}
    new = {request: None for request in requests if not request.files.is_listed}
    known = [(Path(f), x, id_) for id_ in earlier for f, x in earlier[id_]["images"].items()]
    by_path = {file.resolve(): id_ for file, _, id_ in known}
    by_content = {(file.name, sha): id_ for file, sha, id_ in known}

    def claim(request: Request, ids: Iterable[str | None]) -> None:
        if id_ := next((id_ for id_ in ids if id_ and id_ not in taken), None):
            request.id = id_
            taken.add(id_)
            del new[request]

    for request in list(new):
        claim(request, (by_path.get(file.resolve()) for file in request.files))
    missing = {file.name for file, _, id_ in known if id_ not in taken}
    for request in [each for each in new if any(file.name in missing for file in each.files)]:
        claim(request, (by_content.get((Path(f).name, sha)) for f, sha in request.hashes.items()))

    if not overwrite:  # a study whose files are gone keeps its row
        taken |= {id_ for id_, old in earlier.items() if is_gone(old, None)}
    folded = {id_.casefold() for id_ in taken}
    clashing = [request for request in new if request.id.casefold() in folded]
    names = name_studies([sorted(r.files) for r in clashing], taken | {r.id for r in new})
    for request, name in zip(clashing, names, strict=True):
        request.id = as_text(name)


def earlier_outputs(paths: Iterable[Path]) -> list[Path]:
    """Returns what `predict` has written, among these files and inside these folders."""
    found = set()
    for path in paths:
        found |= {path, *(file.parent for file in walk(path))} if path.is_dir() else {path}
    names = TABLE, PAGE, LOG, FIGURES, PAGE_FILES, DICOM
    return sorted(path for path in found if path.name in names and (path.parent / LOG).exists())


def _hashes(files: Iterable[Path]) -> dict[str, str]:
    """Hashes files by absolute path. One that cannot be read is left out, and is reported later."""
    hashes = {}
    for file in files:
        with contextlib.suppress(OSError):
            hashes[str(file.absolute())] = file_sha256(file)
    return hashes
