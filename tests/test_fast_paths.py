"""Each shortcut that begins at some size, on both sides of that size and in every element type.

The values are compared with NumPy's, and `vmap`, `jvp` and `grad` with the same work on a plain array. Each
case also checks which way it went, so that a threshold cannot move away from its test. The device's
shortcuts are tested with the device.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu._src.core import joins, storage, tiles
from jaxnpu._src.formats import bands, xla
from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.random.philox import mappings
from jaxnpu._src.rnn import engine, matmul
from tests.support import TYPES_32, TYPES_64, assert_same_bits, nz_by_formula, random_bits

EVERY_TYPE = [
    pytest.param(name, marks=() if name == "bfloat16" else pytest.mark.slow) for name in TYPES_32 + TYPES_64
]
# XLA still rewrites and fuses these programs, but LLVM spends no time on their loops.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
BOTH_SIDES = pytest.mark.parametrize("is_fast", [True, False], ids=["fast", "general"])


@pytest.fixture(params=EVERY_TYPE)
def dtype(request):
    with jax.enable_x64(request.param in TYPES_64):
        yield request.param


@pytest.fixture
def calls_of(monkeypatch):
    """Starts counting the calls of a function, and gives the list that they are added to."""

    def watch(owner, name):
        calls = []
        function = getattr(owner, name)

        def counted(*args, **kwargs):
            calls.append(name)
            return function(*args, **kwargs)

        monkeypatch.setattr(owner, name, counted)
        return calls

    return watch


def any_bits(shape, dtype, seed=0):
    x = random_bits(shape, dtype, seed)
    if dtype in ("bfloat16", "float8_e5m2"):  # XLA may rewrite their NaN payloads
        with np.errstate(invalid="ignore"):
            x[np.isnan(x)] = 1
    return x


def small_numbers(shape, dtype, seed):
    """Ones and twos, which every type holds, and whose sums round alike in any order."""
    return np.random.default_rng(seed).integers(1, 3, shape).astype(jnp.dtype(dtype))


def assert_transforms_alike(ours, plain, *arrays):
    """`vmap` of two functions of these arrays agrees, and so do their derivatives if the type has any."""
    dtype = arrays[0].dtype
    has_derivatives = jnp.issubdtype(dtype, jnp.inexact) and dtype != jnp.float8_e8m0fnu  # which has no zero

    def transformed(function, arrays, tangents):
        results = [jax.vmap(function)(*map(jnp.stack, zip(arrays, tangents, strict=True)))]
        if has_derivatives:
            output, pull_back = jax.vjp(function, *arrays)
            results += [jax.jvp(function, arrays, tangents)[1], *pull_back(output)]
        return results

    tangents = tuple(small_numbers(x.shape, dtype, seed=9) for x in arrays)
    got = quick_jit(functools.partial(transformed, ours))(arrays, tangents)
    # Eagerly and in float32, so that all types share the plain programs.
    as_floats = jax.tree.map(lambda x: jnp.asarray(np.real(x).astype(np.float32)), (arrays, tangents))
    for each, wanted in zip(got, transformed(plain, *as_floats), strict=True):
        assert_same_bits(each, np.asarray(wanted).astype(dtype))


def rows(count):
    return np.arange(count) * 3 + 1


def elements(count):
    return np.divmod(np.arange(count) * 7, 60)


class Indexing(NamedTuple):
    """A function of `tiles`, and a matrix's height with an index into it, on each side of a threshold."""

    shortcut: str
    fast: tuple[int, object]
    general: tuple[int, object]


# With 60 columns, 256 rows make a storage of 2^14 elements in every type.
INDEXING = {
    "read rows, by size": Indexing("read", (256, rows(3)), (240, rows(3))),
    "read rows, by share": Indexing("read", (256, rows(64)), (256, np.arange(250))),
    "read elements, by share": Indexing("read", (256, elements(964)), (256, elements(965))),
    "write rows, by size": Indexing("write", (256, rows(3)), (240, rows(3))),
    "write rows, by share": Indexing("write", (256, rows(64)), (256, np.arange(250))),
    "write elements, by share": Indexing("write", (256, elements(964)), (256, elements(965))),
    "write a box, by size": Indexing("write", (256, np.s_[7:127, 3:53]), (240, np.s_[7:127, 3:53])),
}


