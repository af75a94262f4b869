"""Fills the folder of `predict --output`, a study at a time, so that a stop loses nothing.

A hidden log has a line of JSON for the settings, and one for each finished study. It also has the
hash of each state of the table and the page, which tells them from a user's. Everything is logged
before it is written, so wherever the process dies, the folder is still known.
"""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from cxr_jax.base.messages import InputError, progress, say
from cxr_jax.base.storage import file_sha256, fingerprint, write_text
from cxr_jax.data.read_study import ReadStudy
from cxr_jax.data.tables.rows import format_csv
from cxr_jax.data.xray.files import name_studies
from cxr_jax.data.xray.source import as_text
from cxr_jax.inference.predictor import Predictor
from cxr_jax.inference.study_outputs import (
    DICOM,
    FIGURES,
    PAGE_FILES,
    Finished,
    Request,
    StudyOutputs,
    write_bytes,
)
from cxr_jax.reporting.report import Report
from cxr_jax.reporting.review_page import ReviewPage
from cxr_jax.store.folder import RunFolder

TABLE, PAGE, LOG = "predictions.csv", "index.html", ".predict.json"
INLINE_STUDIES = 50  # with more, the page loads a study's pictures only when it is opened

_PARTIAL = re.compile(r"\.partial-\w+\.(csv|html|json|png|js|dcm)")  # left by a killed process
_FOREIGN = "`predict` did not write it, or it has been changed since"
_OUTDATED = (
    "it came from other images, another indication or prior study, another model, other settings "
    "or another release"
)


