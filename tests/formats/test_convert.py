import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxnpu as npu
from jaxnpu._src.formats import table
from jaxnpu._src.formats.layout import recipe_for
from tests.support import (
    TYPES_32,
    TYPES_64,
    assert_same_bits,
    digest,
    figures,
    labels,
    needs_torch,
    nz_by_formula,
    random_bits,
)

CASES = figures("layouts")


def replay(case, wrap=np.asarray):
    x = labels(case["shape"], np.int32)
    options = {"c0": case.get("c0"), "groups": case.get("groups", 1), "axes": case["axes"]}
    buffer = npu.to_physical(wrap(x), case["format"], **options)
    assert type(buffer) is type(wrap(x))
    assert list(buffer.shape) == case["storage_sizes"]
    assert digest(buffer) == case["sha256"]
    if "physical" in case:
        assert np.asarray(buffer).ravel().tolist() == case["physical"]
    assert npu.storage_sizes(x.shape, case["format_id"], case["dtype"], **options) == tuple(buffer.shape)
    dirty = np.where(np.asarray(buffer) == 0, -1, np.asarray(buffer))
    assert_same_bits(npu.to_logical(wrap(dirty.ravel()), case["format"], x.shape, **options), x)
    assert_same_bits(npu.to_logical(dirty, case["format"], x.shape, **options | {"c0": None}), x)


@pytest.mark.parametrize("namespace", ["numpy", pytest.param("jax", marks=pytest.mark.slow), "torch"])
def test_upstream_converters(namespace):
    wrap = needs_torch().from_numpy if namespace == "torch" else np.asarray
    assert len(CASES) == 100
    for case in CASES:
        replay(case, jnp.asarray if namespace == "jax" else wrap)


@pytest.mark.parametrize(
    "fault", [{"physical": "* S1 R1 S0 R0"}, {"physical": "* R1 S1 R0 S0"}, {"sixteen": ""}], ids=str
)
def test_the_figures_catch_a_wrong_row(fault, monkeypatch, request):
    """Each of these still passes a round trip."""
    nz = npu.Format.FRACTAL_NZ
    monkeypatch.setitem(table.FORMATS, nz, dataclasses.replace(table.FORMATS[nz], **fault))
    recipe_for.cache_clear()
    request.addfinalizer(recipe_for.cache_clear)
    x = labels((17, 33), np.int8)
    assert_same_bits(npu.to_logical(npu.to_physical(x, nz).ravel(), nz, x.shape), x)
    with pytest.raises(AssertionError):
        for case in CASES:
            replay(case)


@pytest.mark.parametrize("name", TYPES_32 + TYPES_64)
@pytest.mark.usual_compiler
def test_every_type_keeps_its_bits_and_pads_with_zero_bits(name):
    x = random_bits((2, 33, 70), name)
    c0 = 64 if name in ("int4", "uint4", "float4_e2m1fn") else 32 if x.itemsize == 1 else 16
    expected = nz_by_formula(x, c0)
    assert_same_bits(npu.to_physical(x, "NZ"), expected)
    assert_same_bits(npu.to_logical(expected, "NZ", x.shape), x)
    if name in ("bfloat16", "float8_e5m2"):  # XLA may rewrite their NaN payloads
        x = np.where(x.astype(np.float32) == x.astype(np.float32), x, np.zeros((), x.dtype))
    with jax.enable_x64(name in TYPES_64):
        assert_same_bits(npu.to_physical(jnp.asarray(x), "NZ"), nz_by_formula(x, c0))
        assert_same_bits(npu.to_logical(jnp.asarray(nz_by_formula(x, c0)), "NZ", x.shape), x)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "float8_e8m0fnu", "float64", "bool"])
def test_torch_keeps_its_bits(name):
    torch = needs_torch()
    x = random_bits((17, 40), name)
    tiles = npu.to_physical(torch.from_numpy(x.view(np.uint8)).view(getattr(torch, name)), "NZ")
    assert tiles.view(torch.uint8).numpy().tobytes() == nz_by_formula(x, tiles.shape[-1]).tobytes()


@pytest.mark.parametrize("shape", [(1030, 1027), (1024, 1030), (2, 1031, 1024), (5, 220001), (220001, 5)])
@pytest.mark.parametrize("name", ["int8", "bfloat16"])
def test_large_ragged_matrices(shape, name):
    x = jnp.asarray(random_bits(shape, "int8"), name)
    expected = nz_by_formula(np.asarray(x), 32)
    assert_same_bits(npu.to_physical(x, "NZ", c0=32), expected)
    assert_same_bits(npu.to_logical(jnp.asarray(expected), "NZ", shape), x)


