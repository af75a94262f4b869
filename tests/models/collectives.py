"""Prints what four devices exchange in a sharded language model's gradient, and unconstrained."""

import json
import math
import re

import jax
import numpy as np

from cxr_jax.base.devices import Devices
from cxr_jax.models.language_model import LanguageModel
from cxr_jax.models.llama import FROZEN, Llama

COLLECTIVE = r" = (.*?) (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)\("


def read(llama, ids):
    return llama.logits(llama(llama.embed(ids), ids > 0)[0], llama.head(np.arange(100)))


def exchanged(rows, constrained):
    """Counts the values that each kind of collective gives. A scanned block counts once."""
    lm, four = LanguageModel("random"), Devices(jax.devices())
    llama = Llama(lm.net, rank=2, remat=True, shard=constrained)
    frozen = {name: four.spread(x) for name, x in lm.weights(np.float32)}
    ids = four.shard(np.ones((rows, 16), np.int32))
    shapes = jax.eval_shape(lambda x: llama.init(jax.random.key(0), x, method=read), ids)["params"]
    params = four.replicate(jax.tree.map(lambda x: np.zeros(x.shape, "f"), shapes))

    def loss(params, frozen, ids):
        return (llama.apply({"params": params, FROZEN: frozen}, ids, method=read) ** 2).sum()

    program = jax.jit(jax.grad(loss)).lower(params, frozen, ids).compile().as_text()
    counts = {}
    for results, kind in re.findall(COLLECTIVE, program):
        for shape in re.findall(r"\[([\d,]+)\]", results):
            counts[kind] = counts.get(kind, 0) + math.prod(map(int, shape.split(",")))
    return counts


if __name__ == "__main__":
    print(json.dumps([exchanged(512, True), exchanged(512, False)]))
