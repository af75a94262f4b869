"""Serves the app's page and its API. It needs the extra `serve`.

Uploads are read into memory, and never onto a disk. The model takes one at a time.
"""

import asyncio
import dataclasses
import functools
import io
import re
from collections.abc import AsyncGenerator, Collection
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from PIL import Image
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from cxr_jax.base.messages import InputError
from cxr_jax.data.context import NO_CONTEXT, Context
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.read_study import LATERAL_ALONE
from cxr_jax.data.study import MAX_VIEWS
from cxr_jax.data.xray.source import InMemory
from cxr_jax.inference.app_access import refusal
from cxr_jax.inference.predictor import EncodedStudy, Predictor
from cxr_jax.reporting.pages import pictures_record, render, study_record

MAX_QUEUE = 32  # requests, with the one in hand
MAX_UPLOAD = 100 * 2**20  # bytes of one request: two uncompressed views from the largest detectors
UPLOAD_SECONDS = 120  # or a stalled upload would keep its place in the queue for ever
_HOW = (
    "Send one study's one or two files as multipart/form-data, in the field `images`. Beside them "
    "may come files as `prior_images`, and each of these once, as text: `sensitivity`, "
    "`no_guards` (true or false), `indication` and `prior_report`."
)
_FIELDS = (
    *("status", "findings", "indeterminate", "not_assessed", "unsupported", "located"),
    *("probabilities", "thresholds", "warnings", "notice", "acute", "acute_probability"),
)
# A browser's cache is on disk.
_HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class UploadedFile(InMemory):
    """Equals another of the same name and bytes, so that a study sent again is recognised."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Upload:
    files: tuple[InMemory, ...]
    guards: bool = True
    context: Context = NO_CONTEXT


def make_app(predictor: Predictor, host: str, allowed: Collection[str] = ()) -> FastAPI:
    """Returns the app, with its model compiled. `allowed` are the names of a proxy before it."""

    @functools.lru_cache(1)  # so that another sensitivity need not encode the study again
    def encode(upload: Upload) -> EncodedStudy:
        study = predictor.read(upload.files, upload.context, guards=upload.guards, previews=True)
        if unused := predictor.unused([upload.context]):  # a client does not see the terminal
            study = dataclasses.replace(study, warnings=(*study.warnings, unused))
        return predictor.encode(study)

    def answer(upload: Upload, sensitivity: float | None) -> dict[str, Any]:
        report = predictor.write(encode(upload), sensitivity)
        id_ = " + ".join(file.name for file in upload.files)
        shown = study_record(id_, report, predictor.finding_names, files=())
        shown |= {"pictures": pictures_record(report), "is_lateral": LATERAL_ALONE in report.text}
        fields = report.to_dict()
        return {"report": report.text, **{name: fields[name] for name in _FIELDS}, "study": shown}

    async def check_access(request: Request) -> None:
        if cause := refusal(request.headers, host, allowed):
            raise HTTPException(403, cause)

    phantom = io.BytesIO()
    Image.fromarray((255 * draw_phantom(0).image).astype("uint8")).save(phantom, "PNG")
    answer(
        Upload(files=(InMemory(name="phantom", content=phantom.getvalue()),), guards=False), None
    )
    system, sensitivity = predictor.system, predictor.sensitivity
    data = {"system": system, "max_upload": MAX_UPLOAD, "sensitivity": sensitivity}
    page = render(
        "app.html", predictor.finding_names, predictor.notice, data, context=predictor.context
    )
    places, turn = asyncio.Semaphore(MAX_QUEUE), asyncio.Lock()
    # FastAPI's own documentation pages would load scripts from another host.
    app = FastAPI(openapi_url=None, dependencies=[Depends(check_access)])

    @app.get("/")
    async def home() -> Response:
        return HTMLResponse(page, headers=_HEADERS)

    @app.get("/api/health")
    async def health() -> Response:
        return JSONResponse({"status": "ready", "system": system})

    @app.post("/api/reports")
    async def reports(request: Request) -> Response:
        if places.locked():
            cause = f"{MAX_QUEUE} studies are waiting already. Try again shortly."
            raise HTTPException(503, cause, {"Retry-After": "5"})
        async with places:
            asked = await _read_upload(request)
            async with turn:
                if await request.is_disconnected():  # while it waited
                    return Response(status_code=499)
                try:
                    return JSONResponse(await asyncio.to_thread(answer, *asked), headers=_HEADERS)
                except InputError as error:
                    raise HTTPException(422, str(error)) from error

    return app


async def _read_upload(request: Request) -> tuple[Upload, float | None]:
    """Returns the study that a request holds, and the sensitivity that it asks for."""
    files: dict[str, tuple[UploadedFile, ...]] = {"images": (), "prior_images": ()}
    fields, texts = {"sensitivity", "no_guards", "indication", "prior_report"}, {}
    for field, value in (await _read_form(request)).multi_items():
        if isinstance(value, UploadFile) and field in files:
            # A name is shown in the terminal too, where an unprintable character may be a command.
            name = filter(str.isprintable, re.split(r"[/\\]", value.filename or "")[-1])
            with value.file as file:
                sent = UploadedFile(name="".join(name)[:200] or "upload", content=file.read())
            files[field] += (sent,)
        elif isinstance(value, str) and field in fields and field not in texts:
            texts[field] = value.strip()
        else:
            raise HTTPException(400, f"The field {field!r:.100} was not expected so. {_HOW}")
    if not 1 <= len(files["images"]) <= MAX_VIEWS:
        raise HTTPException(400, f"{len(files['images'])} files came. {_HOW}")
    no_guards, level = texts.pop("no_guards", "false"), texts.pop("sensitivity", None)
    if no_guards not in ("true", "false"):
        raise HTTPException(400, "no_guards must be true or false.")
    try:
        sensitivity = None if level is None else float(level)
        if sensitivity is not None and not 0 < sensitivity < 1:
            raise ValueError
        context = Context(prior_images=files["prior_images"], **texts)
    except InputError as error:
        raise HTTPException(400, str(error)) from error
    except ValueError:
        raise HTTPException(400, "sensitivity must be a number above 0 and below 1.") from None
    return Upload(files=files["images"], guards=no_guards == "false", context=context), sensitivity


class _Parser(MultiPartParser):
    # Starlette moves a file to disk above this size, which its older releases name otherwise.
    spool_max_size = max_file_size = MAX_UPLOAD


async def _read_form(request: Request) -> FormData:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(415, f"No file came. {_HOW}")

    async def chunks() -> AsyncGenerator[bytes, None]:
        size, stated = 0, int(request.headers.get("content-length", 0))  # which may be left out
        async for chunk in request.stream():
            if max(stated, size := size + len(chunk)) > MAX_UPLOAD:
                raise HTTPException(413, f"The upload is over the limit of {MAX_UPLOAD >> 20} MiB.")
            yield chunk

    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            return await _Parser(request.headers, chunks(), max_fields=8).parse()
    except TimeoutError:
        raise HTTPException(408, f"The upload took over {UPLOAD_SECONDS} s.") from None
    except (MultiPartException, ClientDisconnect, ValueError) as error:
        raise HTTPException(400, f"The upload is damaged or cut short ({error}).") from error
