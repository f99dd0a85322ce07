"""Small gathers and writes on large tiled tensors, beside the same on plain arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnpu as npu
from tests.support import assert_same_bits, labels

ROWS, PAIRS = np.array([[7, -1], [0, 7]]), np.array([2, 0])
CASES = {
    "rows": ((3, 200, 37), "NZ", lambda t: t.reshape(600, 37), ROWS),
    "rows of a view": ((3, 200, 37), "NZ", lambda t: t[:, 5:190], np.s_[PAIRS, ROWS]),
    "rows after a slice": ((3, 200, 37), "NZ", lambda t: t, np.s_[1:, ROWS]),
    "columns": ((200, 190), "NZ", lambda t: t.T, ROWS),
    "arrays apart": ((3, 20, 30, 9), "5HD", lambda t: t, np.s_[PAIRS, 3:, ROWS]),
    "a scalar and an array": ((20, 20, 7, 7), "FRACTAL_Z", lambda t: t, np.s_[:3, np.array(4), PAIRS]),
    "a box": ((200, 190), "NZ", lambda t: t, np.s_[13:21, 5:105]),
    "a transposed box at the edge": ((3, 200, 137), "NZ", lambda t: t.mT, np.s_[1:, 90:, 141:]),
    "a box with gaps": ((200, 190), "NZ", lambda t: t, np.s_[13:21, 5:105:3]),
    "whole rows as a box": ((200, 190), "NZ", lambda t: t, np.s_[13:21]),
}


@pytest.mark.parametrize(("shape", "format", "view", "index"), CASES.values(), ids=CASES)
def test_values_and_gradients_are_those_of_a_plain_tensor(shape, format, view, index):
    @jax.jit
    def run(t):
        part = view(t)[index].to_array()
        written = [
            view(t).at[index].add(part).base,
            view(t).at[index].divide(2).base,
            view(t).at[index].set(-1).base,
        ]
        return part, *written, jax.grad(lambda t: (view(t).at[index].add(part)[index] ** 2).sum())(t)

    x = labels(shape) % 97
    (part, *tiled), (expected, *plain) = run(npu.tensor(x, format)), run(npu.tensor(x))
    assert_same_bits(part, expected)
    for ours, theirs in zip(tiled, plain, strict=True):
        assert_same_bits(ours.data, npu.to_physical(np.asarray(theirs), format))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("keywords", [{"mode": "drop", "wrap_negative_indices": False}, {"mode": "clip"}, {}])
def test_slots_out_of_range(dtype, keywords):
    def run(cache, slots, tokens):
        slots = cache.reshape(-1, 40).at[slots]
        return slots.set(tokens, **keywords), slots.get(**keywords | {"mode": keywords.get("mode", "fill")})

    x, slots = jnp.asarray(labels((9, 48, 40)) % 97, dtype), np.array([5, -1, 432, 300, -999])
    ours, theirs = (jax.jit(run)(cache, slots, -x[0, :5]) for cache in (npu.tensor(x, "NZ"), x))
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(np.float32(got), np.float32(expected))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"])
def test_no_scratch_of_the_tensors_size(dtype):
    t, rows = jax.eval_shape(lambda: npu.zeros((4096, 1024), dtype, format="NZ")), np.arange(8)
    for work in (
        lambda t, rows: (t, t[rows]),
        lambda t, rows: t.at[rows].set(1),
        lambda t, _: t.at[5:13, 9:109].set(1),
    ):
        memory = jax.jit(work, donate_argnums=0).lower(t, rows).compile().memory_analysis()
        assert memory.temp_size_in_bytes < t.nbytes / 16
