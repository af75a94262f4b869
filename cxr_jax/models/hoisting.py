"""A scan whose weight gradients are computed once, after the backward loop.

Autodiff adds each step's share to every weight's gradient inside the loop: a thin matmul and a
pass over the whole array, for every word. Here the loop records only what went into each layer and
the cotangent of what came out, and one large product does the rest.

A layer is a pytree of its weights, with two methods. `layer(x)` applies it to one step's input.
`layer.gradient(xs, cotangents)` takes those of all steps, and gives a layer of gradients.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from cxr_jax.base.products import einsum, matmul

Layers = dict[str, Any]
Cell = Callable[[Layers, PyTree, PyTree, Array], tuple[PyTree, Array]]


class Linear(NamedTuple):
    """A layer that multiplies by a kernel."""

    kernel: Float[Array, "inputs outputs"]

    def __call__(self, x: Float[Array, "batch inputs"]) -> Float[Array, "batch outputs"]:
        return matmul(x, self.kernel)

    def gradient(self, xs: Array, cotangents: Array) -> "Linear":
        return Linear(einsum("tbi,tbo->io", xs, cotangents))


@jax.custom_vjp
def _tap(result: Array, tap: Array) -> Array:
    """Returns the result as it is. The tap's gradient is the result's cotangent."""
    return result


_tap.defvjp(lambda result, _: (result, None), lambda _, cotangent: (cotangent, cotangent))


def hoisted_scan(
    cell: Cell, layers: Layers, constants: PyTree, state: PyTree, inputs: Array
) -> Array:
    """Returns the outputs of `cell(layers, constants, state, input)` along axis 0.

    The cell must apply each layer once. `constants` get no gradient.
    """

    def tapped_step(layers: Layers, constants: PyTree, state: PyTree, step: PyTree) -> PyTree:
        x, taps = step
        operands, results = {}, {}

        def apply(name: str, operand: Array) -> Array:
            if name in operands:
                raise ValueError(f"a step of hoisted_scan applied the layer {name!r} twice")
            operands[name], results[name] = operand, layers[name](operand)
            return _tap(results[name], taps[name]) if taps else results[name]

        tapped = {name: functools.partial(apply, name) for name in layers}
        state, output = cell(tapped, constants, state, x)
        return state, (output, operands, results)

    @jax.custom_vjp
    def scan(layers: Layers, constants: PyTree, state: PyTree, inputs: Array) -> Array:
        step = functools.partial(tapped_step, layers, constants)
        return jax.lax.scan(step, state, (inputs, None))[1][0]

    def forward(layers: Layers, constants: PyTree, state: PyTree, inputs: Array) -> PyTree:
        step = functools.partial(tapped_step, layers, constants)

        def run(state: PyTree, inputs: Array, taps: PyTree) -> PyTree:
            return jax.lax.scan(step, state, (inputs, taps))[1]

        taps = jax.tree.map(jnp.zeros_like, jax.eval_shape(run, state, inputs, None)[2])
        outputs, pullback, operands = jax.vjp(
            lambda *a: run(*a)[:2], state, inputs, taps, has_aux=True
        )
        return outputs, (layers, pullback, operands)

    def backward(saved: PyTree, d_outputs: Array) -> PyTree:
        layers, pullback, operands = saved
        d_state, d_inputs, d_results = pullback(d_outputs)
        with jax.named_scope("weight_gradients"):
            d_layers = {
                name: layer.gradient(operands[name], d_results[name])
                for name, layer in layers.items()
            }
        return d_layers, None, d_state, d_inputs

    scan.defvjp(forward, backward)
    return scan(layers, constants, state, inputs)
