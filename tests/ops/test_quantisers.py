"""The quantisers' conventions, the order of their steps on each chip, and what they refuse."""

import jax
import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu import ops
from tests.ops.cases import normal
from tests.support import assert_same_bits

each_way = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["NumPy", "jit"])
ONE = np.float32(1)
LIMIT = np.float32(127)
CUBE = np.full((2, 2, 2), 8, np.float32)


def test_quantize_divides_along_axis_1_by_default():
    assert ops.quantize(CUBE, [2.0, 4.0], None, "int8")[0].tolist() == [[4, 4], [2, 2]]


@pytest.mark.parametrize("axis", [-2, -1, 0, 1, 7])
def test_without_div_mode_it_multiplies_along_the_last_axis_unless_told_minus_2(axis):
    codes = ops.quantize(CUBE, [2.0, 4.0], None, "int8", axis, div_mode=False)
    assert codes[0].tolist() == ([[16, 16], [32, 32]] if axis == -2 else [[16, 32], [16, 32]])


def test_int32_means_four_bits_only_without_div_mode():
    x = np.float32([[0.5, 1.5, 2.5, -0.5, -1.5, 9, -9, 0]])
    assert ops.quantize(x, [1.0], None, "int32").tolist() == [[0, 2, 2, 0, -2, 9, -9, 0]]
    words = ops.quantize(x, [1.0], None, "int32", div_mode=False)
    assert npu.unpack_int4(words).tolist() == [[0, 2, 2, 0, -2, 7, -8, 0]]


def test_the_zero_point_is_added_before_rounding():
    assert ops.quantize([0.5, 1.5], [1.0], [1], "uint8").tolist() == [2, 2]


def test_under_jit_quantize_takes_no_reciprocal():
    scales = abs(normal(64, dtype="float32"))
    ties = np.arange(0.5, 100, dtype=np.float32)[:, None] * scales
    codes = jax.jit(lambda x: ops.quantize(x, scales, None, "int8"))(ties)
    assert np.array_equal(codes, np.rint(ties / scales))
    assert not np.array_equal(codes, np.rint(ties * (ONE / scales)))


def test_anti_quant_adds_the_offset_and_finds_the_axis_from_the_shapes():
    ones = np.ones((2, 3), np.int8)
    assert ops.anti_quant(ones, [2.0], offset=[3.0])[0, 0] == 8
    assert ops.anti_quant(ones, [1.0, 2.0]).tolist() == [[1, 1, 1], [2, 2, 2]]
    assert ops.anti_quant(ones[:, :2], [1.0, 2.0]).tolist() == [[1, 2], [1, 2]]


def rows_with_ties():
    """Half of a row's largest value is the tie 63.5, so the last place of each step decides its code."""
    largest = np.arange(0x3C00, 0x4000, dtype=np.uint16).view(np.float16)[:, None]
    return largest * np.float16([1, 0.5]), np.float32(largest)


@each_way
def test_each_chip_and_operator_keeps_its_own_order_of_steps(wrap):
    x, largest = rows_with_ties()
    by_reciprocal = largest * (ONE / LIMIT)
    expected = {
        ("dynamic_quant", "910B"): (x * (LIMIT / largest), by_reciprocal),
        ("dynamic_quant", "950"): (x / by_reciprocal, by_reciprocal),
        ("dynamic_block_quant", "910B"): (x * (ONE / largest * LIMIT), by_reciprocal),
        ("dynamic_block_quant", "950"): (x / (largest / LIMIT), largest / LIMIT),
    }
    results = wrap(lambda x: [getattr(ops, name)(x, chip=chip) for name, chip in expected])(x)
    for (codes, scales), (scaled, expected_scales) in zip(results, expected.values(), strict=True):
        assert np.array_equal(codes, np.rint(scaled))
        assert np.array_equal(scales.ravel(), expected_scales.ravel())
    assert len({np.asarray(codes).tobytes() for codes, _ in results}) == 4


