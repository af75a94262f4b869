"""Checks a new GPU: whether it is right, how fast it is, and where the time goes.

    python tools/gpu_check.py --output=DIR [--minutes=8] [--checks NAME ...] [--work NAME ...]

It compares the encoders, the built-in model, training from pixels and every system with the CPU,
races the PyTorch twins, and profiles training. What matters most comes first, and each result is
written at once, so a run that is cut short still tells something. It needs the `cuda13` and `torch`
extras, but no TensorFlow, data or network. On a CPU the races are shrunk.
"""

import argparse
import functools
import multiprocessing
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent import futures
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import jax

from cxr_jax.base import devices
from cxr_jax.base.cores import cores
from cxr_jax.base.storage import write_json
from cxr_jax.encoders.families import families
from cxr_jax.models.decoders import systems
from tools import against_cpu

MAX_PROCESSES = 10  # each takes about 1 GB of the GPU
MARGIN_SECONDS = 20  # for starting and stopping
CHECKS_SHARE = 0.4  # of the time. The races get the rest, and what the checks leave
PROFILED_ROUNDS = 3
FIRST_CHECKS = (
    "dinov2",
    "builtin",
    "tuning",
    "classifier",
    "lm",
    "grounded",
    "lstm_attention",
    "vgg16",
)
CUDNN = "dinov2_cudnn"  # with cuDNN's kernel for attention, which the product does not ask for
WORK = (
    *("dinov2", "train", "lm_train", "lm_decode_16", CUDNN, "encode", "lm_decode_1"),
    *("pixel_train", "beam", "transformer_train", "transformer_beam"),
)
NOT_REACHED = "not reached"

Jobs = dict[str, Callable[[], dict]]


def all_checks() -> Jobs:
    in_jax = (name for name, family in families().items() if family.IN_JAX)
    checks = {name: functools.partial(against_cpu.check_encoder, name) for name in in_jax}
    checks |= {name: functools.partial(against_cpu.check_system, name) for name in systems()}
    checks |= {"builtin": against_cpu.check_builtin, "tuning": against_cpu.check_tuning}
    return dict.fromkeys(FIRST_CHECKS) | checks | {"classifier": against_cpu.check_classifier}


def race(name: str, output: Path) -> dict:
    from tools import benchmark  # the checks need not wait for PyTorch
    from tools.races.race import Course

    shrunk = jax.default_backend() == "cpu"
    course = Course(precision=devices.resolve_precision("auto"), shrunk=shrunk)
    kernel = "cudnn" if name == CUDNN else None
    attention = functools.partial(jax.nn.dot_product_attention, implementation=kernel)
    with mock.patch("jax.nn.dot_product_attention", attention):
        own = benchmark.WORK[name.removesuffix("_cudnn")](course)
        # torch.compile alone would take all the time.
        result = benchmark.run(own, course, 1 if shrunk else 3, compiled=False)
    if name.endswith("train"):
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        with jax.profiler.trace(output / "profile" / name, profiler_options=options):
            for _ in range(PROFILED_ROUNDS):
                own.ours()
    return result


def until(deadline: float, jobs: Jobs, processes: int) -> Iterator[tuple[str, dict]]:
    """Yields the results as they come. At the deadline, whatever still runs is stopped.

    Each process has a pool of its own, so one that aborts fails its own job and no other.
    """
    context, others = multiprocessing.get_context("spawn"), multiprocessing.active_children()
    waiting, idle, running = list(jobs), [], {}
    try:
        while (waiting or running) and (left := deadline - time.monotonic()) > 0:
            while waiting and len(running) < processes:
                name = waiting.pop(0)
                pool = idle.pop() if idle else futures.ProcessPoolExecutor(1, context)
                running[pool.submit(jobs[name])] = name, pool
            for future in futures.wait(running, left, futures.FIRST_COMPLETED).done:
                name, pool = running.pop(future)
                if error := future.exception():
                    yield name, {"failed": "".join(traceback.format_exception(error))}
                else:
                    idle.append(pool)
                    yield name, future.result()
    finally:
        for worker in set(multiprocessing.active_children()) - set(others):
            worker.kill()


def verdict(result: dict) -> tuple[bool, str]:
    if "failed" in result:
        return False, result["failed"]
    if "agrees" in result:
        rate = f"{result['per_second']['jax']:.1f} {result['unit']}/s"
        return result["agrees"], f"{rate}, {result['speedup']:.2f} times PyTorch's"
    right = all(error <= against_cpu.TOLERANCES[precision] for precision, error in result.items())
    return right, ", ".join(f"{precision} {error:.1e}" for precision, error in result.items())


def main(argv: list[str]) -> None:
    started, checks, on_cpu = time.monotonic(), all_checks(), jax.default_backend() == "cpu"
    precision = devices.resolve_precision("auto")
    work = [name for name in WORK if name != CUDNN or precision == "bfloat16"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--minutes", type=float, default=8)
    for flag, names in ("checks", list(checks)), ("work", work):
        parser.add_argument(f"--{flag}", nargs="*", choices=names, default=names)
    arguments, wrong = parser.parse_args(argv), []
    report = {
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "precision": precision,
        "errors": dict.fromkeys(arguments.checks, NOT_REACHED),
        "work": dict.fromkeys(arguments.work, NOT_REACHED),
    }
    write_json(arguments.output / "check.json", report)

    checks = {name: checks[name] for name in arguments.checks}
    races = {name: functools.partial(race, name, arguments.output) for name in arguments.work}
    seconds = 60 * arguments.minutes - MARGIN_SECONDS
    # Nearly all of a check's time is compiling, so they run side by side. A race runs alone.
    for section, jobs, share, processes in (
        ("errors", checks, CHECKS_SHARE if races else 1, 1 if on_cpu else cores()),
        ("work", races, 1, 1),
    ):
        for name, result in until(started + share * seconds, jobs, min(MAX_PROCESSES, processes)):
            report[section][name], (right, text) = result, verdict(result)
            write_json(arguments.output / "check.json", report)
            print(f"{'ok' if right else 'WRONG':5} {name}: {text}", flush=True)
            wrong += [name] * (not right)
    results = [*report["errors"].items(), *report["work"].items()]
    if late := [name for name, result in results if result == NOT_REACHED]:
        print(f"No result in time: {', '.join(late)}. Name them with --checks or --work.")
    if wrong:
        sys.exit(f"error: these failed, or differ from the CPU or their twin: {', '.join(wrong)}")
    if len(late) == len(results):
        sys.exit("error: nothing was checked")


if __name__ == "__main__":
    main(sys.argv[1:])
