"""Reads a request's files into memory, and never onto a disk."""

import asyncio
import dataclasses
import re
from collections.abc import AsyncGenerator

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from cxr_jax.data.context import NO_CONTEXT, Context
from cxr_jax.data.study import MAX_VIEWS
from cxr_jax.data.tables.rows import MAX_CELL
from cxr_jax.data.xray.source import InMemory

MAX_UPLOAD = 100 * 2**20  # bytes of one request: two uncompressed views from the largest detectors
UPLOAD_SECONDS = 120  # or a stalled upload would keep its place in the queue for ever
_HOW = "send one study's one or two files as multipart/form-data, in the field `images`"
_TEXTS = ("indication", "prior_report")
_SINGLE = {"sensitivity", "no_guards", *_TEXTS}


@dataclasses.dataclass(frozen=True, kw_only=True)
class UploadedFile(InMemory):
    """Equals another of the same name and bytes, so that a study sent again is recognised."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Upload:
    files: tuple[InMemory, ...]
    sensitivity: float | None = None
    guards: bool = True
    context: Context = NO_CONTEXT


class _Parser(MultiPartParser):
    # Starlette moves a file to disk above this size, which its older releases name otherwise.
    spool_max_size = max_file_size = MAX_UPLOAD


async def read_upload(request: Request) -> Upload:
    form = await _read_form(request)
    try:
        files, priors = await _files(form, "images"), await _files(form, "prior_images")
        if not 1 <= len(files) <= MAX_VIEWS:
            raise HTTPException(400, f"{len(files)} files came; {_HOW}")
        if len(priors) > MAX_VIEWS:
            raise HTTPException(400, f"{len(priors)} prior images came; send one or two")
        if len(form.multi_items()) > len(files) + len(priors) + len(form.keys() & _SINGLE):
            cause = (
                "only `sensitivity`, `no_guards`, `indication`, `prior_report` and files as "
                "`prior_images` may come beside the study"
            )
            raise HTTPException(400, f"{cause}; {_HOW}")
        if form.get("no_guards", "false") not in ("true", "false"):
            raise HTTPException(400, "no_guards must be true or false")
        return Upload(
            files=files,
            context=Context(prior_images=priors, **{name: _text(form, name) for name in _TEXTS}),
            sensitivity=_sensitivity(form.get("sensitivity")),
            guards=form.get("no_guards") != "true",
        )
    finally:
        await form.close()


async def _files(form: FormData, field: str) -> tuple[UploadedFile, ...]:
    parts = [part for part in form.getlist(field) if isinstance(part, UploadFile)]
    return tuple([UploadedFile(name=_name(part), content=await part.read()) for part in parts])


def _text(form: FormData, field: str) -> str:
    if not isinstance(text := form.get(field, ""), str) or len(text) > MAX_CELL:
        raise HTTPException(400, f"{field} must be text, of at most {MAX_CELL:,} characters")
    return text.strip()


async def _read_form(request: Request) -> FormData:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(415, f"no file came; {_HOW}")
    _check_size(int(request.headers.get("content-length", 0)))

    async def chunks() -> AsyncGenerator[bytes, None]:
        size = 0  # a request need not state its length
        async for chunk in request.stream():
            _check_size(size := size + len(chunk))
            yield chunk

    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            return await _Parser(request.headers, chunks(), max_fields=8).parse()
    except TimeoutError:
        raise HTTPException(408, f"the upload took over {UPLOAD_SECONDS} s") from None
    except (MultiPartException, ClientDisconnect, ValueError) as error:
        raise HTTPException(400, f"the upload is damaged or cut short ({error})") from error


def _check_size(size: int) -> None:
    if size > MAX_UPLOAD:
        raise HTTPException(413, f"the upload is over the limit of {MAX_UPLOAD // 2**20} MiB")


def _name(file: UploadFile) -> str:
    """Returns a file's name in a form that is safe to show, in the terminal too."""
    name = re.split(r"[/\\]", file.filename or "")[-1]
    return "".join(filter(str.isprintable, name))[:200] or "upload"


def _sensitivity(field: UploadFile | str | None) -> float | None:
    if field is None:
        return None
    try:
        if isinstance(field, str) and 0 < float(field) < 1:
            return float(field)
    except ValueError:
        pass
    raise HTTPException(400, "sensitivity must be a number above 0 and below 1")
