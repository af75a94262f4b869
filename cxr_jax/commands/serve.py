"""Runs a local app that takes a study's X-rays and shows the report."""

import importlib.util
import os
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from cxr_jax.base.messages import InputError, say, warn
from cxr_jax.commands.shared import DECODE_KEYS, MODEL, AddFlag
from cxr_jax.inference.app_access import allowed_name, is_loopback
from cxr_jax.inference.predictor import Predictor
from cxr_jax.store.hub import BUILTIN

OVERRIDES = DECODE_KEYS


def flags(add: AddFlag) -> None:
    add("--workdir", type=Path, default=BUILTIN, metavar="RUN", help=f"{MODEL}; default: {BUILTIN}")
    add("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    add("--host", default="127.0.0.1", help="default: 127.0.0.1, for this computer alone")
    proxy = "the name in the browser's address, if a proxy stands before the app; may be repeated"
    add("--allow_host", action="append", default=[], metavar="NAME", help=proxy)


def run(
    workdir: Path,
    port: int,
    host: str,
    allow_host: Sequence[str] = (),
    overrides: Mapping[str, str] | None = None,
) -> None:
    allowed = [allowed_name(name) for name in allow_host]
    if not all(map(importlib.util.find_spec, ("fastapi", "python_multipart", "uvicorn"))):
        raise InputError("The app needs the extra `serve`. In a clone, run pip install '.[serve]'.")
    import uvicorn

    from cxr_jax.inference.app import make_app

    # The port first, so that a taken one is refused before the model loads.
    with _listen(host, port) as listener:
        predictor = Predictor(workdir, overrides or {})
        if not is_loopback(host):
            warn(f"The app has no login or encryption. Whoever can reach {host} can use it.")
        if allowed:
            warn(f"The app has no login. Whoever the proxy lets reach {allowed[0]} can use it.")
        say("Compiling the model")
        app = make_app(predictor, host, allowed)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, log_level="warning"))
        name = f"[{host}]" if ":" in host else host
        say(f"{predictor.notice}.")
        say(f"Open http://{name}:{listener.getsockname()[1]}/ in a browser. Ctrl-C stops the app.")
        server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError(f"--port={port}: there is no such port. Choose one from 0 to 65535.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host={host}: no such address is known. Try 127.0.0.1.") from error
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"{host}:{port}: {cause}. Choose another --port or --host.") from error
