"""Where the products round, which routes they take, and what they refuse."""

import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import jaxnpu as npu
from tests.ops.cases import assert_close, normal
from tests.ops.cases.products import integers, mx_scales, positive
from tests.support import assert_same_bits

BFLOAT16 = ml_dtypes.bfloat16
X1, X2, SCALE = integers(16, 64), integers(64, 32), positive(32)
SUMS = X1.astype(np.int32) @ X2.astype(np.int32)
each_way = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["NumPy", "jit"])


def as_in_words(scale):
    return npu.quant.unpack_scale(npu.quant.pack_scale(scale))[0]


def assert_is_not(actual, other):
    assert np.mean(actual != other.astype(actual.dtype)) > 0.02


@each_way
def test_int8_sums_are_exact_past_the_integers_of_float32(wrap):
    x = integers(9, 5000, low=100)
    w = integers(5000, 4, low=100)
    x[0] = w[:, 0] = -128
    assert_same_bits(wrap(npu.ops.matmul)(x, w), x.astype(np.int32) @ w.astype(np.int32))


@each_way
def test_floats_are_summed_in_float32_and_rounded_once(wrap):
    x = np.array([256, 1, 1, 1], BFLOAT16)
    assert_same_bits(wrap(npu.ops.matmul)(x, np.ones(4, BFLOAT16)), np.array(260, BFLOAT16))


@pytest.mark.parametrize(
    ("x", "w"),
    [((4,), (2, 4, 3)), ((2, 5, 4), (4,)), ((2, 1, 5, 4), (3, 4, 6)), ((2, 0, 4), (4, 3)), ((2, 0), (0, 3))],
)
def test_matmul_has_numpys_rules_for_shapes(x, w):
    x, w = integers(*x), integers(*w)
    assert_same_bits(npu.ops.matmul(x, w), np.matmul(x, w, dtype=np.int32))


@pytest.mark.parametrize("dtype", ["int8", pytest.param("bfloat16", marks=pytest.mark.slow)])
def test_views_of_tiled_weights_give_the_product_of_their_values(dtype):
    whole = integers(64, 64).astype(dtype)
    x = integers(9, 64).astype(dtype)

    def calls(x, w, ragged):
        return [
            (x[:1], w),
            (x[0], w.T),
            (x[:6].reshape(2, 3, 64), w.T),
            (x, w.T),
            (x[:0], w),
            (x[:2], w[:, 32:]),
            (x[:2, :60], ragged),
        ]

    @jax.jit
    def on_tiles(x, whole):
        ragged = npu.tensor(whole[:60], "NZ")
        return [npu.ops.matmul(*operands) for operands in calls(x, npu.tensor(whole, "NZ"), ragged)]

    for ours, operands in zip(on_tiles(x, whole), calls(x, whole, whole[:60]), strict=True):
        assert_same_bits(ours, npu.ops.matmul(*operands))


@pytest.mark.parametrize("dtype", ["float32", pytest.param("int8", marks=pytest.mark.slow)])
def test_padding_reaches_no_product_and_no_gradient(dtype):
    stack = integers(2, 40, 40).astype(dtype)
    x = integers(3, 40).astype(dtype)

    def products(x, stack):
        return jnp.stack([npu.ops.matmul(x, stack[1]), npu.ops.matmul(x, stack[0].T)])

    @jax.jit
    def results(x, stack):
        if dtype == "int8":
            return [products(x, stack)]
        return products(x, stack), *jax.grad(lambda *inputs: products(*inputs).sum(), (0, 1))(x, stack)

    for padding in (0, 100) if dtype == "int8" else (0, 1e30, np.inf, np.nan):
        tiled = npu.tensor(stack, "NZ").with_padding(padding)
        for ours, expected in zip(results(x, tiled), results(x, stack), strict=True):
            np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("int8", marks=pytest.mark.slow)])
