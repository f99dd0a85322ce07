"""`t.at` beside JAX's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnpu as npu
from tests.support import labels, nz_by_formula

X = jnp.asarray(labels((5, 20)))
KEYWORDS = [{"mode": "drop"}, {"mode": "clip"}, {"mode": "drop", "wrap_negative_indices": False}]


@pytest.mark.parametrize(
    "method", ["set", "add", "subtract", "multiply", "divide", "power", "min", "max", "apply"]
)
def test_every_update(method):
    value = jnp.negative if method == "apply" else 2.0
    for index in (np.s_[1:3, ::2], np.s_[np.array([4, 0]), 3:]):
        expected = getattr(X.at[index], method)(value)
        got = getattr(npu.tensor(X, "NZ").at[index], method)(value)
        np.testing.assert_allclose(got.data, nz_by_formula(np.asarray(expected), 16), 1e-6)


@pytest.mark.parametrize("keywords", KEYWORDS)
@pytest.mark.parametrize("index", [-1, 7, np.array([1, -1, 9]), (np.array([1, -2]), np.array([30, 2]))])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_indices_out_of_range(keywords, index, wrap):
    def both(x, index):
        return x.at[index].add(100, **keywords), x.at[index].get(fill_value=-5, **keywords)

    for got, expected in zip(wrap(both)(npu.tensor(X, "NZ"), index), wrap(both)(X, index), strict=True):
        np.testing.assert_array_equal(got, expected)
