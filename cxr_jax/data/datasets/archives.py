"""Downloads and unpacks archives into the cache: whole or not at all, and never outside it."""

import contextlib
import gzip
import http.client
import itertools
import shutil
import tarfile
import time
import zipfile
import zlib
from collections.abc import Generator
from http import HTTPStatus
from pathlib import Path, PureWindowsPath
from typing import IO
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock

from cxr_jax import __version__
from cxr_jax.base.messages import InputError, progress, warn
from cxr_jax.base.storage import atomic, cache_dir, fingerprint

MAX_FILES = 1_000_000
MAX_EXPANSION = 200  # images barely compress and reports do about 20-fold; bombs do 1000-fold
_SUFFIXES = (".tgz", ".tar.gz", ".tar", ".zip")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)
TIMEOUT_SECONDS = 60
WAITS = (1.0, 2.0, 4.0, 8.0)  # seconds before each new try; one that gets further starts them anew
_PASSING = (408, 429, *range(500, 600))  # the HTTP errors after which another try may succeed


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
                raise InputError(
                    f"{archive}: the archive is cut short or damaged ({error}). Fetch it again."
                ) from error
    return target


def first_member(archive: Path) -> str:
    """Returns the name of an archive's first file, or "" if the archive is damaged."""
    with contextlib.suppress(*_DAMAGE), contextlib.closing(_members(archive)) as members:
        return next((name for name, _, _ in members), "")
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
    allowance = MAX_EXPANSION * archive.stat().st_size + 2**26
    members = progress(_members(archive), f"unpacking {archive.name}", unit=" files")
    for count, (name, size, content) in enumerate(members, 1):
        path = PureWindowsPath(name)  # knows both slashes, and drives
        if path.anchor or ".." in path.parts or not path.parts:
            raise InputError(f"{archive}: {name!r} would land outside its folder. Do not use it.")
        allowance -= size
        if allowance < 0 or count > MAX_FILES:
            raise InputError(
                f"{archive}: it unpacks to over {MAX_EXPANSION} times its size or over "
                f"{MAX_FILES:,} files. If that is right, unpack it yourself."
            )
        target = folder.joinpath(*path.parts)
        target.parent.mkdir(parents=True, exist_ok=True)
        with content, target.open("wb") as output:
            shutil.copyfileobj(content, output)


def _members(path: Path) -> Generator[tuple[str, int, IO[bytes]]]:
    """Yields the name, the size and the content of each file in an archive."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            try:
                files = (info for info in archive.infolist() if not info.is_dir())
                yield from ((info.filename, info.file_size, archive.open(info)) for info in files)
            except RuntimeError as error:  # encrypted, or an unknown compression
                raise InputError(f"{path}: {error}. Unpack it yourself.") from error
        return
    with tarfile.open(path) as tar:
        for member in tar:
            if member.isfile() and (content := tar.extractfile(member)):
                yield member.name, member.size, content
            elif not member.isdir():
                raise InputError(f"{path}: {member.name!r} is a link. Unpack it yourself.")
        # tarfile takes a cut between files for the end. The true end is padded with zeros,
        # and reading it makes gzip verify its checksum.
        padding = tar.fileobj.read(2**24)
        if not padding or any(padding):
            raise tarfile.ReadError("no end marker")


def download_and_unpack(url: str) -> Path:
    """Returns the folder of an archive's files, and downloads it first if need be."""
    folder = cache_dir("downloads", fingerprint(url))
    archive, partial = folder / url.rpartition("/")[2], folder / "partial"
    furthest, waits = 0, iter(WAITS)
    with FileLock(folder / "lock"):
        while True:
            try:
                if not archive.exists():
                    _fetch(url, partial)
                    partial.replace(archive)
                return unpack(archive)
            except InputError as error:
                if not isinstance(error.__cause__, _DAMAGE):
                    raise
                archive.unlink()  # a login page, or a cut that the server's headers did not show
                problem = "the download is not a whole archive"
            except (OSError, ValueError, http.client.HTTPException) as error:
                problem = f"the download failed ({error})"
                if isinstance(error, HTTPError) and error.code not in _PASSING:
                    raise InputError(f"{url}: {problem}") from error
            if partial.exists() and (size := partial.stat().st_size) > furthest:
                furthest, waits = size, iter(WAITS)
            if (wait := next(waits, None)) is None:
                raise InputError(f"{url}: {problem}")
            warn(f"{url}: {problem}; trying again in {wait:g} s")
            time.sleep(wait)


def _fetch(url: str, partial: Path) -> None:
    """Downloads the rest of a file, or all of it if the server cannot skip what is there."""
    start = partial.stat().st_size if partial.exists() else 0
    headers = {"User-Agent": f"cxr-jax/{__version__}", "Range": f"bytes={start}-"}
    try:
        response = urlopen(Request(url, headers=headers), timeout=TIMEOUT_SECONDS)
    except HTTPError as error:
        if start and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is left to fetch, and unpacking will verify that
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        start = 0
    length = response.headers["Content-Length"]
    total = start + int(length) if length else None
    title = f"downloading {url.rpartition('/')[2]}"
    with (
        response,
        partial.open("ab" if start else "wb") as file,
        progress(None, title, initial=start, total=total, unit="B", unit_scale=True) as bar,
    ):
        while chunk := response.read(2**16):
            bar.update(file.write(chunk))
        if total and file.tell() < total:
            raise ConnectionError(f"it stopped at {file.tell():,} of {total:,} bytes")
