"""For the tests of the app: a server on this computer, and a model whose answers are known."""

import contextlib
import dataclasses
import socket
import threading

import httpx
import uvicorn
from page_kit import NAMES, careful_report, decoder_report, withheld_report

from cxr_jax.base.messages import InputError
from cxr_jax.data.read_study import LATERAL_ALONE
from cxr_jax.inference.app import Upload, make_app
from cxr_jax.reporting.report import NOTICE


class InventedPredictor:
    """It refuses a file named cut, withholds a hip, and waits while it is not `free`."""

    system, finding_names, notice, sensitivity, context = "invented", NAMES, NOTICE, 0.5, ()

    def __init__(self):
        self.uploads, self.free, self.held = [], threading.Event(), threading.Event()
        self.free.set()

    def read(self, files, context, guards, previews):
        self.uploads.append(Upload(files=files, context=context, guards=guards))
        return self.uploads[-1]

    def unused(self, contexts):
        return ""

    def encode(self, upload):
        return upload

    def write(self, upload, sensitivity):
        if not self.free.is_set():
            self.held.set()
            self.free.wait(300)
        names = [file.name for file in upload.files]
        if "cut" in names:
            raise InputError("cut: the file is cut short")
        if "hip" in names and upload.guards:
            return withheld_report()
        if upload.context.indication:
            return decoder_report(unsupported=("small effusion .",))
        report = careful_report({"effusion": 0.8}, unassessed=["edema"], views=len(names))
        about = f"FINDINGS:\nOf {' and '.join(names)} at {sensitivity or self.sensitivity}. "
        text = report.text.replace("FINDINGS:\n", about)
        return dataclasses.replace(report, text=f"{LATERAL_ALONE}\n" * (names == ["side"]) + text)


@contextlib.contextmanager
def serving(predictor):
    app = uvicorn.Server(uvicorn.Config(make_app(predictor, "127.0.0.1"), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=app.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=address, trust_env=False, timeout=300) as client:
                yield client
        finally:
            app.should_exit = True
            thread.join()
