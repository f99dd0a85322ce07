"""Small gathers and writes on large tiled tensors, beside the same on plain arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnpu as npu
from tests.support import assert_same_bits, labels, random_bits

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
    "matrices of a reshaped view": (
        (9, 8, 5, 48),
        "NZ",
        lambda t: t.reshape(9, 8, 10, 24),
        np.s_[PAIRS, ROWS],
    ),
    "a column": ((2000, 1), "NZ", lambda t: t, ROWS),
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


def with_dirty_padding(x, format):
    t = npu.tensor(x, format)
    dirty = np.where(t.padding, random_bits(t.storage_sizes, x.dtype.name), t.data)
    return jax.tree.map(lambda _: jnp.asarray(dirty), t)


UPDATES = ["set", "add", "subtract", "multiply", "divide", "power", "min", "max", "apply"]


@pytest.mark.parametrize(
    ("dtype", "columns", "mode"),
    [
        ("bfloat16", 37, "drop"),
        pytest.param("float16", 37, "clip", marks=pytest.mark.slow),
        pytest.param("float32", 48, "drop", marks=pytest.mark.slow),
        pytest.param("int8", 37, "drop", marks=pytest.mark.slow),
    ],
)
def test_every_update_with_repeated_rows_keeps_the_padding(dtype, columns, mode):
    def updated(x, rows, values):
        operands = {"apply": lambda x: 3 - 2 * x, "divide": 1 if dtype == "int8" else values}
        return [getattr(x.at[rows], name)(operands.get(name, values), mode=mode) for name in UPDATES]

    x = (labels((410, columns)) % 3).astype(jnp.dtype(dtype))
    arguments = np.array([7, -1, 500, 7, 0, -500]), (labels((6, columns)) % 2 + 1).astype(x.dtype)
    t = with_dirty_padding(x, "NZ")
    for ours, expected in zip(jax.jit(updated)(t, *arguments), jax.jit(updated)(x, *arguments), strict=True):
        assert_same_bits(ours, expected.astype(x.dtype))  # JAX divides integers into floats
        assert_same_bits(np.asarray(ours.data)[t.padding], np.asarray(t.data)[t.padding])


def test_a_map_over_tensors_and_indices():
    def run(x, rows):
        return x.at[rows].add(jnp.asarray(x[rows[::-1]]))

    x = jnp.asarray(labels((2, 410, 37)) % 7, "bfloat16")
    assert_same_bits(jax.jit(jax.vmap(run))(npu.tensor(x, "NZ"), ROWS), jax.vmap(run)(x, ROWS))


WINDOWS = {
    "rows": lambda i: jax.ds(i, 4),
    "columns, with an array": lambda i: (PAIRS, jax.ds(i, 20)),
    "with a step": lambda i: (3, jax.ds(i, 4, 2)),
}


@pytest.mark.parametrize("mode", [None, pytest.param("clip", marks=pytest.mark.slow), "fill"])
@pytest.mark.parametrize("size", [pytest.param(50, marks=pytest.mark.slow), 150])
@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_dynamic_slices_are_jaxs(window, size, mode):
    @jax.jit
    def run(x, start):
        part = x.at[window(start)]
        return part.get(mode=mode), part.add(5, mode=mode)

    x = labels((size, size))
    t = npu.tensor(x, "NZ")
    for start in (0, 13, size - 20, size - 4, size - 3, size, -1, -30, -size - 5):
        # JAX 0.10 does not always count a negative start from the end. With a step, JAX itself decides.
        wraps = -size <= start < 0 and window is not WINDOWS["with a step"]
        for ours, expected in zip(run(t, start), run(x, start + size * wraps), strict=True):
            np.testing.assert_array_equal(ours, expected)


def test_a_known_dynamic_slice_and_bad_ones():
    t = npu.tensor(labels((6, 2)), "NZ")
    assert t[jax.ds(-2, 2), 0].tolist() == [9, 11]
    with pytest.raises(IndexError, match="size 7 does not fit an axis of size 6"):
        t[jax.ds(0, 7)]
    with pytest.raises(IndexError, match="must be one integer"):
        t[jax.ds(np.arange(2), 2)]


IN_PLACE = {
    "slots of a cache": ((512, 128, 4, 128), "NZ", lambda i: (i, i)),
    "ragged rows": ((40000, 1001), "NZ", lambda i: i),
    "elements": ((8192, 4096), "NZ", lambda i: (i, i)),
    "a box": ((8192, 4096), "NZ", lambda i: np.s_[5:13, 9:109]),
    "a traced matrix": ((512, 256, 256), "NZ", lambda i: i[0]),
    "a window": ((8192, 4096), "NZ", lambda i: jax.ds(i[0], 4)),
    "pixels": ((64, 60, 96, 96), "5HD", lambda i: np.s_[i, :, 3, i]),
    "filters": ((16, 16384, 11, 11), "FRACTAL_Z", lambda i: np.s_[i, :40]),
    "planes": ((64, 30, 16, 32, 32), "NDC1HWC0", lambda i: np.s_[i, :, i]),
}
QUICK = [("slots of a cache", "float16"), ("ragged rows", "bfloat16"), ("a box", "int8")]


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        pytest.param(case, dtype, marks=() if (case, dtype) in QUICK else pytest.mark.slow)
        for case in IN_PLACE
        for dtype in ("float16", "bfloat16", "int8")
    ],
)
def test_no_scratch_of_the_tensors_size(case, dtype):
    shape, format, index = IN_PLACE[case]

    def work(t, i):
        part = t[index(i)].to_array()
        return t.at[index(i)].set(part * 2).at[index(i + 1)].add(1)

    t = jax.eval_shape(lambda: npu.zeros(shape, dtype, format=format))
    memory = jax.jit(work, donate_argnums=0).lower(t, np.arange(8)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < t.nbytes / 8


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_one_small_read_or_write_needs_less_still(dtype):
    t = jax.eval_shape(lambda: npu.zeros((4096, 1024), dtype, format="NZ"))
    for work in (
        lambda t, rows: (t, t[rows]),
        lambda t, rows: t.at[rows].set(1),
        lambda t, _: t.at[5:13, 9:109].set(1),
    ):
        memory = jax.jit(work, donate_argnums=0).lower(t, np.arange(8)).compile().memory_analysis()
        assert memory.temp_size_in_bytes < t.nbytes / 16
