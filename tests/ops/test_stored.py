"""Each kind of `Stored` reads and writes as NumPy would, and under `jit` a write needs no copy."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu._src.ops.stored import InArray, InTensor
from tests.support import assert_same_bits, random_bits

ALL = slice(None)
PAGES = np.int32([2, 0, 1])
ROWS = np.int32([15, 3, 3])
KEEP = np.array([True, False, True])
SHAPE = (3, 2, 16, 16)  # in FRACTAL_NZ this is row-major, for a type of two bytes


def twice(x):
    return np.stack([x[::-1], x])


HOLDERS = {
    "array": jnp.asarray,
    "ND": npu.tensor,
    "NZ": lambda x: npu.tensor(x, "NZ"),
    "one of two": lambda x: npu.tensor(twice(x), "NZ")[1],
    "transposed": lambda x: npu.tensor(x.swapaxes(0, 1), "NZ").transpose(0, 1),
    "two columns of tiles": lambda x: npu.tensor(np.concatenate([x, x], -1), "NZ")[..., 16:],
}


def stored(x):
    return InTensor(x, in_jax=True) if isinstance(x, npu.NpuTensor) else InArray(x)


def holder_cases(quick):
    return [
        pytest.param(name, dtype, marks=[] if (name, dtype) in quick else [pytest.mark.slow])
        for name in HOLDERS
        for dtype in ("bfloat16", "float16")
    ]


@pytest.mark.parametrize(("holder", "dtype"), holder_cases([("one of two", "bfloat16"), ("NZ", "float16")]))
def test_reads_and_writes_are_numpys(holder, dtype):
    x = random_bits(SHAPE, "uint8").astype(getattr(ml_dtypes, dtype, dtype))
    held = HOLDERS[holder](x)

    def steps(target, pages, rows):
        index = (pages, ALL, rows)
        reshaped = (pages, rows, ALL)
        reads = target.take(index), target.take((pages[0], ALL, rows)), target.take()
        writes = (
            target.put(index, -reads[0], KEEP),
            target.put_as((3, 16, 2, 16), reshaped, -reads[0], KEEP),
            target.put((slice(1, 3),), -x[:2]),
            target.put((), -x),
        )
        return reads, writes

    reads, writes = jax.jit(lambda held, *index: steps(stored(held), *index))(held, PAGES, ROWS)
    expected_reads, expected_writes = steps(InArray(x), PAGES, ROWS)
    for ours, expected in zip(reads + writes, expected_reads + expected_writes, strict=True):
        assert_same_bits(ours, expected)
    assert {jax.tree.structure(each) for each in writes} == {jax.tree.structure(held)}


def test_numpy_writes_only_what_is_kept_and_into_a_copy():
    x = np.zeros((2, 3), np.int8).T
    new = InArray(x).put_as((6,), (np.array([1, -1, 4]),), np.int8([7, 8, 9]), KEEP)
    assert new.tolist() == [[0, 7], [0, 0], [9, 0]]
    assert not x.any()


def test_a_traced_index_outside_a_view_touches_none_of_its_storage():
    both = npu.zeros((3, 2, 4), "bfloat16")
    values = np.ones((3, 4), ml_dtypes.bfloat16)
    new = jax.jit(lambda view, rows: stored(view).put((rows,), values))(both[1], np.int32([-1, 1, 2]))
    assert np.float32(new.data)[..., 0].tolist() == [[0, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize("count", [5, 75], ids=["selected", "copied"])
@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float8_e4m3fn", marks=pytest.mark.slow)])
def test_a_write_of_narrow_floats_keeps_every_bit_and_has_derivatives(count, dtype):
    x = random_bits((10, 1, 2, 8, 8), dtype)
    slots = np.random.default_rng(0).permutation(80)[:count].astype(np.int32)
    values = random_bits((count, 2, 8), dtype)

    def write(x, values):
        return InArray(x).put_as((10, 2, 8, 8), (slots // 8, ALL, slots % 8), values, keep=slots != slots[0])

    @jax.jit
    def run(x, values, ones):
        _, tangent = jax.jvp(write, (x, values), (jnp.zeros_like(x), ones))
        (gradient,) = jax.vjp(lambda values: write(x, values), values)[1](jnp.ones_like(x))
        return write(x, values), jax.vmap(write, (None, 0))(x, values[None])[0], tangent, gradient

    written, mapped, tangent, gradient = run(x, values, np.ones_like(values))
    assert_same_bits(written, write(x, values))
    assert_same_bits(mapped, write(x, values))
    assert_same_bits(tangent, write(np.zeros_like(x), np.ones_like(values)))
    assert np.float32(gradient)[:, 0, 0].tolist() == [0] + [1] * (count - 1)


def test_a_cache_past_32_bits_needs_no_x64_mode():
    cache = jax.ShapeDtypeStruct((2**20, 2**12), np.int8)
    write = jax.jit(
        lambda cache, pages: InArray(cache).put((pages,), np.ones((3, 2**12), np.int8)), donate_argnums=0
    )
    assert write.lower(cache, PAGES).compile().memory_analysis().temp_size_in_bytes < 2**20


def test_a_tensor_on_the_host_is_read_there():
    x = random_bits(SHAPE, "float32")
    on_host = jax.device_get(npu.tensor(x, "NZ"))
    taken = InTensor(on_host, in_jax=False).take((PAGES, ALL, ROWS))
    assert type(taken) is np.ndarray
    assert_same_bits(taken, x[PAGES, :, ROWS])
