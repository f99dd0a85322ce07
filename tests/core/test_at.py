"""`t.at` beside JAX's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnpu as npu
from tests.support import assert_same_bits, labels, nz_by_formula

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


BIG = 2**24 + 1  # float32 cannot hold it
PICKS = {"a slice": np.s_[3:4], "an array": np.array([3])}


@pytest.mark.parametrize("index", PICKS.values(), ids=PICKS)
@pytest.mark.parametrize(
    ("dtype", "old", "method", "value", "new"),
    [
        ("int32", 8, "multiply", 0.5, 4),
        ("int32", 8, "divide", 0.5, 16),
        ("int32", 9, "power", 0.5, 3),
        ("int32", 2, "power", -1, 0),
        ("int32", 8, "subtract", 0.5, 7),
        ("int32", -7, "divide", 2, -3),
        ("int32", 8, "divide", 0, 2**31 - 1),  # an infinity, saturated
        ("int32", -8, "divide", 0, -(2**31)),
        ("int32", 3 * BIG, "divide", 3, BIG),
        ("int32", BIG, "add", 2.0, BIG + 2),
        ("int32", BIG, "max", 0.5, BIG),
        ("int8", 100, "min", np.int32(300), 100),
        ("int8", 100, "divide", np.int32(256), 0),
        ("uint8", 5, "add", np.float32(-1), 4),
    ],
)
def test_arithmetic_on_integers_loses_no_operand_and_no_other_row(index, dtype, old, method, value, new):
    x = np.full((5, 2), BIG if dtype == "int32" else 99, dtype)
    x[3] = old
    expected = x.copy()
    expected[3] = new

    def update(t, value):
        return getattr(t.at[index], method)(value)

    for run in (update, jax.jit(update)):
        assert_same_bits(run(npu.tensor(x, "NZ"), value), expected)


def test_a_repeated_index_applies_each_fraction():
    assert npu.tensor([8, 8]).at[np.array([0, 0])].multiply(0.5).tolist() == [2, 8]
    assert npu.tensor([8, 8]).at[np.array([0, 0])].add(0.5).tolist() == [9, 8]


@pytest.mark.parametrize("method", ["divide", "power"])
def test_subnormal_values_that_are_not_picked_stay(method):
    x = np.array([4, 1e-40, -1e-45], np.float32)
    assert_same_bits(getattr(npu.tensor(x).at[np.array([0])], method)(1.0), x)


@pytest.mark.parametrize("method", ["multiply", "divide", "power"])
@pytest.mark.parametrize("rows", [5, 1024], ids=["small", "large"])
def test_unique_indices_give_the_gradient_of_a_factor(method, rows):
    x, ids = jnp.asarray(labels((rows, 20)) % 7 + 1), np.array([4, 0])

    def loss(v, t):
        return jnp.asarray(getattr(t.at[ids], method)(v, unique_indices=True)).sum()

    gradient = jax.jit(jax.grad(loss))
    np.testing.assert_allclose(gradient(X[:2] / 20, npu.tensor(x, "NZ")), gradient(X[:2] / 20, x), 1e-5)
