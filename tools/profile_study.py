"""Prints a training step's top operations, its share of the peak and its wait for input.

    python tools/profile_study.py --config=FILE[:SYSTEM] [--config.KEY=VALUE ...] [--steps=N]

It reads the data as a run would, trains for a few steps at the reports' median length, and keeps
nothing but the cached features. Run it on an idle machine.
"""

import argparse
import dataclasses
import functools
import math
import re
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from cxr_jax.base import cpu, devices
from cxr_jax.base.compilation import use_compilation_cache
from cxr_jax.cli import reporting_errors, split_overrides
from cxr_jax.config import load_config, override
from cxr_jax.experiment import Setup
from cxr_jax.store.folder import RunFolder
from cxr_jax.training.corpus import load_corpus, with_context, with_reports
from cxr_jax.training.decoder import make_trainer
from cxr_jax.training.job import initial_variables
from cxr_jax.training.planning import plan_experiment
from cxr_jax.training.step import no_totals
from tools import top_ops

WARM_UP_STEPS = 2
SCOPES = re.compile(
    r"\b(optimizer|loss|weight_gradients|attention|recurrence|feed_forward|readout|logits|word"
    r"|keys_and_values|projector|features)\b"
)


def product_flops(jaxpr: Jaxpr) -> float:
    """Counts the matrix products' operations. XLA's own count takes a loop's body only once."""
    total = 0.0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * terms * equation.outvars[0].aval.size
        inner = sum(map(product_flops, jaxprs_in_params(equation.params)))
        total += inner * equation.params.get("length", 1)
    return total


def peak_flops(dtype) -> float:
    """Returns the rate of one large product on each device."""
    local, n = devices.local_devices(), 2048 if jax.default_backend() == "cpu" else 8192
    square = local.jit_rows(lambda x, y: jax.numpy.matmul(y, x, preferred_element_type="float32"))
    x, y = (
        local.replicate(np.ones((n, n), dtype)),
        local.shard(np.ones((local.round_up(n), n), dtype)),
    )
    times = [time.perf_counter()]
    for _ in range(6):
        square(x, y).block_until_ready()
        times.append(time.perf_counter())
    return jax.process_count() * 2 * y.size * n / np.diff(times).min()


def describe_operations(program: str) -> dict[str, str]:
    """Returns the part of the model and the kind of each of a compiled program's operations."""
    names = {}
    for name, line in re.findall(r"^\s*(?:ROOT )?%(\S+) = (.*)", program, re.MULTILINE):
        source = "".join(re.findall(r'op_name="([^"]*)"', line))
        is_product = source.endswith("dot_general") or " dot(" in line
        kind = "exchange" if "all-reduce" in name else "products" if is_product else "elementwise"
        names[name] = f"{(SCOPES.findall(source) or ['other'])[-1]}: {kind}"
    return names


def study(config, steps: int, top: int, folder: Path) -> None:
    setup = Setup(config)
    cpu.use_one_device(setup.decoder_class.ONE_CPU_DEVICE)
    corpus = load_corpus(setup, RunFolder(folder))
    experiment, everywhere = plan_experiment(setup, corpus, []), devices.all_devices()
    parts = (with_reports(with_context(experiment, part)) for part in (corpus.train, corpus.val))
    trainer = make_trainer(experiment, *parts)
    feed, stepper = trainer.train_batches, trainer.stepper
    length = int(np.percentile(feed.examples.buckets, 50, method="nearest"))
    trainer = dataclasses.replace(trainer, train_batches=functools.partial(feed, length=length))
    variables = initial_variables(experiment.model, corpus.train, config.seed)
    state = everywhere.replicate(jax.device_get(jax.jit(stepper.init)(variables)))

    totals, key = everywhere.replicate((no_totals(), np.zeros(2, np.uint32)))
    inputs = state, totals, everywhere.shard(next(feed(np.random.default_rng(0), 0, length))), key
    jaxpr = jax.make_jaxpr(stepper.train_step)(*inputs, experiment.frozen(everywhere)).jaxpr
    flops = product_flops(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0])
    names = describe_operations(stepper.lower(*inputs).compile().as_text())

    state, _ = jax.block_until_ready(trainer.run_epoch(state, 1, WARM_UP_STEPS))
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, profiler_options=options):
        jax.block_until_ready(trainer.run_epoch(state, 1, steps))
    rate, peak = flops / top_ops.report(folder, top, names), peak_flops(experiment.dtype)
    print(f"Products: {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of the peak of {peak / 1e9:.0f}")
    print(f"A step has {feed.batch_size} texts of {length} tokens. Devices: {everywhere.mesh.size}")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--config", required=True, metavar="FILE[:SYSTEM]")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--top", type=int, default=10)
    overrides, rest = split_overrides(argv)
    arguments = parser.parse_args(rest)
    cpu.tune()
    use_compilation_cache()
    with reporting_errors(), tempfile.TemporaryDirectory() as folder:
        config = override(load_config(arguments.config)[0], overrides)
        study(config, max(1, arguments.steps), arguments.top, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
