import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cxr_jax.base.products import FEW_ROWS, einsum, matmul


@pytest.mark.parametrize(
    ("spec", "shapes"),
    [("...i,io->...o", [(2, 3, 4), (4, 5)]), ("hqk,hkd->hqd", [(2, 3, 4), (2, 4, 5)])],
)
def test_a_bfloat16_product_and_its_gradients_are_the_usual_ones(spec, shapes):
    rng = np.random.default_rng(0)
    operands = [jnp.asarray(rng.integers(-3, 4, shape), jnp.bfloat16) for shape in shapes]

    def outputs(product):
        result, pullback = jax.vjp(lambda *both: product(spec, *both), *operands)
        return result, *pullback(jnp.sign(result))

    for ours, theirs in zip(outputs(einsum), outputs(jnp.einsum), strict=True):
        assert ours.dtype == jnp.bfloat16
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("rows", [(3,), (3, 1), (3, 2), (FEW_ROWS + 1, 1)])
@pytest.mark.parametrize("kernel", [(4, 5), (5, 4), (4, 4)])
def test_each_form_of_a_product_gives_the_usual_result_and_gradients(rows, kernel):
    rng = np.random.default_rng(0)
    operands = [np.float32(rng.integers(-3, 4, shape)) for shape in ((*rows, kernel[0]), kernel)]

    def outputs(product):
        result, pullback = jax.vjp(product, *operands)
        return result, *pullback(jnp.sign(result))

    for ours, theirs in zip(jax.jit(lambda: outputs(matmul))(), outputs(jnp.matmul), strict=True):
        np.testing.assert_array_equal(ours, theirs)