class OutputFolder:
    """Holds the finished `studies`, and those still `todo`. Use it only while it is `locked`."""

    def __init__(
        self,
        path: Path,
        requests: Sequence[Request],
        predictor: Predictor,
        guards: bool,
        extras: Sequence[str],
        overwrite: bool,
    ) -> None:
        """Changes nothing yet. Without `overwrite`, it refuses if earlier work would be lost."""
        self.path, self._predictor, self._overwrite = path, predictor, overwrite
        self._settings = fingerprint(predictor.identity, guards)
        self._outputs = StudyOutputs(
            page=ReviewPage(path / PAGE, path / TABLE, predictor.finding_names),
            model=predictor.identity,
            extras=extras,
            inline=len(requests) <= INLINE_STUDIES,
        )
        self._columns = self._outputs.columns(predictor.classified)
        settings, earlier, self._written = _read_log(path / LOG)
        self._stamp: tuple[int, int] | None = None  # of the table, as it was last written
        if earlier:
            for request in progress(requests, "Checking earlier results", delay=2, leave=False):
                request.hash_files()
            _keep_ids(requests, earlier, overwrite)
        self._requests = {request.id: request for request in requests}
        alike = earlier if settings == self._settings else {}
        self.studies = {id_: study for id_, study in alike.items() if self._holds(id_, study)}
        self.todo = [request for request in requests if not self._is_done(request)]

        lost = [study for id_, study in earlier.items() if id_ not in self.studies]
        outdated = [name for study in lost for name in study["files"]]
        if lost or settings not in (None, self._settings):
            outdated = [TABLE, PAGE, *outdated]
        kept = {name for study in self.studies.values() for name in study["files"]}
        planned = (name for r in self.todo for name in self._outputs.planned(r.id).values())
        foreign = [name for name in (TABLE, PAGE) if not self._owns(name)]
        foreign += [name for name in planned if name not in kept]
        self._to_remove, self._has_begun = [*outdated, *foreign], False
        for name in () if overwrite else self._to_remove:
            if os.path.lexists(path / name):
                raise self._refusal(name, _OUTDATED if name in outdated else _FOREIGN)
        if done := len(requests) - len(self.todo):
            say(f"Studies that are already done: {done:,}. Still to do: {len(self.todo):,}.")

    def add(self, request: Request, study: ReadStudy, report: Report) -> None:
        """Writes a study's files and appends its row, in the same time however long the table."""
        finished, writers = self._outputs.make(request, study, report)
        self._begin()
        if earlier := self.studies.get(request.id):  # its row is replaced at the end
            if not _repeats(request, earlier):
                self._remove(earlier["files"])
            # The rest stay: an archive may hold the DICOM report, and take a new one for a second.
            present = [name for name in earlier["files"] if (self.path / name).exists()]
            finished["files"] = sorted({*writers, *present})
        if _stamp(self.path / TABLE) != self._stamp:
            self._write_table()
        row = b"" if earlier else self._csv([finished]).removeprefix(self._csv([]))
        self._table_hash.update(row)
        self._log(self._table_hash.hexdigest(), studies={request.id: finished})
        self.studies[request.id] = finished
        for name, write in writers.items():
            if not (self.path / name).exists():
                write(self.path / name)
        _append(self.path / TABLE, row)
        self._stamp = _stamp(self.path / TABLE)

    @contextlib.contextmanager
    def filling(self, problems: Sequence[str]) -> Iterator[None]:
        """Completes the table and the page when the block ends, also by Ctrl-C or a full disk."""
        try:
            yield
        except (OSError, KeyboardInterrupt):
            say(f"Finished studies: {len(self.studies):,}. Repeat the command to do the rest.")
            with contextlib.suppress(OSError, InputError):
                self._finish(problems)
            raise
        self._finish(problems)

    def summary(self) -> str:
        """Says what is where."""
        path, files = self.path, (name for each in self.studies.values() for name in each["files"])
        said = f"Reports written to {path / TABLE}: {len(self.studies):,}. "
        if "dicom" in self._outputs.extras:
            count = sum(name.startswith(DICOM) for name in files)
            said += f"DICOM reports in {path / DICOM}: {count:,}. They name their patients. "
        return f"{said}Review them in {path / PAGE}"

    def _finish(self, problems: Sequence[str]) -> None:
        """Writes the page, and puts the rows in the order that an unbroken run gives them."""
        if not self.studies:
            return
        self._begin()
        places = {id_: place for place, id_ in enumerate(self._requests)}
        self.studies = dict(sorted(self.studies.items(), key=lambda item: places.get(item[0], -1)))
        self._write_table()
        hidden = () if "pictures" in self._outputs.extras else ("pictures", "script")
        records = [
            {key: value for key, value in study["record"].items() if key not in hidden}
            for study in self.studies.values()
        ]
        model = self._predictor
        page = self._outputs.page.html(records, model.system, model.notice, problems)
        self._write(PAGE, page.encode())
        self._restart_log()

    def _holds(self, id_: str, study: Finished) -> bool:
        """Says whether a study that was finished with the same settings may stay in the folder."""
        request, dropped = self._requests.get(id_), set(study["extras"]) - {*self._outputs.extras}
        if "keep_ids" in dropped or (dropped and self._overwrite):
            return False
        if request is None or _has_lost_a_file(request, study):
            return not self._overwrite and (self.path / TABLE).exists()
        has_all = set(request.hashes.values()) >= set(study["images"].values())
        return _repeats(request, study) or (has_all and not study["whole"])

    def _is_done(self, request: Request) -> bool:
        if not (study := self.studies.get(request.id)):
            return False
        is_same = request.hashes == study["images"] and _repeats(request, study)
        has_files = all((self.path / name).exists() for name in study["files"])
        has_extras = set(self._outputs.extras) <= set(study["extras"])
        return (is_same and has_files and has_extras) or _has_lost_a_file(request, study)

    def _begin(self) -> None:
        """Clears what is to be replaced. It waits for a first result, so a failure costs none."""
        if self._has_begun:
            return
        self._remove(self._to_remove)
        self._restart_log()
        self._write_table()
        self._has_begun = True

    def _remove(self, names: Iterable[str]) -> None:
        """Removes these files, and any half-written ones. It looks in its own folders alone."""
        unwanted = {self.path / name for name in names}
        for folder in "", FIGURES, PAGE_FILES, DICOM:
            for file in (self.path / folder).glob("*"):
                if file in unwanted or _PARTIAL.fullmatch(file.name):
                    file.unlink()

    def _csv(self, studies: Iterable[Finished]) -> bytes:
        rows = ([study["row"].get(name, "") for name in self._columns] for study in studies)
        return format_csv(self._columns, rows).encode()

    def _write_table(self) -> None:
        self._write(TABLE, table := self._csv(self.studies.values()))
        self._table_hash, self._stamp = hashlib.sha256(table), _stamp(self.path / TABLE)

    def _write(self, name: str, content: bytes) -> None:
        if (self.path / name).exists() and not self._owns(name):
            raise self._refusal(name, "it has been changed while `predict` was running")
        self._log(hashlib.sha256(content).hexdigest())
        write_bytes(self.path / name, content)

    def _owns(self, name: str) -> bool:
        return (self.path / name).is_file() and file_sha256(self.path / name) in self._written

    def _refusal(self, name: str, cause: str) -> InputError:
        remedy = "Choose another --output, or add --overwrite."
        return InputError(f"{self.path / name}: exists, and {cause}. {remedy}")

    def _log(self, written: str, **entry: Any) -> None:
        _append(self.path / LOG, f"{json.dumps({'written': [written], **entry})}\n".encode())
        self._written.add(written)

    def _restart_log(self) -> None:
        """Rewrites the log with the present state alone."""
        written = [file_sha256(self.path / name) for name in (TABLE, PAGE) if self._owns(name)]
        entry = {"settings": self._settings, "written": written, "studies": self.studies}
        write_text(self.path / LOG, f"{json.dumps(entry)}\n")


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds the folder for this process. The operating system frees the lock of one that dies."""
    if RunFolder(path).exists:
        raise InputError(f"{path} is a run folder, whose {TABLE} would be lost. Choose another.")
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Give --output a folder.")
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / ".predict.lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        cause = "another `predict` is writing to this folder. Wait, or choose another --output."
        raise InputError(f"{path}: {cause}") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # a command that is refused leaves nothing behind
            Path(lock.lock_file).unlink()
            if is_new:
                path.rmdir()
        lock.release()


def is_output(file: Path) -> bool:
    """Says whether `predict` wrote a file, which it must then not take for an X-ray."""
    if file.parent.name in (FIGURES, PAGE_FILES, DICOM):
        return (file.parent.parent / LOG).exists()
    return file.name in (TABLE, PAGE, LOG) and (file.parent / LOG).exists()


def _repeats(request: Request, earlier: Finished) -> bool:
    """Says whether a study has the same images, wherever they now are, and the same context."""
    same_images = set(request.hashes.values()) == set(earlier["images"].values())
    return same_images and request.context_hash == earlier.get("context", "")


def _has_lost_a_file(request: Request, earlier: Finished) -> bool:
    """Says whether one of a study's files no longer exists, and none has come in its place."""
    now, before = request.hashes, earlier["images"]
    return now.items() < before.items() and not all(Path(file).exists() for file in before)


