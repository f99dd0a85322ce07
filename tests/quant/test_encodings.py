"""Every 16-bit pattern, beside the formulas in float64 and CANN's own NumPy types; and bad input."""

import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu import quant
from tests.support import assert_same_bits, needs_torch, nz_by_formula

SIXTEEN_BITS = pytest.mark.parametrize("source", [np.float16, ml_dtypes.bfloat16])
PATTERNS = np.arange(2**16, dtype=np.uint16)
OPTIONS = [
    *((dtype, "rint", alg) for dtype in ("float8_e4m3fn", "float8_e5m2") for alg in (0, 1)),
    *(("float4_e2m1fn", rounding, 0) for rounding in ("rint", "round", "floor")),
]
ROUNDINGS = {"rint": np.rint, "floor": np.floor, "round": lambda y: np.trunc(y + np.copysign(0.5, y))}


def mx_by_formula(x, dtype, rounding, scale_alg):
    """Of rows that are one block each: the values, and the codes of the scales."""
    info, x = ml_dtypes.finfo(dtype), x.astype(np.float64)
    finite = np.isfinite(x).all(-1, keepdims=True)
    x = np.where(finite, x, 0)
    fraction, power = np.frexp(abs(x).max(-1, keepdims=True))
    e = power - np.frexp(float(info.max))[1] + (scale_alg * (fraction > 0.875))
    e = np.where(fraction == 0, -127, np.maximum(e, -127))
    y = np.ldexp(x, -e)
    step = 2.0 ** (np.maximum(np.frexp(y)[1] - 1, info.minexp) - info.nmant)
    values = np.clip(ROUNDINGS[rounding](y / step) * step, -float(info.max), float(info.max))
    return np.copysign(values, x).astype(dtype), np.where(finite, e + 127, 255).astype(np.uint8)


@SIXTEEN_BITS
@pytest.mark.filterwarnings("ignore:invalid value", "ignore:overflow")
@pytest.mark.parametrize(("dtype", "rounding", "scale_alg"), OPTIONS)
def test_mx_on_every_pattern(source, dtype, rounding, scale_alg):
    """Each pattern lies once among its neighbours, and once among values up to 2^16 times apart."""
    spread = PATTERNS.reshape(-1, 32, 64).transpose(0, 2, 1)
    x = np.concatenate([PATTERNS, spread.ravel()]).view(source).reshape(-1, 32)
    call = functools.partial(quant.quantize_mx, dtype=dtype, rounding=rounding, scale_alg=scale_alg)
    expected, codes = mx_by_formula(x, getattr(ml_dtypes, dtype), rounding, scale_alg)
    back = (expected.astype(np.float64) * np.where(codes == 255, np.nan, 2.0 ** (codes - 127.0))).astype(
        np.float32
    )
    for wrap in (lambda f: f, jax.jit):
        values, scales = wrap(call)(x)
        assert_same_bits(values, expected)
        assert_same_bits(np.asarray(scales).view(np.uint8)[..., 0], codes)
        np.testing.assert_array_equal(wrap(quant.dequantize_mx)(values, scales), back)


@pytest.mark.parametrize("shape", [(32, 1), (32, 7), (32, 0)])
def test_float4_in_jax_whose_rows_do_not_fill_bytes(shape):
    x = np.random.default_rng(0).standard_normal(shape).astype(np.float16)
    values, _ = jax.jit(lambda x: quant.quantize_mx(x, "float4_e2m1fn", axis=0))(x)
    expected, _ = mx_by_formula(x.T, ml_dtypes.float4_e2m1fn, "rint", 0)
    assert_same_bits(values, expected.T)


@SIXTEEN_BITS
@pytest.mark.filterwarnings("ignore:invalid value")
def test_hifloat8_on_every_pattern(source):
    x = PATTERNS.view(source)
    codes = quant.to_hifloat8(x)
    assert_same_bits(jax.jit(quant.to_hifloat8)(x), codes)
    assert_same_bits(jax.jit(quant.from_hifloat8)(codes), quant.from_hifloat8(codes))
    theirs = x.astype(np.float32).astype(pytest.importorskip("en_dtypes").hifloat8)
    assert_same_bits(codes, theirs.view(np.uint8))
    np.testing.assert_array_equal(quant.from_hifloat8(theirs), theirs.astype(np.float32))


@pytest.mark.parametrize(
    ("name", "c0"), [("hifloat8", 32), ("float8_e8m0", 32), ("float4_e2m1", 64), ("float4_e1m2", 64)]
)
def test_canns_own_types_are_moved(name, c0):
    dtype = getattr(pytest.importorskip("en_dtypes"), name)
    codes = np.random.default_rng(0).integers(0, 16, (17, 70), np.uint8)
    tiles = npu.to_physical(codes.view(dtype), "NZ")
    assert tiles.dtype == dtype
    assert_same_bits(tiles.view(np.uint8), nz_by_formula(codes, c0))
    assert_same_bits(npu.to_logical(tiles.ravel(), "NZ", (17, 70)).view(np.uint8), codes)


def test_pytorchs_pairs_of_fp4():
    torch = needs_torch()
    values, scales = quant.quantize_mx(torch.linspace(-9, 9, 128).reshape(2, 64), "float4_e2m1fn")
    pairs = npu.pack_int4(values, dtype="uint8").view(torch.float4_e2m1fn_x2)
    assert torch.equal(npu.unpack_int4(pairs, dtype="float4_e2m1fn"), values)
    assert torch.equal(
        quant.dequantize_mx(pairs, scales), values * scales.float()[:, 0].repeat_interleave(32, 1)
    )


def test_merged_rows_make_a_tensor():
    x = np.arange(17 * 40, dtype=np.int16).reshape(17, 40)
    assert npu.from_physical(nz_by_formula(x, 16).reshape(1, 3, 32, 16), "NZ", x.shape).tolist() == x.tolist()


ONES, SCALES = np.ones((2, 64), np.float16), np.zeros((2, 1, 2), np.uint8)
FP8 = ONES.astype(ml_dtypes.float8_e5m2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quant.quantize_mx(ONES, "float8_e5m2", block=48), "multiple of 32"),
        (lambda: quant.quantize_mx(ONES.astype(np.float32), "float8_e5m2", block=64), "only block=32"),
        (lambda: quant.quantize_mx(ONES, "float8_e5m2", rounding="floor"), "must be 'rint'"),
        (lambda: quant.quantize_mx(ONES, "float4_e2m1fn", scale_alg=1), "scale_alg"),
        (lambda: quant.quantize_mx(ONES, "int8"), "float8_e4m3fn"),
        (lambda: quant.quantize_mx(np.ones(32), "float8_e5m2"), "got float64"),
        (lambda: quant.quantize_mx(ONES[0, 0], "float8_e5m2"), "1 to 7 axes"),
        (lambda: quant.dequantize_mx(FP8, SCALES[:, 0]), r"need \(2, 1, 2\)"),
        (lambda: quant.dequantize_mx(FP8, SCALES, axis=0), "on axis 0"),
        (lambda: quant.dequantize_mx(FP8, SCALES.astype(np.float32)), "scales must be"),
        (lambda: quant.pack_scale(jnp.ones(2)), "x64"),
        (lambda: quant.pack_scale([1, 2], [1, 2, 3]), "do not broadcast"),
        (lambda: quant.pack_scale(1.0, round_mode=2), "round_mode"),
        (lambda: quant.unpack_scale(np.int32([1])), "int64"),
        (lambda: quant.from_hifloat8(ONES), "uint8"),
        (lambda: npu.pack_int4(npu.zeros((16, 64), "int8", format="NZ"), axis=0), "last axis"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