@BOTH_SIDES
@pytest.mark.parametrize("case", INDEXING.values(), ids=INDEXING)
def test_indexing_tiles(case, is_fast, dtype, calls_of):
    height, index = case.fast if is_fast else case.general
    calls = calls_of(tiles, case.shortcut)
    if case.shortcut == "read":
        assert_reads(height, index, dtype)
    else:
        assert_writes(height, index, dtype)
    assert bool(calls) == is_fast


@pytest.mark.parametrize("step", [8, 9])
def test_a_view_is_a_box_until_its_gaps_are_too_wide(step, dtype, calls_of):
    calls = calls_of(storage, "_gather")
    assert_reads(20, np.s_[3:9, ::step], dtype)
    assert_writes(20, np.s_[3:9, ::step], dtype)
    assert bool(calls) == (step > 8)


def assert_reads(height, index, dtype):
    def ours(x):
        return npu.tensor(x, "NZ")[index].to_array()

    x = any_bits((height, 60), dtype)
    assert_same_bits(quick_jit(ours)(x), x[index])
    assert_transforms_alike(ours, lambda x: x[index], small_numbers(x.shape, dtype, seed=0))


def assert_writes(height, index, dtype):
    def ours(x, new):
        return npu.tensor(x, "NZ").at[index].set(new)

    x = any_bits((height, 60), dtype)
    new = any_bits(x[index].shape, dtype, seed=1)
    expected = x.copy()
    expected[index] = new
    written = quick_jit(ours)(x, new)
    assert_same_bits(written.data, nz_by_formula(expected, written.c0))
    assert_transforms_alike(
        lambda x, new: ours(x, new).to_array(),
        lambda x, new: x.at[index].set(new),
        small_numbers(x.shape, dtype, seed=0),
        small_numbers(new.shape, dtype, seed=1),
    )


@pytest.mark.parametrize("height", [256, 240], ids=["fast", "general"])
def test_arithmetic_on_rows(height, dtype):
    def updated(x, new):
        for method in ("add", "multiply", "min", "max"):
            x = getattr(x.at[rows(3)], method)(new, unique_indices=True)
        return x

    x, new = small_numbers((height, 60), dtype, seed=0), small_numbers((3, 60), dtype, seed=1)
    tiled, plain = (quick_jit(updated)(npu.tensor(x, format), new) for format in ("NZ", "ND"))
    assert_same_bits(tiled.data, nz_by_formula(np.asarray(plain), tiled.c0))


@BOTH_SIDES
def test_casts_of_large_ragged_matrices(is_fast, dtype, calls_of):
    shape = (1025, 1025) if is_fast else (1023, 1025)
    calls = calls_of(xla, "_untile_then_crop")

    def there_and_back(x):
        t = npu.tensor(x, "NZ")
        return t.data, t.to_array()

    x = any_bits(shape, dtype)
    tiled, back = quick_jit(there_and_back)(x)
    assert_same_bits(tiled, nz_by_formula(x, tiled.shape[-1]))
    assert_same_bits(back, x)
    assert_transforms_alike(lambda x: there_and_back(x)[1], lambda x: x, small_numbers(shape, dtype, seed=0))
    is_one_pass = xla._CROPS_WHILE_UNTILING and x.itemsize > 1
    assert bool(calls) == (is_fast and not is_one_pass)


