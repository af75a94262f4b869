"""Serves the app's page and its API. One thread runs the model, and requests wait their turn."""

import asyncio
import dataclasses
import functools
import io
import threading
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from PIL import Image

from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.read_study import LATERAL_ALONE, ReadStudy
from cxr_jax.data.xray.source import InMemory
from cxr_jax.inference.app.access import refusal
from cxr_jax.inference.app.uploads import MAX_UPLOAD, Upload, read_upload
from cxr_jax.inference.predictor import Predictor
from cxr_jax.reporting.pages import render
from cxr_jax.reporting.records import pictures_record, study_record
from cxr_jax.reporting.report import Report

MAX_QUEUE = 32  # requests, with the one in hand
_CLIENT_LEFT = 499  # nginx's status, which nobody receives
_FIELDS = (
    *("status", "findings", "indeterminate", "not_assessed", "unsupported", "located"),
    *("probabilities", "thresholds", "warnings", "notice", "acute", "acute_probability"),
)
_HEADERS = {
    "Cache-Control": "no-store",  # a browser's cache is on disk
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class ServedModel:
    """Writes the report of one upload at a time."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        # Another sensitivity for the same study need not read or encode it again.
        self._read = functools.lru_cache(1)(self._read_upload)
        self._encode = functools.lru_cache(1)(predictor.encode)

    def compile(self) -> None:
        """Reads a phantom, past the guards, so that the first upload need not wait."""
        file = io.BytesIO()
        Image.fromarray((255 * draw_phantom(0).image).astype("uint8")).save(file, "PNG")
        phantom = InMemory(name="phantom.png", content=file.getvalue())
        self.report(Upload(files=(phantom,), guards=False), threading.Event())

    def report(self, upload: Upload, left: threading.Event) -> Report | None:
        """Returns the report, or None if the client has `left` meanwhile."""
        read = self._read(dataclasses.replace(upload, sensitivity=None))
        if left.is_set():
            return None
        encoded = self._encode(read)
        return None if left.is_set() else self.predictor.write(encoded, upload.sensitivity)

    def _read_upload(self, upload: Upload) -> ReadStudy:
        context = upload.context
        study = self.predictor.read(upload.files, context, guards=upload.guards, previews=True)
        if unused := self.predictor.unused([context]):  # a client does not see the terminal
            return dataclasses.replace(study, warnings=(*study.warnings, unused))
        return study


def make_app(model: ServedModel, host: str, allowed: Collection[str] = ()) -> FastAPI:
    """Returns the app, ready to answer at once."""
    # FastAPI's own documentation pages would load scripts from another host.
    app = FastAPI(openapi_url=None)
    about = model.predictor
    data = {"system": about.system, "max_upload": MAX_UPLOAD, "sensitivity": about.sensitivity}
    page = render("app.html", about.finding_names, about.notice, data, context=about.context)
    model.compile()
    worker, places = ThreadPoolExecutor(1), asyncio.Semaphore(MAX_QUEUE)

    @app.middleware("http")
    async def check_access(
        request: Request, route: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        cause = refusal(request.headers, host, allowed)
        response = JSONResponse({"detail": cause}, 403) if cause else await route(request)
        response.headers.update(_HEADERS)
        return response

    @app.get("/")
    async def home() -> Response:
        return HTMLResponse(page)

    @app.get("/api/health")
    async def health() -> Response:
        return JSONResponse({"status": "ready", "system": about.system})

    @app.post("/api/reports")
    async def reports(request: Request) -> Response:
        if places.locked():
            cause = f"{MAX_QUEUE} studies are waiting already. Try again shortly."
            raise HTTPException(503, cause, {"Retry-After": "5"})
        async with places:
            upload = await read_upload(request)
            left = threading.Event()
            work = asyncio.wrap_future(worker.submit(_response, model, upload, left))
            # Once the body has been read, all that can still come is word that the client left.
            leaving = asyncio.ensure_future(request.receive())
            try:
                either: list[asyncio.Future[Any]] = [work, leaving]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                return work.result() if work.done() else Response(status_code=_CLIENT_LEFT)
            except InputError as error:
                raise HTTPException(422, str(error)) from error
            finally:
                # A study that still waits is dropped. One in hand stops after its present step.
                left.set()
                work.cancel()
                leaving.cancel()

    return app


def _response(model: ServedModel, upload: Upload, left: threading.Event) -> Response:
    report = model.report(upload, left)
    if report is None:
        return Response(status_code=_CLIENT_LEFT)
    id_ = " + ".join(file.name for file in upload.files)
    shown = study_record(id_, report, model.predictor.finding_names, files=())
    shown |= {"pictures": pictures_record(report), "is_lateral": LATERAL_ALONE in report.text}
    fields = report.to_dict()
    return JSONResponse({"report": report.text, **{k: fields[k] for k in _FIELDS}, "study": shown})