def test_for_groups_and_long_rows_the_910b_inverts_its_factor():
    x, largest = (each[:32] for each in rows_with_ties())
    inverted = (ONE / (LIMIT / largest)).ravel()
    _, of_groups = ops.dynamic_quant(x, smooth_scales=np.ones((1, 2), np.float16), group_index=[32])
    assert_same_bits(of_groups, inverted)
    assert_same_bits(ops.dynamic_quant(np.tile(x, 8164))[1], inverted)
    assert not np.array_equal(ops.dynamic_quant(np.tile(x, 8160))[1], inverted)


@each_way
def test_rows_of_zeros_or_with_a_nan_or_an_infinity_get_zero_codes(wrap):
    x = normal(64, 4096)  # large enough for XLA to take the maximum that skips a NaN
    x[0] = 0
    x[1, 0] = np.nan
    x[2, :2] = [np.inf, -np.inf]
    codes, scales = wrap(ops.dynamic_quant)(x, smooth_scales=np.ones_like(x[0]))
    np.testing.assert_array_equal(scales[:3], [0, np.nan, np.inf])
    assert not np.signbit(scales[0])
    assert not codes[:3].any()


@pytest.mark.parametrize("chip", ["910B", "950"])
def test_a_blocks_scale_is_its_maximum_over_the_limit_and_min_scale_bounds_the_reciprocal(chip):
    x = np.float16([[508, 100], [127, 3]])
    assert ops.dynamic_block_quant(x, chip=chip)[1].tolist() == [[4], [1]]
    codes, scales = ops.dynamic_block_quant(x, min_scale=0.5, chip=chip)
    assert (codes.tolist(), scales.tolist()) == ([[127, 50], [127, 3]], [[2], [1]])


def test_mx_scales_are_bytes_and_float4_is_packed_along_the_last_axis():
    x = normal(64, 6)
    words, codes = ops.dynamic_mx_quant(x, axis=0, round_mode="floor")
    values, scales = npu.quant.quantize_mx(x, "float4_e2m1fn", axis=0, rounding="floor")
    assert_same_bits(words, npu.pack_int4(values, axis=1, dtype="uint8"))
    assert_same_bits(codes, scales.view(np.uint8))


def test_scale_alg_1_rounds_an_mx_scale_up():
    x = np.float16([500])
    scales = [ops.dynamic_mx_quant(x, dst_type=24, scale_alg=alg)[1][0, 0] for alg in (None, 0, 1)]
    assert scales == [127, 127, 128]


def shapes_of(results):
    return [each.shape for each in results]


def test_empty_inputs():
    none = normal(0, 8)
    assert ops.quantize(none, [1.0], None, "int8").shape == (0, 8)
    assert ops.anti_quant(np.zeros((0, 1), np.int32), [1.0]).shape == (0, 8)
    assert shapes_of(ops.dynamic_quant(none, dst_type="quint4x2")) == [(0, 1), (0,)]
    assert shapes_of(ops.dynamic_quant(none, smooth_scales=normal(1, 8), group_index=[0])) == [(0, 8), (0,)]
    assert np.isnan(ops.dynamic_quant(none.T)[1]).tolist() == [True] * 8
    assert shapes_of(ops.dynamic_block_quant(none)) == [(0, 8), (0, 1)]
    assert shapes_of(ops.dynamic_mx_quant_with_dual_axis(none)) == [(0, 4), (0, 1, 2), (0, 4), (0, 8, 2)]
    assert shapes_of(ops.grouped_dynamic_mx_quant(none, [0, 0])) == [(0, 8), (2, 8, 2)]
    assert shapes_of(jax.eval_shape(ops.grouped_dynamic_mx_quant, none, [0, 0])) == [(0, 8), (2, 8, 2)]


