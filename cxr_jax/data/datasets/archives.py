"""Unpacks tar and zip archives into the cache: whole or not at all, and never outside it."""

import contextlib
import gzip
import itertools
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from filelock import FileLock

from cxr_jax.base import console
from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import atomic, cache_dir, fingerprint

MAX_FILES = 1_000_000
MAX_EXPANSION = 200  # images barely compress and reports do about 20-fold; bombs do 1000-fold
_SUFFIXES = (".tgz", ".tar.gz", ".tar", ".zip")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)

Member = tuple[str, int, IO[bytes]]  # name, size, content


class DamagedArchiveError(InputError):
    """Says that an archive is cut short or corrupt, so that fetching it again may help."""


def is_archive(path: Path) -> bool:
    """Returns whether a path is a tar or zip file."""
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def unpack(archive: Path) -> Path:
    """Unpacks an archive once, and returns the folder that holds its files."""
    status = archive.stat()
    key = fingerprint(archive.resolve(), status.st_size, status.st_mtime_ns)
    home = cache_dir("unpacked", key)
    target = home / "files"
    with FileLock(home / "lock"):
        if not target.is_dir():
            for abandoned in home.glob(".partial-*"):
                shutil.rmtree(abandoned)
            try:
                with atomic(target) as partial:
                    _extract(archive, partial)
            except _DAMAGE as error:
                raise DamagedArchiveError(
                    f"{archive}: the archive is cut short or damaged ({error}). Fetch it again."
                ) from error
    return target


def first_member(archive: Path) -> str:
    """Returns the name of an archive's first file, or "" if the archive is damaged."""
    read_members = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
    with contextlib.suppress(*_DAMAGE), archive.open("rb") as file:
        return next((name for name, _, _ in read_members(file)), "")
    return ""


def opened(path: Path) -> Path:
    """Returns the folder of a download's files, under any folders that only wrap them."""
    folder = unpack(path) if is_archive(path) else path
    for _ in range(3):
        entries = (p for p in folder.glob("[!.]*") if p.name != "__MACOSX")
        if len(inner := list(itertools.islice(entries, 2))) == 1 and inner[0].is_dir():
            folder = inner[0]
    return folder


def _extract(archive: Path, folder: Path) -> None:
    folder.mkdir()
    size = archive.stat().st_size
    allowance = MAX_EXPANSION * size + 2**26
    read_members = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
    with (
        archive.open("rb") as file,
        console.progress(
            None, f"unpacking {archive.name}", total=size, unit="B", unit_scale=True
        ) as bar,
    ):
        for count, (name, length, content) in enumerate(read_members(file), 1):
            path = PureWindowsPath(name)  # knows both slashes, and drives
            if path.anchor or ".." in path.parts or not path.parts:
                raise InputError(
                    f"{archive}: {name!r} would be written outside the folder. Do not use it."
                )
            allowance -= length
            if allowance < 0 or count > MAX_FILES:
                raise InputError(
                    f"{archive}: it unpacks to over {MAX_EXPANSION} times its size or over "
                    f"{MAX_FILES:,} files. If that is right, unpack it yourself."
                )
            target = folder.joinpath(*path.parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as output:
                shutil.copyfileobj(content, output)
            bar.update(file.tell() - bar.n)
        bar.update(size - bar.n)


def _tar_members(file: IO[bytes]) -> Iterator[Member]:
    with tarfile.open(fileobj=file) as tar:
        for member in tar:
            if member.isfile() and (content := tar.extractfile(member)):
                yield member.name, member.size, content
            elif not member.isdir():
                raise InputError(
                    f"{file.name}: {member.name!r} is a link or a device, not a file. If you trust "
                    "the archive, unpack it yourself."
                )
        # tarfile takes a cut between files for the end. The true end is padded with zeros,
        # and reading it makes gzip verify its checksum.
        padding = tar.fileobj.read(2**24)
        if not padding or any(padding):
            raise tarfile.ReadError("no end marker")


def _zip_members(file: IO[bytes]) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if member.is_dir():
                continue
            try:
                content = archive.open(member)
            except RuntimeError as error:  # encrypted, or an unknown compression
                raise InputError(f"{file.name}: {error}. Unpack it yourself.") from error
            with content:
                yield member.filename, member.file_size, content