def _keep_ids(requests: Sequence[Request], earlier: dict[str, Finished], overwrite: bool) -> None:
    """Gives each study the id that it had, and renames any other that would take such an id.

    An id that is made of file names depends on the other files, which may have changed since. A
    study is known by a file's path, or else by its name and content, as after a move.
    """
    taken = {request.id for request in requests if request.files.is_listed}
    new = [request for request in requests if not request.files.is_listed]
    for key in (lambda file, _: os.path.normpath(file)), (lambda file, x: (Path(file).name, x)):
        ids = {key(*image): id_ for id_ in earlier for image in earlier[id_]["images"].items()}
        unknown = []
        for request in new:
            own = (ids.get(key(*image)) for image in request.hashes.items())
            if id_ := next((id_ for id_ in own if id_ and id_ not in taken), None):
                request.id = id_
                taken.add(id_)
            else:
                unknown.append(request)
        new = unknown
    if not overwrite:  # a study that is not given again keeps its row
        taken.update(earlier)
    folded = {id_.casefold() for id_ in taken}
    clashing = [request for request in new if request.id.casefold() in folded]
    names = name_studies([sorted(r.files) for r in clashing], taken | {r.id for r in new})
    for request, name in zip(clashing, names, strict=True):
        request.id = as_text(name)


def _read_log(path: Path) -> tuple[str | None, dict[str, Finished], set[str]]:
    """Returns the settings, the studies and the hashes. A log that is cut counts up to the cut."""
    if not path.exists():
        return None, {}, set()
    settings, studies, written = "", dict[str, Finished](), set[str]()
    with contextlib.suppress(ValueError, TypeError, AttributeError), path.open("rb") as lines:
        for entry in map(json.loads, lines):
            settings = entry.get("settings", settings)
            studies |= entry.get("studies", {})
            written.update(entry.get("written", ()))
    return settings, studies, written


def _append(path: Path, data: bytes) -> None:
    """Appends all of the data or none, even on a full disk."""
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.truncate(path, size)
        error.filename = str(path)
        raise


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None
