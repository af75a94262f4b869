"""Runs the user's own code: config files, and plugins that register parts.

Only a flag or an installed entry point names such code. A stored file never does.
"""

import functools
import importlib
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError
from cxr_jax.base.storage import fingerprint

ENTRY_POINTS = "cxr_jax.plugins"
ADVICE = "If it comes from a plugin, name that with --plugin=MODULE_OR_FILE"
_FILE_PREFIX = "cxr_jax_file_"
_started: set[str] = set()  # a plugin may itself look up a part, which asks for the plugins


def shipped_configs() -> dict[str, Path]:
    """Returns the config files by name. A wheel has them in the package, and a clone beside it."""
    package = Path(__file__).parent.parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def load_plugin(name: str) -> None:
    """Runs a file, or imports a module."""
    is_file = name.endswith(".py") or Path(name).is_file()
    guarded(name, lambda: run_file(Path(name)) if is_file else importlib.import_module(name))


def load_installed() -> None:
    """Loads the plugins that installed packages declare as entry points."""
    for entry in _entry_points():
        if entry.value not in _started:
            _started.add(entry.value)
            guarded(f"the installed plugin {entry.name}", entry.load)


def run_file(path: Path) -> types.ModuleType:
    """Runs a file as a module, which stays known since dataclasses look up a class's own."""
    module = types.ModuleType(_FILE_PREFIX + fingerprint(path.resolve()))
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def guarded(name: object, call: Callable[[], Any], what: str = "") -> Any:
    """Turns whatever the user's code raises into one message."""
    try:
        return call()
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame.lineno for frame in frames if Path(frame.filename) == Path(str(name))]
        where = f"{name}, line {own[-1]}" if own else name
        raise InputError(f"{where}: {what}failed with {type(error).__name__}: {error}") from error


def origin(part: type) -> str | None:
    """Returns the module or file name of the plugin that defines a class. None if built in."""
    if part.__module__.startswith(_FILE_PREFIX):
        return Path(str(sys.modules[part.__module__].__file__)).name
    return None if part.__module__.startswith("cxr_jax.") else part.__module__


@functools.cache
def _entry_points() -> list[Any]:
    from importlib import metadata  # `--help` has no use for it

    return list(metadata.entry_points(group=ENTRY_POINTS))