X = normal(3, 8)
CODES = np.zeros((3, 8), np.int8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.quantize(X, [1.0] * 3, None, "int8"), ValueError, r"axis 1 of x, scales .* \[8\]"),
        (lambda: ops.quantize(X, [1.0] * 8, [0], "int8"), ValueError, "zero_points must have shape"),
        (lambda: ops.quantize(X, X[0], CODES[0], "int8"), TypeError, "zero_points must be bfloat16"),
        (lambda: ops.quantize(X, [1.0], None, "quint4x2"), TypeError, "with div_mode, dtype"),
        (lambda: ops.quantize(X, [1.0], None, "int8", -1, False), TypeError, "scales must be bfloat16"),
        (lambda: ops.quantize(X, X[0], None, "uint8", -1, False), TypeError, "without div_mode, dtype"),
        (lambda: ops.quantize(X[None], X[0], None, "int8", -3, False), ValueError, "last two"),
        (lambda: ops.quantize(X.T, X[0], None, "int32", -2, False), ValueError, "multiple of 8"),
        (lambda: ops.quantize(X, [1.0], None, 290), NotImplementedError, "dtype=hifloat8"),
        (lambda: ops.anti_quant(CODES, [1.0] * 2), ValueError, "scale must have shape"),
        (lambda: ops.anti_quant(CODES, np.float16([1])), TypeError, "float32 or bfloat16"),
        (lambda: ops.anti_quant(CODES, [1.0], src_dtype="quint4x2"), TypeError, "src_dtype must be int8"),
        (lambda: ops.anti_quant(CODES, [1.0], dst_dtype="float32"), TypeError, "dst_dtype must be"),
        (lambda: ops.anti_quant(np.uint8(CODES), [1.0]), NotImplementedError, "hifloat8"),
        (lambda: ops.dynamic_quant(X[0]), ValueError, "2 to 8 axes"),
        (lambda: ops.dynamic_quant(np.float32(X)), TypeError, "float16 or bfloat16"),
        (lambda: ops.dynamic_quant(X, dst_type=24), TypeError, "unless chip is the 950, dst_type"),
        (lambda: ops.dynamic_quant(X, group_index=[3]), ValueError, "needs smooth_scales"),
        (lambda: ops.dynamic_quant(X, smooth_scales=X, group_index=[1, 1, 1]), ValueError, "cumulative"),
        (lambda: ops.dynamic_quant(X, smooth_scales=X, group_index=[3]), ValueError, r"shape \[1, 8\]"),
        (lambda: ops.dynamic_quant(X, dst_type_max=15.0), NotImplementedError, "dst_type_max"),
        (lambda: ops.dynamic_quant(X, chip="310P"), NotImplementedError, "chip='310P'"),
        (lambda: ops.dynamic_block_quant(X, row_block_size=128), ValueError, "unless chip is the 950"),
        (lambda: ops.dynamic_block_quant(X, col_block_size=32, chip="950"), ValueError, "64, 128, 192"),
        (lambda: ops.dynamic_block_quant(X, min_scale=-1.0), ValueError, "0 or more"),
        (lambda: ops.dynamic_mx_quant(X.T), ValueError, "must be even"),
        (lambda: ops.dynamic_mx_quant(X, block_size=48), ValueError, "multiple of 32"),
        (lambda: ops.dynamic_mx_quant(X, dst_type=23, round_mode="floor"), ValueError, "round_mode"),
        (lambda: ops.dynamic_mx_quant(X, scale_alg=1), ValueError, "scale_alg must be 0"),
        (lambda: ops.dynamic_mx_quant(X, scale_alg=2), NotImplementedError, "scale_alg=2"),
        (lambda: ops.dynamic_mx_quant(X, max_low_bound=1.0), NotImplementedError, "max_low_bound"),
        (lambda: ops.dynamic_mx_quant_with_dual_axis(X[0]), ValueError, "2 to 7 axes"),
        (lambda: ops.grouped_dynamic_mx_quant(X, [2, 1, 3]), ValueError, "never fall"),
        (lambda: ops.grouped_dynamic_mx_quant(X, [3], blocksize=64), ValueError, "blocksize must be 32"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()