def test_one_row_needs_no_copy_of_the_weight(dtype):
    x, w = jax.eval_shape(lambda: (jnp.zeros(2048, dtype), npu.zeros((2048, 2048), dtype, format="NZ")))
    both_ways = jax.jit(lambda x, w: npu.ops.matmul(npu.ops.matmul(x, w).astype(dtype), w.T))
    assert both_ways.lower(x, w).compile().memory_analysis().temp_size_in_bytes < w.nbytes / 2


def test_a_few_rows_do_not_untile_the_weight():
    w = npu.tensor(X2.T, "NZ")
    decode = jax.jit(lambda w: npu.ops.quant_matmul(X1[:8], w.T, SCALE))
    assert "32x64xi8" not in decode.lower(w).as_text()
    assert_same_bits(decode(w), npu.ops.quant_matmul(X1[:8], X2, SCALE))


def test_quant_matmul_gives_int8_by_default_and_adds_a_whole_offset_within_nine_bits():
    x1, x2 = np.int8([[1], [3], [5], [127], [-128]]), np.int8([[1, 100]])
    y = npu.ops.quant_matmul(x1, x2, np.float32([0.5]), offset=np.float32([0.6, -200]))
    assert_same_bits(y, np.int8([[1, -128], [3, -50], [3, 50], [65, 55], [-63, -128]]))


@each_way
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_float32_scale_is_cut_to_ten_fraction_bits(wrap, dtype):
    scale = SCALE / 4
    y = wrap(functools.partial(npu.ops.quant_matmul, output_dtype=dtype))(X1, X2, scale)
    assert_same_bits(y, npu.ops.quant_matmul(X1, X2, npu.quant.pack_scale(scale), output_dtype=dtype))
    if dtype == "float16":
        assert_same_bits(y, (np.float32(SUMS) * as_in_words(scale)).astype(dtype))
        assert_is_not(y, SUMS * scale)


def test_the_scale_is_whole_for_bfloat16_or_beside_scales_per_token():
    y = npu.ops.quant_matmul(X1, X2, SCALE, output_dtype="bfloat16")
    assert_same_bits(y, (np.float32(SUMS) * SCALE).astype(BFLOAT16))
    assert_is_not(y, SUMS * as_in_words(SCALE))
    y = npu.ops.quant_matmul(X1, X2, SCALE, pertoken_scale=np.ones(16, np.float32), output_dtype="float16")
    assert_same_bits(y, (np.float32(SUMS) * SCALE).astype(np.float16))


def test_the_950_cuts_a_single_scale_for_bfloat16_too_unless_the_bias_is_floating():
    scale = np.float32([1.0009])
    call = functools.partial(npu.ops.quant_matmul, X1, X2, scale, output_dtype="bfloat16")
    assert_same_bits(call(chip="950"), np.float32(SUMS).astype(BFLOAT16))
    assert_is_not(call(), np.float32(SUMS))
    assert_same_bits(call(chip="950", bias=np.zeros(32, np.float32)), call())


def test_where_float8_gets_its_bias_and_its_cut():
    one = np.ones((1, 1), ml_dtypes.float8_e4m3fn)
    call = functools.partial(npu.ops.quant_matmul, one, one, np.float32([2.001]), output_dtype="float32")
    assert call(bias=np.float32([10])) == 22
    assert call(pertoken_scale=np.float32([2])) == 4
    assert call(pertoken_scale=np.float32([2]), bias=np.float32([10])) == np.float32(4.002) + 10


def test_an_int32_bias_comes_before_the_scales_and_a_floating_one_after():
    one = np.int8([[1]])
    call = functools.partial(npu.ops.quant_matmul, one, one, np.float32([2]), pertoken_scale=np.float32([3]))
    assert call(bias=np.int32([10]), output_dtype="float16") == 66
    assert call(bias=np.float32([10]), output_dtype="float16") == 16


def test_words_from_numpy_work_beside_traced_operands_and_hold_the_offset():
    offset = integers(32, low=-9, high=9, dtype="float32")
    words = npu.quant.pack_scale(SCALE, offset)
    expected = npu.ops.quant_matmul(X1, X2, SCALE, offset=offset)
    assert_same_bits(jax.jit(lambda x1: npu.ops.quant_matmul(x1, X2, words, offset=offset))(X1), expected)
    with pytest.warns(UserWarning, match="ignores offset"):
        assert_same_bits(npu.ops.quant_matmul(X1, X2, words, offset=offset + 1), expected)
    with pytest.raises(TypeError, match="close over them"):
        jax.eval_shape(npu.ops.quant_matmul, X1, X2, words)