def test_large_ragged_matrices_under_transformations():
    x = jnp.asarray(random_bits((2, 1030, 1027), "int8"), jnp.bfloat16)
    tiles, pull_back = jax.vjp(jax.vmap(lambda x: npu.to_physical(x, "NZ")), x)
    assert_same_bits(pull_back(tiles)[0], x)
    pull_back = jax.vjp(jax.vmap(lambda tiles: npu.to_logical(tiles, "NZ", x.shape[1:])), tiles)[1]
    assert_same_bits(pull_back(x)[0], nz_by_formula(np.asarray(x), 16))


@given(st.tuples(*[st.integers(1, 20)] * 3), st.integers(1, 3), st.sampled_from([8, 16, 32]))
def test_groups_follow_the_index_formula(sizes, depth, c0):
    groups, per_group, channels = sizes
    x = labels((groups * per_group, channels, depth, 1, 2), np.int32)
    e = min(groups, math.lcm(c0 // math.gcd(channels, c0), 16 // math.gcd(per_group, 16)))
    c1 = -(-e * channels // c0)
    expected = np.zeros((-(-groups // e) * depth * c1 * 2, -(-e * per_group // 16), 16, c0), np.int32)
    n, c, d, _, w = np.indices(x.shape)
    g = n // per_group
    c, n = g % e * channels + c, g % e * per_group + n % per_group
    expected[((g // e * depth + d) * c1 + c // c0) * 2 + w, n // 16, n % 16, c % c0] = x
    assert_same_bits(npu.to_physical(x, "FRACTAL_Z_3D", c0=c0, groups=groups), expected)
    assert_same_bits(npu.to_logical(expected, "FRACTAL_Z_3D", x.shape, groups=groups), x)


@pytest.mark.parametrize("format", ["5HD", "FRACTAL_Z", "FRACTAL_Z_C04", "C1HWNCoC0", "HWCN", "NHWC", "NCHW"])
def test_every_order_of_axes(format):
    x = labels((17, 3, 2, 5))
    expected = npu.to_physical(x, format, axes="NCHW")
    for order in itertools.permutations(range(4)):
        axes = "".join("nchw"[axis] for axis in order)
        assert_same_bits(npu.to_physical(x.transpose(order), format, axes=axes), expected)


@pytest.mark.parametrize(
    ("shape", "format", "sizes"),
    [
        ((), "ND", ()),
        ((), "NZ", (1, 1, 16, 16)),
        ((), "5HD", (1, 1, 1, 1, 16)),
        ((0, 5), "NZ", (1, 0, 16, 16)),
        ((3, 0, 2, 2), "FRACTAL_Z", (0, 1, 16, 16)),
        ((0, 3, 2, 2), "C1HWNCoC0", (1, 2, 2, 0, 16, 16)),
        ((2, 3, 0, 1, 1), "6HD", (2, 0, 1, 1, 1, 16)),
    ],
)
@pytest.mark.parametrize("wrap", [np.asarray, jnp.asarray])
def test_empty_and_scalar(shape, format, sizes, wrap):
    x = labels(shape)
    buffer = npu.to_physical(wrap(x), format)
    assert buffer.shape == sizes
    assert np.asarray(buffer).ravel()[:1].tolist() == x.ravel().tolist()
    assert_same_bits(npu.to_logical(buffer.ravel(), format, shape), x)


def test_a_flat_buffer_of_four_byte_elements():
    x = labels((16, 32))
    flat = nz_by_formula(x, 8).ravel()
    with pytest.raises(ValueError, match="pass c0"):
        npu.to_logical(flat, "NZ", x.shape)
    assert_same_bits(npu.to_logical(flat, "NZ", x.shape, c0=8), x)
    x = labels((16, 17))  # only one block size fits each of these
    for c0 in (8, 16):
        assert_same_bits(npu.to_logical(nz_by_formula(x, c0).ravel(), "NZ", x.shape), x)
    x = labels((2, 32, 1, 1))  # both fit, and agree
    assert_same_bits(npu.to_logical(x.ravel(), "5HD", x.shape), x)


def test_a_buffer_may_merge_its_batch_axes_as_atb_does():
    x = labels((2, 3, 17, 20), np.float16)
    for stated in ((6, 2, 2, 16, 16), (6, 2, 32, 16)):
        assert_same_bits(npu.to_logical(nz_by_formula(x, 16).reshape(stated), "NZ", x.shape), x)


def test_results_are_row_major_and_share_no_memory():
    x = np.asfortranarray(labels((2, 16, 4, 16)))
    for format in ("ND", "HWCN", "NZ"):
        for source in (x, np.ascontiguousarray(x)):
            buffer = npu.to_physical(source, format)
            assert buffer.flags.c_contiguous
            assert not np.shares_memory(buffer, source)


@pytest.mark.parametrize("format", ["ND", "NZ"])
def test_pytorchs_results_share_no_memory_where_no_element_moves(format):
    x = needs_torch().ones(16, 16)
    npu.to_physical(x, format).zero_()
    assert x.all()


@pytest.mark.parametrize("name", [29, "29", "nz", " Fractal_NZ ", "ACL_FORMAT_FRACTAL_NZ", np.int64(29)])
def test_format_spellings(name):
    assert npu.storage_sizes((32, 360), name, "fp16") == (23, 2, 16, 16)


@pytest.mark.parametrize(
    ("shape", "format", "options", "message"),
    [
        ((2, 3), "NZZ", {}, "unknown format 'NZZ'.*FRACTAL_NZ"),
        ((2, 3), "FRACTAL_ZN_RNN", {}, "element order"),
        ((2, 3), 43, {}, "element order"),
        ((1, 2, 3, 4), "NHWC", {}, "needs axes"),
        ((1, 2, 3, 4, 5), "5HD", {}, "NCHW"),
        ((1, 2, 3, 4), "6HD", {}, "NCDHW"),
        ((1, 2, 3, 4), "5HD", {"axes": "NCHH"}, "axes"),
        ((1, 2), "6HD", {"axes": "ND"}, "axes"),
        ((1, 2), "NZ", {"axes": "NCHW"}, "axes"),
        ((1, 5, 3, 4), "FRACTAL_Z_C04", {}, "at most 4"),
        ((5, 2, 3, 4), "FRACTAL_Z", {"groups": 2}, "divide"),
        ((4, 2), "NZ", {"groups": 2}, "groups"),
        ((4, 2), "NZ", {"c0": 0}, "c0"),
        ((4, 2), "ND", {"c0": 16}, "no blocks"),
        ((4, 2), "FRACTAL_NZ_C0_32", {"c0": 16}, "fixes C0"),
        ((4, -2), "NZ", {}, "negative"),
    ],
)
def test_refusals(shape, format, options, message):
    with pytest.raises(ValueError, match=message):
        npu.storage_sizes(shape, format, "float16", **options)


def test_a_buffer_of_the_wrong_size():
    with pytest.raises(ValueError, match=r"\(255,\).*512 elements"):
        npu.to_logical(np.zeros(255, np.float16), "NZ", (15, 17))
    with pytest.raises(ValueError, match=r"\(2, 1, 16, 16\)"):
        npu.to_logical(np.zeros((1, 1, 32, 16), np.float16), "NZ", (15, 17))


def test_an_aligned_cast_needs_no_scratch_memory():
    x = jax.ShapeDtypeStruct((2048, 2048), jnp.float16)
    memory = jax.jit(lambda x: npu.tensor(x, "NZ")).lower(x).compile().memory_analysis()
    assert (memory.temp_size_in_bytes, memory.output_size_in_bytes) == (0, 2048 * 2048 * 2)


@pytest.mark.parametrize(
    ("shape", "format", "name"),
    [
        ((2, 1001, 1100), "NZ", "int8"),
        ((1040, 1024), "NZ", "bfloat16"),
        ((3, 35, 150, 101), "5HD", "float16"),
        ((1, 3, 700, 300), "5HD", "float32"),
    ],
)
def test_large_arrays_move_in_bands_as_small_ones_do(shape, format, name, monkeypatch):
    x = random_bits(shape, name)[..., ::-1]
    tiles, back = npu.to_physical(x, format), lambda: npu.to_logical(tiles, format, shape)
    assert_same_bits(back(), x)
    monkeypatch.setattr("jaxnpu._src.formats.executor.in_bands", lambda *_: None)
    assert_same_bits(tiles, npu.to_physical(x, format))
