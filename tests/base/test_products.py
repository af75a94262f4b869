import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cxr_jax.base.products import einsum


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
