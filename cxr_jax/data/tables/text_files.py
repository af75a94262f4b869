"""Reads a user's text or JSON file, gzipped or not. Errors give the cause; callers add the path."""

import codecs
import contextlib
import gzip
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cxr_jax.base.console import warn
from cxr_jax.base.errors import InputError

MAX_BYTES = 2**30  # once unzipped
ENCODINGS = ("utf-8", "utf-16le", "utf-16be", "cp1252")


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts the file's name before whatever goes wrong in reading it."""
    try:
        yield
    except (InputError, OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def check_size(size: int) -> None:
    """Refuses a table that is over the limit."""
    if size > MAX_BYTES:
        raise InputError(f"it holds over {MAX_BYTES:,} bytes, the limit for a table. Divide it.")


def read_text(path: Path) -> str:
    """Returns a file's text, in whichever of ENCODINGS it was saved."""
    check_size(path.stat().st_size)
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        data = bytearray()
        while chunk := file.read(2**20):
            data += chunk
            check_size(len(data))
    if data in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16):
        return ""
    from bs4.dammit import UnicodeDammit  # slow to import, and prediction seldom needs it

    decoded = UnicodeDammit(bytes(data), user_encodings=["utf-8", "cp1252"])
    if decoded.original_encoding not in ENCODINGS or decoded.contains_replacement_characters:
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    if decoded.original_encoding == "cp1252":
        warn(f"{path}: it is not UTF-8, so it is read as Windows-1252 (Western European)")
    if (text := decoded.unicode_markup or "").startswith("```"):
        raise InputError("line 1 is a Markdown code fence (```). Remove the fences.")
    return text


def parse_json(text: str) -> Any:
    """Parses JSON, and refuses an object that repeats a key."""
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except (ValueError, RecursionError) as error:
        hint = "; name a JSON Lines file .jsonl" if str(error).startswith("Extra data") else ""
        cause = f"not valid JSON ({error}){hint}" if text.strip() else "the file is empty"
        raise InputError(cause) from error


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
        raise InputError(f"repeated keys: {', '.join(repeated[:10])}")
    return value
