"""Finds the shared cache, and writes files that are whole or absent if the process dies."""

import contextlib
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from cxr_jax.base.messages import InputError


def cache_dir(*parts: str) -> Path:
    """Returns a folder of the cache, created if need be."""
    root = os.environ.get("CXR_JAX_CACHE") or platformdirs.user_cache_dir("cxr-jax")
    folder = Path(root).expanduser().absolute().joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def fingerprint(*values: Any) -> str:
    """Returns a short, stable key for JSON-like values."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields nested settings under their dotted keys."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yields a path to fill, as a file or a folder, which then becomes `target` in one step.

    A file replaces an old one. A folder never does: whoever finished first wins.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".partial-{uuid.uuid4().hex[:8]}{target.suffix[:16]}")
    try:
        yield partial
        if not (partial.is_dir() and target.is_dir() and any(target.iterdir())):
            partial.replace(target)
    except OSError as error:
        # A failed write names no file, or only the partial one.
        if error.errno and (not error.filename or partial.name in str(error.filename)):
            error.filename = str(target)
        raise
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        else:
            partial.unlink(missing_ok=True)


def clear_partials(folder: Path) -> None:
    """Removes what killed processes left half written. The caller holds the folder's lock."""
    for partial in folder.glob(".partial-*"):
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        else:
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error})") from error
