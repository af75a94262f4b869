"""Parses the command line and hands over to one module of `cxr_jax.commands`.

Only the chosen command is imported, so `--help` is instant and `score` runs without JAX.
"""

import argparse
import atexit
import contextlib
import gc
import importlib
import io
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from types import ModuleType
from typing import Any

from cxr_jax import __version__
from cxr_jax.base.messages import InputError
from cxr_jax.base.plugins import load_plugin, shipped_configs

COMMANDS = {
    "predict": "write reports for X-ray files",
    "serve": "a local app: drop in an X-ray",
    "calibrate": "fit a model's probabilities and thresholds to your site; writes an export",
    "train": "prepare, encode, train and evaluate; resumes",
    "evaluate": "score a run and write its page",
    "score": "score anyone's predictions, beside blind controls",
    "label": "list the findings that reports assert; prints CSV",
    "compare": "one table of several runs and prediction files, with paired tests",
    "export": "write a small folder for inference only",
    "config": "print every key, with its value and meaning",
}


def command(name: str) -> ModuleType:
    return importlib.import_module(f"cxr_jax.commands.{name}")


def build_parser(names: Collection[str] = COMMANDS) -> argparse.ArgumentParser:
    """Builds the parser, with the flags of the named commands."""
    parser = argparse.ArgumentParser(
        prog="cxr-jax",
        description="Chest X-ray report generation. Research software, not a medical device.",
        epilog=f"Configs: {', '.join(shipped_configs())}.\n"
        "`cxr-jax config NAME` lists a config's keys, and the systems and encoders.\n"
        "Without a command, `train` runs: cxr-jax --config=demo:grounded",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        own = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in names:
            own.epilog = getattr(command(name), "OVERRIDES", "")
            command(name).flags(own.add_argument)
        if name != "label":
            purpose = "your code that registers a decoder, an encoder or a score; repeatable"
            own.add_argument("--plugin", action="append", metavar="MODULE_OR_FILE", help=purpose)
    return parser


def split_overrides(argv: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Returns the values of `--config.KEY=VALUE` by key, and the other words."""
    overrides, rest, words = {}, [], iter(argv)
    for word in words:
        if word.startswith("--config."):
            key, equals, value = word.removeprefix("--config.").partition("=")
            overrides[key] = value if equals else next(words, "")
        else:
            rest.append(word)
    return overrides, rest


def parse(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Returns the command's name, and the keyword arguments of its `run`."""
    argv = list(argv) or ["--help"]
    if argv[0].startswith("-") and argv[0] not in ("-h", "--help", "--version"):
        argv.insert(0, "train")
    takes_overrides = argv[0] in COMMANDS and hasattr(command(argv[0]), "OVERRIDES")
    overrides, rest = split_overrides(argv) if takes_overrides else ({}, argv)
    arguments = vars(build_parser(argv[:1]).parse_args(rest))
    if overrides:
        arguments["overrides"] = overrides
    return arguments.pop("command"), arguments


def main(argv: Sequence[str] | None = None) -> None:
    """Runs one command. Without `argv`, it takes the process's own arguments."""
    _use_utf8(may_restart=argv is None)
    if argv is None:  # the process is ours
        _collect_less()
    name, arguments = parse(sys.argv[1:] if argv is None else argv)
    with reporting_errors():
        for plugin in arguments.pop("plugin", None) or ():
            load_plugin(plugin)
        command(name).run(**arguments)


def _collect_less() -> None:
    """Collects garbage less often, since importing and tracing make many objects that last."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)  # and again as it exits


def _use_utf8(may_restart: bool) -> None:
    """Makes printing and file names independent of the locale."""
    if may_restart and sys.getfilesystemencoding() == "ascii":  # which is fixed once Python runs
        os.environ["PYTHONUTF8"] = "1"  # for the processes that this one starts
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """Ends with one message, and no traceback, on whatever the user can put right."""
    try:
        yield
    except InputError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        sys.exit(
            f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}"
        )
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
