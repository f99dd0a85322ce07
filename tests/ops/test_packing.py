"""Saturated codes, and the words that hold weights and scales."""

import jax
import ml_dtypes
import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu._src.ops.codes import INT4, to_codes
from tests.support import assert_same_bits

each_way = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["NumPy", "jit"])


@each_way
def test_codes_round_to_even_and_saturate_and_a_nan_is_zero(wrap):
    x = np.float32([0.5, 1.5, -2.5, 300, -3e9, 2**31, np.inf, np.nan])
    types = [np.dtype(each) for each in (np.int8, np.uint8, np.int32, INT4, ml_dtypes.float8_e4m3fn)]
    with np.errstate(invalid="ignore"):
        int8, uint8, int32, words, float8 = wrap(lambda x: [to_codes(x, dtype) for dtype in types])(x)
    assert int8.tolist() == [0, 2, -2, 127, -128, 127, 127, 0]
    assert uint8.tolist() == [0, 2, 0, 255, 0, 255, 255, 0]
    assert int32.tolist() == [0, 2, -2, 300, -(2**31), 2**31 - 1, 2**31 - 1, 0]
    assert npu.unpack_int4(np.asarray(words)).tolist() == [0, 2, -2, 7, -8, 7, 7, 0]
    assert np.float32(float8).tolist() == [0.5, 1.5, -2.5, 288, -448, 448, 448, 0]


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_xla_rounds_to_float8_only_once(dtype):
    codes = np.arange(0x7C, dtype=np.uint8).view(dtype).astype(np.float32)
    ties = (codes[:-1] + codes[1:]) / 2
    x = np.stack([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    rounded = np.asarray(jax.jit(lambda x: to_codes(x, np.dtype(dtype)))(x))
    assert_same_bits(rounded, x.astype(dtype))


@pytest.mark.parametrize(
    ("scale", "offset", "words"),
    [((1,), (4,), (4,)), ((4,), (1,), (4,)), ((4,), (1, 4), (4,)), ((1, 4), (4,), (1, 4))],
)
def test_scale_words_have_the_axes_of_the_scale(scale, offset, words):
    assert npu.ops.trans_quant_param(np.ones(scale, np.float32), np.ones(offset, np.float32)).shape == words


def test_a_scale_is_cut_unless_round_mode_is_1():
    words = [npu.ops.trans_quant_param([2 - 2**-12], None, mode) for mode in (None, 0, 1)]
    assert [npu.quant.unpack_scale(word)[0].item() for word in words] == [2 - 2**-10, 2 - 2**-10, 2]


@each_way
@pytest.mark.usual_compiler
def test_a_float32_weight_is_cut_to_float4_or_else_to_zero(wrap):
    weight = np.float32([[6, -0.0, -0.5, 1.9, -7.9, 8, -0.25, np.nan]])
    words = np.asarray(wrap(npu.ops.convert_weight_to_int4pack)(weight))
    assert words.dtype == np.float32
    assert npu.unpack_int4(words, dtype="uint8").tolist() == [[7, 8, 9, 3, 15, 0, 0, 0]]


SCALES = np.ones((2, 4), np.float32)
WEIGHT = np.zeros((2, 8), np.int32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: npu.ops.trans_quant_param(np.float16([1])), TypeError, "scale must be float32"),
        (lambda: npu.ops.trans_quant_param(SCALES[0, :0]), ValueError, "at least one value"),
        (lambda: npu.ops.trans_quant_param(SCALES, SCALES[0]), ValueError, "with an offset, scale"),
        (lambda: npu.ops.trans_quant_param(SCALES[0], SCALES[0, :3]), ValueError, r"offset .* \[4\]"),
        (lambda: npu.ops.trans_quant_param(SCALES, None, 2), ValueError, "round_mode must be 0 or 1"),
        (lambda: jax.eval_shape(npu.ops.trans_quant_param, SCALES), TypeError, "x64 mode is off"),
        (lambda: npu.ops.convert_weight_to_int4pack(np.int8(WEIGHT)), TypeError, "int32 or float32"),
        (lambda: npu.ops.convert_weight_to_int4pack(WEIGHT[0]), ValueError, "2 to 3 axes"),
        (lambda: npu.ops.convert_weight_to_int4pack(WEIGHT[:, :4]), ValueError, "multiple of 8"),
        (lambda: npu.ops.convert_weight_to_int4pack(WEIGHT + 8), ValueError, "from -8 to 7"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()
