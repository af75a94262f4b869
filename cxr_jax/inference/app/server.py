"""The app's routes. One thread runs the model, and requests wait their turn for it."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response

from cxr_jax.base.errors import InputError
from cxr_jax.inference.app.access import refusal
from cxr_jax.inference.app.model import ServedModel
from cxr_jax.inference.app.samples import unseen_phantoms
from cxr_jax.inference.app.uploads import MAX_UPLOAD, Upload, read_upload
from cxr_jax.reporting.pages import render
from cxr_jax.reporting.records import pictures_record, study_record, to_base64

MAX_QUEUE = 32  # requests, with the one in hand
_CLIENT_LEFT = 499  # nginx's status, which nobody receives
_FIELDS = (
    *("status", "findings", "indeterminate", "not_assessed", "unsupported", "located"),
    *("probabilities", "thresholds", "warnings", "notice"),
)
_HEADERS = {
    "Cache-Control": "no-store",  # a browser's cache is on disk
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def make_app(model: ServedModel, host: str, allowed: Collection[str] = ()) -> FastAPI:
    """Ready to answer: the model has been compiled, on a phantom."""
    # FastAPI's own documentation pages would load scripts from another host.
    app = FastAPI(openapi_url=None)
    page = _page(model)
    model.report(Upload(files=(unseen_phantoms()["normal"],)), threading.Event())
    worker, places = ThreadPoolExecutor(1), asyncio.Semaphore(MAX_QUEUE)

    @app.middleware("http")
    async def check_resumable(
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
        return JSONResponse({"status": "ready", "system": model.system})

    @app.post("/api/reports")
    async def reports(request: Request) -> Response:
        if places.locked():
            cause = f"{MAX_QUEUE} studies are waiting already; try again shortly"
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
    shown = study_record(id_, report, model.finding_names, files=())
    shown["pictures"] = pictures_record(report, report.previews)
    fields = report.to_dict()
    return JSONResponse({"report": report.text, **{k: fields[k] for k in _FIELDS}, "study": shown})


def _page(model: ServedModel) -> str:
    phantoms = unseen_phantoms() if model.synthetic else {}
    return render(
        "app.html",
        model.finding_names,
        model.notice,
        {"system": model.system, "max_upload": MAX_UPLOAD, "sensitivity": model.sensitivity},
        system=model.system,
        context=model.context,
        samples=[(drawn, file.name, to_base64(file.content)) for drawn, file in phantoms.items()],
    )