@pytest.mark.parametrize(
    ("name", "shape", "is_fast"),
    [
        ("float32", (512, 512), True),
        ("float32", (496, 512), False),  # too few elements
        ("float32", (520, 512), False),  # the last strip would be short
        ("float32", (512, 520), False),  # the rows do not collide in the cache
        ("float16", (256, 2, 512), True),
        ("int8", (256, 1024), True),
        ("bfloat16", (512, 512), False),
    ],
)
def test_large_transposed_writes(name, shape, is_fast, calls_of):
    calls = calls_of(storage, "_updated_in_strips")
    base_shape = (*(size + 3 for size in shape[1:]), shape[0] + 7)
    index = (*(slice(2, 2 + size) for size in shape[1:]), slice(5, 5 + shape[0]))
    last_axis_first = np.roll(range(len(shape)), 1).tolist()

    def ours(x, new):
        return npu.copy_into(npu.tensor(x)[index].permute(*last_axis_first), new).base.to_array()

    def plain(x, new):
        return x.at[index].set(jnp.moveaxis(new, 0, -1))

    x, new = any_bits(base_shape, name), any_bits(shape, name, seed=1)
    wanted = x.copy()
    wanted[index] = np.moveaxis(new, 0, -1)
    assert_same_bits(quick_jit(ours)(x, new), wanted)
    assert bool(calls) == is_fast
    if is_fast:
        assert_transforms_alike(
            ours, plain, small_numbers(base_shape, name, 0), small_numbers(shape, name, 1)
        )


