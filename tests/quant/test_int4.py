import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import jaxnpu as npu
from tests.support import assert_same_bits, needs_torch, nz_by_formula

VALUES = np.random.default_rng(0).integers(-8, 8, (17, 72), dtype=np.int8)
WORDS = np.array(
    [
        [sum((int(v) & 15) << 4 * i for i, v in enumerate(word)) for word in row.reshape(-1, 8)]
        for row in VALUES
    ],
    np.uint32,
).view(np.int32)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, ml_dtypes.int4])
@pytest.mark.parametrize("call", [lambda f: f, jax.jit])
def test_value_i_lies_in_bits_4i(dtype, call):
    assert_same_bits(call(npu.pack_int4)(VALUES.astype(dtype)), WORDS)
    assert_same_bits(call(lambda w: npu.unpack_int4(w, dtype=dtype))(WORDS), VALUES.astype(dtype))


def test_torch():
    torch = needs_torch()
    assert torch.equal(npu.pack_int4(torch.from_numpy(VALUES)), torch.from_numpy(WORDS))
    assert torch.equal(npu.unpack_int4(torch.from_numpy(WORDS)), torch.from_numpy(VALUES))


@pytest.mark.parametrize("wrap", [np.asarray, jnp.asarray])
def test_fp4_codes(wrap):
    values = np.array([0, 0.5, 1, 1.5, 2, 3, -4, -6], ml_dtypes.float4_e2m1fn)
    word = np.array([0xFE543210], np.uint32)
    assert_same_bits(npu.pack_int4(wrap(values)), word.view(np.int32))
    assert_same_bits(npu.unpack_int4(wrap(word), dtype="float4_e2m1fn"), values)


def test_tiling_nibbles_equals_tiling_their_words():
    nibbles = npu.tensor(VALUES.astype(ml_dtypes.int4), "NZ")
    assert_same_bits(npu.pack_int4(nibbles.data), nz_by_formula(WORDS, 8))
    assert_same_bits(nibbles.bitcast("int32").data, nz_by_formula(WORDS, 8))


def test_tilelang_438_an_int4_is_half_a_byte():
    t = npu.zeros((16, 128), "int4", format="NZ").at[0, :2].set([1, -2])
    assert (t.storage_sizes, t.nbytes) == ((2, 1, 16, 64), 1024)
    assert t.bitcast("uint8").data.ravel()[0] == 0xE1


def test_refusals():
    with pytest.raises(ValueError, match="multiple of 8"):  # vllm-ascend 3192
        npu.pack_int4(np.zeros((16, 12), np.int8))
    with pytest.raises(ValueError, match="-8 to 7"):
        npu.pack_int4(np.full(8, 8))
    with pytest.raises(TypeError, match="float32"):
        npu.pack_int4(np.zeros(8, np.float32))
    with pytest.raises(TypeError, match="int32"):
        npu.unpack_int4(np.zeros(8, np.int64))
