"""Prints, for each system named, a training step's count of collectives, and any unordered."""

import itertools
import json
import re
import sys

import jax
from collectives import COLLECTIVE

from cxr_jax.base import devices
from cxr_jax.experiment import pick
from cxr_jax.training.step import Stepper, Training, no_totals
from tools.against_cpu import make_trial


def unordered(hlo):
    """Yields the pairs that communicate, in one computation, with neither waiting for the other."""
    communicating = set()  # a computation comes before its callers
    for name, body in re.findall(r"^(?:ENTRY )?(%\S+) [^\n]*\{$(.*?)^\}", hlo, re.M | re.S):
        before, own = {}, []
        for result, rest in re.findall(r"(%\S+)( = .*)", body):
            used = set(re.findall(r"%[\w.-]+", rest))
            before[result] = set().union(*(before.get(x, ()) for x in used), used.intersection(own))
            if re.search(COLLECTIVE, rest) or used & communicating:
                own.append(result)
        communicating |= {name} if own else set()
        yield from ((a, b) for a, b in itertools.combinations(own, 2) if a not in before[b])


def compiled_step(system):
    (experiment, batch), both = make_trial(system, {}), devices.all_devices()
    model = experiment.captioner
    stepper = Stepper(model, pick(Training, experiment.config.train), 1, 1.0)
    state = jax.eval_shape(lambda key: stepper.init(model.fresh_variables(key)), jax.random.key(0))
    state = jax.tree.map(lambda x: x.update(sharding=both.replicated), state)
    totals, key = both.replicate((no_totals(), jax.random.PRNGKey(0)))
    return stepper.lower(state, totals, both.shard(batch), key).compile().as_text()


if __name__ == "__main__":
    steps = map(compiled_step, sys.argv[1:])
    print(json.dumps([(len(re.findall(COLLECTIVE, hlo)), list(unordered(hlo))) for hlo in steps]))
