"""Clears the half-written files that a killed process leaves in the cache."""

import contextlib
import shutil
import socket
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from cxr_jax.base.storage import cache_dir, fingerprint

_PARTIAL = ("prepared/.partial-*", "features/*/*/.partial-*")
# A shared disk may not carry locks between hosts, so another host's is believed for this long.
OTHER_HOST_SECONDS = 7 * 24 * 3600


@contextlib.contextmanager
def writing() -> Iterator[None]:
    """Marks this process as one that writes shards or features.

    If no other does, whatever is half-written has no owner, and is removed first.
    """
    host = fingerprint(socket.gethostname())
    # Listed before the marks are read, since an owner makes its mark before it writes.
    partials = [path for pattern in _PARTIAL for path in cache_dir().glob(pattern)]
    marks = cache_dir("writers")
    if not [mark for mark in marks.glob("*.lock") if _is_alive(mark, host)]:
        for path in partials:
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):
                path.unlink()
    mine = marks / f"{host}-{uuid.uuid4().hex}.lock"
    try:
        with FileLock(mine):
            yield
    finally:
        mine.unlink(missing_ok=True)


def _is_alive(mark: Path, host: str) -> bool:
    try:
        if (
            not mark.name.startswith(host)
            and time.time() - mark.stat().st_mtime < OTHER_HOST_SECONDS
        ):
            return True
        with FileLock(mark, timeout=0):
            pass
        mark.unlink()
    except (Timeout, PermissionError):  # the latter, if it is another user's
        return True
    except FileNotFoundError:
        pass
    return False
