"""The folder that `predict` fills, a study at a time, so that a stop loses nothing.

A hidden log tells its own files from anyone else's, and holds each finished study. The log is a
series of JSON objects, each of which updates those before it. A file's new hash is logged beside
its old one before the file changes, so wherever the process dies, the folder is still known.
"""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import filelock

from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import atomic, file_sha256, fingerprint, write_text
from cxr_jax.data.tables.rows import format_csv
from cxr_jax.data.xray.files import walk
from cxr_jax.store.folder import RunFolder

TABLE, PAGE = "predictions.csv", "index.html"
FIGURES, PAGE_FILES, DICOM = "attention", "index_files", "dicom_reports"
_LOG, _LOCK = ".predict.json", ".predict.lock"
_PARTIAL = re.compile(r"\.partial-\w+\.(csv|html|json|png|js|dcm)")  # left by a killed process
_NAME_BYTES = 180  # of the 255 that file systems allow


class Finished(TypedDict):
    """A study in the table."""

    images: dict[str, str]  # the hash of each file that was read, by its path
    context: str  # a hash of its indication and its prior study, if it had either
    whole: bool  # false if another of its files could not be read
    extras: list[str]  # which of `pictures`, `keep_ids` and `dicom` it was done with
    files: list[str]  # its own, in this folder
    row: dict[str, Any]
    record: dict[str, Any]  # for the page
    printed: str  # for the terminal


class OutputFolder:
    """Made by `open_output`. Files are named by their paths inside it."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self.overwrite = path, overwrite
        self.settings = ""  # a key of all that decides a report, other than its images
        self.studies: dict[str, Finished] = {}
        self._hashes: dict[str, str] = {}  # by file; while it changes, the old and the new
        self._columns: Sequence[str] = ()
        self._table, self._stamp = hashlib.sha256(), (0, 0)
        self._read_log()

    def owns(self, name: str) -> bool:
        """Whether `predict` wrote this file, and nobody has changed it since."""
        file = self.path / name
        return name in self._hashes and file.is_file() and file_sha256(file) in self._hashes[name]

    def own_files(self) -> Iterator[str]:
        return filter(self.owns, self._present())

    def check(self, planned: Iterable[str]) -> None:
        """Refuses to replace a file that is not its own."""
        for name in () if self.overwrite else planned:
            if os.path.lexists(self.path / name) and not self.owns(name):
                raise self.refusal(name, "`predict` did not write it, or it has been changed since")

    def refusal(self, name: str, cause: str) -> InputError:
        remedy = "Choose another --output, or add --overwrite."
        return InputError(f"{self.path / name}: exists, and {cause}. {remedy}")

    def begin(self, settings: str, columns: Sequence[str], kept: Mapping[str, Finished]) -> None:
        """Starts the table again, with the `kept` studies alone."""
        self.check([TABLE])
        same_page = settings == self.settings and kept.keys() == self.studies.keys()
        self.settings, self._columns, self.studies = settings, columns, dict(kept)
        self._tidy(keep=[TABLE, PAGE] if same_page else [TABLE])
        self._write_table()

    def add(self, id_: str, study: Finished) -> None:
        """Appends its row, which takes the same time however long the table is."""
        if id_ in self.studies:  # done again for a picture, say, so its row is there
            self._log(studies={id_: study})
        else:
            self._check_table()
            row = self._format([study]).removeprefix(self._format([])).encode()
            self._table.update(row)
            with self._changing(TABLE, self._table.hexdigest(), studies={id_: study}):
                _append(self.path / TABLE, row)
            self._stamp = _stamp(self.path / TABLE)
        self.studies[id_] = study

    def finish(self, order: Iterable[str]) -> None:
        """Puts the rows in the order that an unbroken run gives them. Any others go first."""
        places = {id_: place for place, id_ in enumerate(order)}
        self.studies = dict(sorted(self.studies.items(), key=lambda item: places.get(item[0], -1)))
        self._check_table()
        self._write_table()
        self._tidy(keep=[TABLE, PAGE])

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yields a path to fill, which then becomes this file."""
        self.check([name])
        # `after` ends last, once the file is in its place.
        with contextlib.ExitStack() as after, atomic(self.path / name) as partial:
            yield partial
            after.enter_context(self._changing(name, file_sha256(partial)))

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as partial:
            partial.write_bytes(text.encode())

    @contextlib.contextmanager
    def _changing(self, name: str, digest: str, **update: Any) -> Iterator[None]:
        self._hashes[name] = f"{self._hashes.get(name, '')} {digest}"
        self._log(files={name: self._hashes[name]}, **update)
        yield
        self._hashes[name] = digest
        self._log(files={name: digest})

    def _format(self, studies: Iterable[Finished]) -> str:
        rows = ([study["row"].get(name, "") for name in self._columns] for study in studies)
        return format_csv(self._columns, rows)

    def _write_table(self) -> None:
        self.write_text(TABLE, text := self._format(self.studies.values()))
        self._table, self._stamp = hashlib.sha256(text.encode()), _stamp(self.path / TABLE)

    def _check_table(self) -> None:
        table = self.path / TABLE
        if not table.exists():
            self._write_table()
        elif _stamp(table) != self._stamp and not self.owns(TABLE):
            raise self.refusal(TABLE, "has been changed while `predict` was running")

    def _tidy(self, keep: Iterable[str]) -> None:
        """Removes its files of other studies, which would pass for these, and shortens the log."""
        wanted = {*keep, *(name for study in self.studies.values() for name in study["files"])}
        for name in self._present():
            if _PARTIAL.fullmatch(Path(name).name) or (name not in wanted and self.owns(name)):
                (self.path / name).unlink()
        self._hashes = {name: hashes for name, hashes in self._hashes.items() if name in wanted}
        state = {"settings": self.settings, "files": self._hashes, "studies": self.studies}
        write_text(self.path / _LOG, f"{json.dumps(state)}\n")

    def _present(self) -> list[str]:
        folders = self.path, self.path / FIGURES, self.path / PAGE_FILES, self.path / DICOM
        files = (file for folder in folders for file in folder.glob("*") if file.is_file())
        return [file.relative_to(self.path).as_posix() for file in files]

    def _log(self, **update: Any) -> None:
        _append(self.path / _LOG, f"{json.dumps(update)}\n".encode())

    def _read_log(self) -> None:
        """One that is cut short counts up to the cut. Without one, no file is its own."""
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError, AttributeError):
            text, end = (self.path / _LOG).read_text(encoding="utf-8"), -1
            while end + 1 < len(text):
                update, end = json.JSONDecoder().raw_decode(text, end + 1)
                self.settings = update.get("settings", self.settings)
                self.studies |= update.get("studies", {})
                self._hashes |= update.get("files", {})


