"""For the tests of the app: a server on this computer, and a model whose answers are known."""

import contextlib
import socket
import threading

import httpx
import uvicorn
from page_kit import CAREFUL, GREY, NAMES, careful_report, make_report, withheld_report

from cxr_jax.base.errors import InputError
from cxr_jax.inference.app.server import make_app
from cxr_jax.reporting.report import NOTICE


class InventedModel:
    """It refuses a file named cut, withholds a hip, and waits while it is not `free`."""

    system, finding_names, notice, sensitivity, synthetic = "invented", NAMES, NOTICE, 0.5, True

    context = ()

    def __init__(self):
        self.uploads, self.free, self.held = [], threading.Event(), threading.Event()
        self.free.set()

    def report(self, upload, left):
        self.uploads.append(upload)
        self.left = left
        if not self.free.is_set():
            self.held.set()
            self.free.wait(300)
        names = [file.name for file in upload.files]
        if "cut" in names:
            raise InputError("cut: the file is cut short")
        views = dict.fromkeys(("images", "previews"), (GREY,) * len(names))
        if "hip" in names and upload.guards:
            return withheld_report(**views)
        if upload.indication:
            return make_report(unsupported=("small effusion .",), **views)
        level = upload.sensitivity or self.sensitivity
        return careful_report(text=f"Of {' and '.join(names)} at {level}.\n{CAREFUL}", **views)


@contextlib.contextmanager
def serving(model):
    app = uvicorn.Server(uvicorn.Config(make_app(model, "127.0.0.1"), log_config=None))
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
