"""Writes matrix products in the forms for which XLA has its best CPU kernels.

Autodiff's form of a weight's gradient gets a kernel of half the speed. And XLA uses a CPU's
bfloat16 instructions only for a float32 result: asked for bfloat16, it widens the operands.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

FEW_ROWS = 64
alone = jax.lax.optimization_barrier  # keeps XLA from fusing or rewriting across a value


def einsum(spec: str, a: Array, b: Array) -> Array:
    """Computes `jnp.einsum`, for a `spec` with an output and no letter in one array alone."""
    if jax.default_backend() == "cpu" and a.dtype == b.dtype:
        return _einsum(spec, a, b)
    return jnp.einsum(spec, a, b)


def matmul(
    x: Float[Array, "*rows inputs"], kernel: Float[Array, "inputs outputs"], *_: Any, **__: Any
) -> Float[Array, "*rows outputs"]:
    """Multiplies by a kernel, which goes on the left for one word of a few texts.

    A CPU repacks the right operand at each call. The transpose is taken once, before the loop.
    """
    if jax.default_backend() == "cpu" and x.shape[1:-1] == (1,) and len(x) <= FEW_ROWS:
        return alone(einsum("oi,ri->or", alone(kernel.T), x[:, 0])).T[:, None]
    return einsum("...i,io->...o", x, kernel)


Dense = functools.partial(nn.Dense, dot_general=matmul)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _einsum(spec: str, a: Array, b: Array) -> Array:
    return jnp.einsum(spec, a, b, preferred_element_type=jnp.float32).astype(a.dtype)


def _backward(spec: str, operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    (a, b), (of_a, of_b, out) = operands, spec.replace("->", ",").split(",")
    if a.ndim == b.ndim == 2 and len(a) <= FEW_ROWS:  # the kernel goes on the left here too
        for_a = alone(_einsum(f"{of_b},{out}->{of_a[::-1]}", b, cotangent)).T
    else:
        for_a = _einsum(f"{out},{of_b}->{of_a}", cotangent, b)
    if b.ndim == 2 and cotangent.size < a.size:  # the smaller goes first, to be transposed
        return for_a, alone(alone(_einsum(f"{out},{of_a}->{of_b[::-1]}", cotangent, a)).T)
    return for_a, _einsum(f"{of_a},{out}->{of_b}", a, cotangent)


_einsum.defvjp(lambda spec, a, b: (_einsum(spec, a, b), (a, b)), _backward)