@contextlib.contextmanager
def open_output(path: Path, overwrite: bool) -> Iterator[OutputFolder]:
    """For one process at a time. The operating system frees the lock of one that dies."""
    if RunFolder(path).exists:
        raise InputError(f"{path}: is a run folder, whose {TABLE} would be lost")
    if path.exists() and not path.is_dir():
        raise InputError(f"{path}: is a file, and --output names a folder")
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / _LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        cause = "another `predict` is writing to this folder. Wait, or choose another --output."
        raise InputError(f"{path}: {cause}") from None
    try:
        yield OutputFolder(path, overwrite)
    finally:
        with contextlib.suppress(OSError):  # a command that is refused leaves nothing behind
            (path / _LOCK).unlink()
            if is_new:
                path.rmdir()
        lock.release()


def file_name(folder: str, id_: str, suffix: str) -> str:
    """An id is the user's text, and must not name a file outside the folder."""
    safe = re.sub(r"[^\w+. -]|^\.", "_", id_)[:60]
    safe = safe.encode()[:_NAME_BYTES].decode(errors="ignore")
    stem = safe if safe == id_ else f"{safe}-{fingerprint(id_)[:8]}"
    return os.fsdecode(f"{folder}/{stem}{suffix}".encode())  # in any locale


def earlier_outputs(paths: Iterable[Path]) -> list[Path]:
    """What `predict` has written, among these files and inside these folders."""
    found = set()
    for path in paths:
        found |= {path, *(file.parent for file in walk(path))} if path.is_dir() else {path}
    names = TABLE, PAGE, FIGURES, PAGE_FILES, DICOM, _LOG
    return sorted(path for path in found if path.name in names and (path.parent / _LOG).exists())


def _append(path: Path, data: bytes) -> None:
    """All of it or none, even on a full disk."""
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.truncate(path, size)
        error.filename = str(path)
        raise


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