@BOTH_SIDES
def test_casts_of_large_host_arrays(is_fast, dtype, calls_of):
    calls = calls_of(bands, "_move_matrices")
    width = jnp.dtype(dtype).itemsize
    x = any_bits((-(-(2**21) // (1000 * width)) - (not is_fast), 1000), dtype)
    tiled = npu.to_physical(x, "NZ")
    assert bool(calls) == (is_fast and width <= 8)
    assert_same_bits(tiled, nz_by_formula(x, tiled.shape[-1]))
    assert_same_bits(npu.to_logical(tiled, "NZ", x.shape), x)


@BOTH_SIDES
def test_a_small_part_of_a_host_storage(is_fast, dtype, calls_of):
    calls = calls_of(Placement, "locate")
    x = any_bits((64, 60), dtype)
    index = np.s_[37, : 59 if is_fast else 60]
    assert_same_bits(jax.device_get(npu.tensor(x, "NZ"))[index], x[index])
    assert bool(calls) == is_fast


@pytest.mark.parametrize("count", [joins._FAN_IN, joins._FAN_IN + 1])
def test_a_stack_of_many(count, dtype):
    def ours(x):
        return npu.stack(jnp.unstack(x)).to_array()

    x = any_bits((count, 2, 3), dtype)
    assert_same_bits(npu.stack([npu.tensor(part, "NZ") for part in x]), x)
    assert_transforms_alike(ours, lambda x: x, small_numbers(x.shape, dtype, seed=0))


FLOATS = [
    pytest.param("float32", marks=pytest.mark.slow),
    pytest.param("float16", marks=pytest.mark.slow),
    "bfloat16",
]


@pytest.mark.parametrize("device", ["910B", pytest.param("950", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FLOATS)
def test_large_draws(name, device):
    def draw(count, seed, high):
        generator = npu.random.Philox(seed, device=device)
        return generator.uniform(2**20, name, 0.0, high, window=slice(count))[0].to_array()

    def transformed(count):
        short = mappings._LARGE - 4
        scaled = functools.partial(draw, count, 7)
        mapped = jax.vmap(lambda seed: draw(count, seed, 2.0))(np.uint32([7, 8]))
        gradient = jax.grad(lambda high: scaled(high)[:99].astype(float).sum())(2.0)
        return scaled(2.0)[:short], mapped[:, :short], jax.jvp(scaled, (2.0,), (1.0,))[1][:short], gradient

    for fast, general in zip(transformed(mappings._LARGE), transformed(mappings._LARGE - 4), strict=True):
        assert_same_bits(fast, general)


@BOTH_SIDES
@pytest.mark.parametrize("shape", [(64,), (1, 64)])
def test_a_recurrent_product_of_one_row(shape, is_fast, calls_of, monkeypatch):
    monkeypatch.setattr(matmul, "_ONE_ROW_IS_SLOW", True)  # as on the newest JAX
    calls = calls_of(matmul, "_of_one_row")
    x = small_numbers(shape, "float32", seed=0)
    weight = small_numbers((64, 256 if is_fast else 255), "float32", seed=1)
    assert_same_bits(matmul.matmul(x, weight), x @ weight)
    assert_transforms_alike(matmul.matmul, jnp.matmul, x, weight)
    rows = np.stack([x, 3 * x, -x])
    mapped = jax.vmap(matmul.matmul, (0, None))
    assert_same_bits(mapped(rows, weight), rows @ weight)
    assert "stablehlo.pad" not in jax.jit(mapped).lower(rows, weight).as_text()
    assert bool(calls) == is_fast


@pytest.mark.slow
@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    ("lanes", "features", "hidden"),
    [
        (1, 3, 64),  # one row, which the newest JAX pads
        *((engine._FEW_LANES + more, 3, 4) for more in (0, 1)),
        *((9, 3, engine._NARROW + more) for more in (0, 1)),
        *((9, engine._WIDE // 256 - 256 + more, 256) for more in (0, 1)),
    ],
)
def test_each_form_of_an_lstms_products(lanes, features, hidden, name):
    """The general way is a loop over `lstm_cell`, whose products are always apart."""

    def by_cell(params, x):
        state = None
        for step in x:
            state = npu.rnn.lstm_cell(params, step, state)
        return state[0]

    def by_layer(gradient):
        return lambda params, x: npu.rnn.lstm(params, x, gradient=gradient)[0][-1]

    def transformed(reverse_mode, forward_mode):
        def results(params, x):
            gradients = jax.grad(lambda *inputs: reverse_mode(*inputs).astype(float).sum(), (0, 1))(params, x)
            mapped = jax.vmap(reverse_mode, (None, 0))(params, jnp.stack([x, -x]))
            return gradients, mapped, jax.jvp(forward_mode, (params, x), (params, x))

        return jax.tree.leaves(quick_jit(results)(params, x))

    with jax.enable_x64(name == "float64"):
        params = npu.rnn.init_lstm(jax.random.key(0), features, hidden)
        params = jax.tree.map(lambda weight: weight.astype(name), params)
        x = jax.random.normal(jax.random.key(1), (2, lanes, features), name)
        pairs = zip(
            transformed(by_layer("fast"), by_layer("plain")), transformed(by_cell, by_cell), strict=True
        )
        for ours, expected in pairs:
            ours, expected = np.float64(ours), np.float64(expected)
            assert abs(ours - expected).max() <= 16 * float(jnp.finfo(name).eps) * abs(expected).max()


@pytest.mark.parametrize("name", ["bfloat16", pytest.param("float16", marks=pytest.mark.slow)])
def test_a_tiled_embedding_of_berts_size_trains_as_a_plain_one(name):
    rng = np.random.default_rng(0)
    table = jnp.asarray(rng.standard_normal((30522, 24), np.float32), name)

    @jax.jit
    def step(weights, ids):
        gradient = jax.grad(lambda weights: (jnp.asarray(weights[ids]).astype(float) ** 2).sum())(weights)
        return jax.tree.map(lambda weight, slope: weight - slope / 4, weights, gradient), gradient

    tiled, plain = npu.tensor(table, "NZ"), table
    for _ in range(3):
        ids = np.append(rng.integers(0, 30522, 60), [101, 101, 101, 30521]).reshape(4, 16)
        tiled, tiled_gradient = step(tiled, ids)
        plain, plain_gradient = step(plain, ids)
        assert_same_bits(tiled_gradient.data, nz_by_formula(np.asarray(plain_gradient), 16))
    assert_same_bits(tiled, plain)
    assert not np.array_equal(plain, table)
