"""Downloads an archive into the cache. A download that drops carries on where it stopped."""

import http.client
import ssl
import time
import urllib.error
import urllib.request
from http import HTTPStatus
from pathlib import Path

from filelock import FileLock

from cxr_jax import __version__
from cxr_jax.base import console
from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import cache_dir, fingerprint
from cxr_jax.data.datasets.archives import DamagedArchiveError, unpack

TIMEOUT_SECONDS = 60
WAITS = (1.0, 2.0, 4.0, 8.0)  # seconds before each new try; one that gets further starts them anew
_DROPS = (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError)
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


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
            except DamagedArchiveError:
                archive.unlink()  # a login page, or a cut that the server's headers did not show
                problem = "the download is not a whole archive"
            except (OSError, ValueError, http.client.HTTPException) as error:
                problem = f"the download failed ({error})"
                if not _may_pass(error):
                    raise InputError(f"{url}: {problem}") from error
            if (size := _size(partial)) > furthest:
                furthest, waits = size, iter(WAITS)
            if (wait := next(waits, None)) is None:
                raise InputError(f"{url}: {problem}")
            console.warn(f"{url}: {problem}; trying again in {wait:g} s")
            time.sleep(wait)


def _may_pass(error: Exception) -> bool:
    """Returns whether another try may succeed, as it will not on a full disk."""
    if isinstance(error, urllib.error.HTTPError):
        return error.code >= HTTPStatus.INTERNAL_SERVER_ERROR or error.code in _PASSING
    return isinstance(error, (*_DROPS, ssl.SSLError))


def _size(partial: Path) -> int:
    return partial.stat().st_size if partial.exists() else 0


def _fetch(url: str, partial: Path) -> None:
    start = _size(partial)
    headers = {"User-Agent": f"cxr-jax/{__version__}"}
    if start:
        headers["Range"] = f"bytes={start}-"
    try:
        request = urllib.request.Request(url, headers=headers)
        response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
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
        console.progress(None, title, initial=start, total=total, unit="B", unit_scale=True) as bar,
    ):
        while chunk := response.read(2**16):
            bar.update(file.write(chunk))
        if total and file.tell() < total:
            raise ConnectionError(f"it stopped at {file.tell():,} of {total:,} bytes")