def test_int4_may_be_packed_along_either_axis_or_not_at_all():
    x1, x2 = X1 >> 4, X2 >> 4
    call = functools.partial(npu.ops.quant_matmul, scale=SCALE, output_dtype="float16")
    for packed in (npu.pack_int4(x2), npu.pack_int4(x2, axis=0), x2.astype(ml_dtypes.int4)):
        assert_same_bits(call(npu.pack_int4(x1), packed), call(x1, x2))


def test_mx_float4_may_be_packed_along_either_axis_or_not_at_all():
    x1, row_scales = npu.quant.quantize_mx(normal(6, 96), "float4_e2m1fn")
    x2, scales = npu.quant.quantize_mx(normal(96, 8), "float4_e2m1fn", axis=0)
    expected = npu.quant.dequantize_mx(x1, row_scales) @ npu.quant.dequantize_mx(x2, scales, axis=0)
    call = functools.partial(
        npu.ops.quant_matmul, scale=scales, pertoken_scale=row_scales, output_dtype="float32"
    )
    assert_close(call(x1, x2), expected)
    for axis in (0, 1):
        pairs = [npu.pack_int4(x, axis=axis, dtype="uint8") for x in (x1, x2)]
        assert_close(call(*pairs, x1_dtype="float4_e2m1fn_x2", x2_dtype="float4_e2m1fn_x2"), expected)


@each_way
@pytest.mark.parametrize(
    ("dtype", "chip", "rounds_the_sum"),
    [("float16", "910B", True), ("bfloat16", "910B", False), ("bfloat16", "950", True)],
)
def test_a_quantised_weight_is_rounded_to_the_type_of_x(wrap, dtype, chip, rounds_the_sum):
    x = integers(16, 64, low=-2, high=3, dtype=dtype)  # so that the sums are exact
    scale = (1 + abs(normal(32, dtype=dtype))).astype(dtype)
    offset = normal(32, dtype=dtype, seed=1)
    shifted = np.float32(X2) + np.float32(offset)
    weights = {False: shifted, True: np.float32(shifted.astype(dtype))}
    expected = {
        key: np.float32(x) @ np.float32((value * np.float32(scale)).astype(dtype))
        for key, value in weights.items()
    }
    y = wrap(functools.partial(npu.ops.weight_quant_batchmatmul, chip=chip))(x, X2, scale, offset)
    assert_same_bits(y, expected[rounds_the_sum].astype(dtype))
    assert_is_not(y, expected[not rounds_the_sum])


def test_transpose_batchmatmul_puts_the_batch_in_the_middle():
    x, weight = integers(3, 3, 16, low=-4, high=4, dtype="float16"), integers(3, 16, 16, dtype="float16")
    expected = np.einsum("bmk,bkn->mbn", np.float32(x), np.float32(weight))
    assert_same_bits(npu.ops.transpose_batchmatmul(x, weight), np.float16(expected))
    y = npu.ops.transpose_batchmatmul(x, weight, scale=npu.quant.pack_scale(np.full(48, 0.125, np.float32)))
    assert_same_bits(y, np.int8(np.rint(expected / 8).clip(-128, 127)).reshape(3, 1, 48))


def quantised(x1=X1, x2=X2, scale=SCALE, **options):
    return npu.ops.quant_matmul(x1, x2, scale, **options)


def weight_quantised(x=None, weight=X2, antiquant_scale=None, **options):
    x = normal(3, 64) if x is None else x
    antiquant_scale = normal(32) if antiquant_scale is None else antiquant_scale
    return npu.ops.weight_quant_batchmatmul(x, weight, antiquant_scale, **options)


