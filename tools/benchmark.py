"""Races the product against PyTorch twins of the same models. Run it on an idle machine.

    pip install -e ".[torch]" && python tools/benchmark.py [--precision=bfloat16] [--json]

Each twin first finds its best batch size, threads and compilation, and must give the product's
outputs. The two then take turns, and their medians are compared.
"""

import argparse
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import jax
import torch

from cxr_jax.base import cpu, devices
from cxr_jax.base.compilation import use_compilation_cache
from cxr_jax.base.cores import cores
from tools.races import encoders, lm, tuning
from tools.races.decoders import LSTM, TRANSFORMER, Races
from tools.races.race import Course, Race, measure, seconds

WORK = {
    "encode": encoders.vgg16,
    "dinov2": encoders.dinov2,
    "train": lambda course: Races(LSTM, course).train(),
    "beam": lambda course: Races(LSTM, course).beam(),
    "transformer_train": lambda course: Races(TRANSFORMER, course).train(),
    "transformer_beam": lambda course: Races(TRANSFORMER, course).beam(),
    "pixel_train": tuning.pixel_train,
    "lm_train": lambda course: lm.Races(course).train(),
    "lm_decode_1": lambda course: lm.Races(course).decode(1),
    "lm_decode_16": lambda course: lm.Races(course).decode(16),
}


def peak_gflops(course: Course) -> float:
    """Returns the better library's rate on one large product."""
    n = 2048 if course.device == "cpu" else 8192
    x = jax.random.normal(jax.random.key(0), (n, n), course.precision)
    y = torch.randn(n, n, dtype=getattr(torch, course.precision), device=course.device)
    multiply = jax.jit(
        devices.without_tf32(lambda x: jax.numpy.matmul(x, x, preferred_element_type="float32"))
    )
    runners = lambda: multiply(x).block_until_ready(), lambda: (y @ y)[0, 0].item()
    return 2 * n**3 / min(seconds(each, 0) for each in runners for _ in range(5)) / 1e9


def run(race: Race, course: Course, repeats: int, compiled: bool) -> dict:
    # On a GPU, float32 would otherwise be TF32 in PyTorch's convolutions.
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    result = measure(race, course, repeats, compiled)
    if course.shrunk:
        return result
    peak = peak_gflops(course)
    reached = race.flops / race.items * result["per_second"]["jax"] / 1e9
    return result | {"peak_gflops": peak, "share_of_peak": reached / peak}


def describe(name: str, result: dict) -> str:
    rates, unit = result["per_second"], result["unit"]
    lines = [
        f"{name}: {rates['jax']:.1f} against {rates['torch']:.1f} {unit}/s, "
        f"{result['speedup']:.2f}x " + "({:.2f} to {:.2f})".format(*result["speedup_range"]),
        f"  the first call took {result['compile_seconds']:.0f} s more",
    ]
    if peak := result.get("peak_gflops"):
        lines[-1] += f"; {result['share_of_peak']:.0%} of the matmul peak of {peak:.0f} GFLOP/s"
    lines += [
        f"  {'*' if form == result['torch_form'] else ' '} PyTorch {form}: "
        f"{heat['speedup']:.2f}x in its heat, differs by {heat['error']:.1e}"
        for form, heat in result["heats"].items()
    ]
    return "\n".join(lines)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--eager", nargs="*", choices=WORK, help="skip torch.compile: for this work, or for all"
    )
    parser.add_argument("--precision", choices=devices.PRECISIONS, default="float32")
    arguments, work = parser.parse_args(argv), {}
    cpu.tune()  # PyTorch shares the process, and so the allocator's settings
    use_compilation_cache()
    course = Course(precision=arguments.precision)
    device = f"{jax.devices()[0].device_kind}, {cores()} CPU cores"
    log = sys.stderr if arguments.json else sys.stdout
    print(f"{device}, {course.precision}", file=log)
    eager = () if arguments.eager is None else arguments.eager or WORK
    for name in arguments.work:
        work[name] = run(WORK[name](course), course, arguments.repeats, name not in eager)
        print(describe(name, work[name]), file=log, flush=True)
    if arguments.json:
        report = {
            "speedup": {name: round(result["speedup"], 3) for name, result in work.items()},
            "device": device,
            "precision": course.precision,
            "versions": {"jax": jax.__version__, "torch": torch.__version__},
            "work": work,
        }
        print(json.dumps(report, indent=1))
    if wrong := [name for name, result in work.items() if not result["agrees"]]:
        sys.exit(f"error: the twin's outputs differ from the product's: {', '.join(wrong)}")


if __name__ == "__main__":
    main(sys.argv[1:])
