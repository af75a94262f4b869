"""Caches compiled programs on disk, which spares a second run most of its compiling."""

import contextlib
from pathlib import Path

import jax
from jax._src.compilation_cache import decompress_executable  # JAX has no public way to read one

from cxr_jax.base.storage import atomic, cache_dir


def use_compilation_cache() -> None:
    """Turns the cache on, unless the calling program has chosen one."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = cache_dir("compiled")
        with contextlib.suppress(OSError):  # a cache that cannot be written can still be read
            clear_truncated(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def clear_truncated(folder: Path) -> None:
    """Deletes the entries that a full disk or a kill cut short, since JAX never replaces one.

    Only those written since the last check are read.
    """
    checked = folder / "checked"
    since = checked.stat().st_mtime if checked.exists() else 0
    with atomic(checked) as started:
        started.touch()
        for entry in folder.glob("*-cache"):
            with contextlib.suppress(FileNotFoundError):  # another process cleared it first
                if entry.stat().st_ctime >= since and not _is_whole(entry.read_bytes()):
                    entry.unlink()


def _is_whole(entry: bytes) -> bool:
    try:
        return bool(decompress_executable(entry))
    except Exception:  # its type depends on which compressor is installed
        return False