def transposed(weight=None, **options):
    return npu.ops.transpose_batchmatmul(
        normal(4, 3, 16), normal(4, 16, 16) if weight is None else weight, **options
    )


FLOAT8 = {"x1": normal(16, 64, dtype="float8_e4m3fn"), "x2": normal(64, 32, dtype="float8_e4m3fn")}
MX_BYTES = FLOAT8 | {"scale": mx_scales(1, 32), "pertoken_scale": mx_scales(16, 1), "output_dtype": "float32"}
MX = MX_BYTES | {"scale_dtype": 293, "pertoken_scale_dtype": 293}
PER_TOKEN = {"pertoken_scale": positive(16), "output_dtype": "float16"}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: npu.ops.matmul(X1, normal(64, 2)), TypeError, "w must be int8, got bfloat16"),
        (lambda: npu.ops.matmul(X1, X1), ValueError, r"got \[16, 64\] and \[16, 64\]"),
        (lambda: npu.ops.matmul(normal(2, 3, 4), normal(3, 4, 5)), ValueError, "must broadcast"),
        (lambda: quantised(scale=np.float16(SCALE)), TypeError, "int64, uint64 or float32, got float16"),
        (lambda: quantised(scale=np.float16(SCALE), **PER_TOKEN), TypeError, "must be float32, got float16"),
        (lambda: quantised(pertoken_scale=positive(16)), TypeError, "must be bfloat16 or float16"),
        (lambda: quantised(**PER_TOKEN | {"pertoken_scale": positive(16, 1)}), ValueError, r"shape \[16\]"),
        (lambda: quantised(scale=SCALE[:5]), ValueError, r"scale must have shape \[32\] or \[1\]"),
        (lambda: quantised(bias=SCALE, output_dtype="float16"), TypeError, "bias must be int32"),
        (lambda: quantised(offset=SCALE, output_dtype="float16"), TypeError, "only for an int8 result"),
        (lambda: quantised(x2=X2.T), ValueError, r"x2 must be \[..., 64, N\]"),
        (lambda: quantised(x1=np.float16(X1)), TypeError, "x1 must be int8"),
        (lambda: quantised(x2=npu.pack_int4(X2 >> 4)), NotImplementedError, "x2 in int4"),
        (lambda: quantised(x1_dtype=290), NotImplementedError, "x1_dtype=hifloat8"),
        (lambda: quantised(group_sizes=[1, 128, 128]), NotImplementedError, "group_sizes"),
        (lambda: quantised(y_scale=SCALE), NotImplementedError, "y_scale"),
        (lambda: quantised(**MX_BYTES), TypeError, "pass scale_dtype"),
        (lambda: quantised(**MX | {"scale": mx_scales(32, 1)}), ValueError, r"shape \[1, 32, 2\]"),
        (lambda: quantised(**MX | {"group_sizes": [1, 1, 64]}), ValueError, r"must be \[1, 1, 32\]"),
        (lambda: weight_quantised(antiquant_scale=SCALE), TypeError, "antiquant_scale must be bfloat16"),
        (lambda: weight_quantised(antiquant_scale=normal(2, 32)), ValueError, "antiquant_scale must have"),
        (lambda: weight_quantised(antiquant_group_size=64), ValueError, "below K = 64"),
        (lambda: weight_quantised(antiquant_offset=normal(1)), ValueError, r"must have shape \[32\]"),
        (lambda: weight_quantised(bias=normal(32)), TypeError, "on the 910B, bias must be float32"),
        (lambda: weight_quantised(quant_scale=SCALE), NotImplementedError, "quant_scale"),
        (lambda: weight_quantised(quant_offset=SCALE), ValueError, "needs a quant_scale"),
        (lambda: transposed(perm_y=[0, 1, 2]), ValueError, r"perm_y must be \(1, 0, 2\)"),
        (lambda: transposed(normal(1, 16, 16)), ValueError, r"weight must have shape \[4, 16, N\]"),
        (lambda: transposed(batch_split_factor=3), ValueError, "must divide the batch of 4"),
        (lambda: transposed(bias=normal(16)), NotImplementedError, "bias"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()
