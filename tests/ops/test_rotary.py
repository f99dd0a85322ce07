"""Where the rotary embeddings round, and what they refuse."""

import functools

import jax
import ml_dtypes
import numpy as np
import pytest

import jaxnpu as npu
from tests.ops.cases import normal
from tests.support import assert_same_bits

each_way = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["NumPy", "jit"])


def inputs(dtype):
    return (
        normal(16, 4, 64, dtype=dtype),
        normal(16, 1, 64, dtype=dtype),
        normal(16, 1, 64, dtype=dtype, seed=1),
    )


def formula(x, cos, sin):
    """Each step in the type of the arguments."""
    return x * cos + np.concatenate([-x[..., 32:], x[..., :32]], -1) * sin


def rounded_once(x, cos, sin):
    return formula(np.float32(x), np.float32(cos), np.float32(sin)).astype(x.dtype)


def applied(chip, x, cos, sin):
    query, key = npu.ops.apply_rotary_pos_emb(x, x[:, :1], cos, sin, "TND", chip=chip)
    return query, key


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_rotary_mul_and_the_950_round_once(dtype):
    arrays = inputs(dtype)
    assert_same_bits(npu.ops.rotary_mul(*arrays), rounded_once(*arrays))
    assert_same_bits(applied("950", *arrays)[0], rounded_once(*arrays))


@each_way
def test_rotary_mul_rounds_wider_angles_to_the_type_of_x_first(wrap):
    x, _, _ = inputs("bfloat16")
    _, cos, sin = inputs("float32")
    y = wrap(npu.ops.rotary_mul)(x, cos, sin)
    assert_same_bits(y, rounded_once(x, cos.astype(x.dtype), sin.astype(x.dtype)))
    assert np.mean(y != rounded_once(x, cos, sin)) > 0.2


@each_way
def test_the_910b_rounds_each_step_in_float16(wrap):
    arrays = inputs("float16")
    query, key = wrap(functools.partial(applied, "910B"))(*arrays)
    assert_same_bits(query, formula(*arrays))
    assert_same_bits(key, formula(*arrays)[:, :1])
    assert np.mean(query != rounded_once(*arrays)) > 0.2


@each_way
def test_the_910b_rounds_bfloat16_once_with_ties_away_from_zero(wrap):
    arrays = inputs("bfloat16")
    exact = formula(*(x.astype(np.float32) for x in arrays))
    away = ((exact.view(np.uint32) + 0x8000) >> 16).astype(np.uint16).view(ml_dtypes.bfloat16)
    query, _ = wrap(functools.partial(applied, "910B"))(*arrays)
    assert_same_bits(query, away)
    assert (away != rounded_once(*arrays)).any()


def test_ties_away_from_zero_keep_special_values():
    smallest = ml_dtypes.finfo(ml_dtypes.bfloat16).smallest_subnormal
    x = np.zeros((1, 1, 64), ml_dtypes.bfloat16)
    x[0, 0, :4] = [np.inf, np.nan, smallest, -smallest]
    query, _ = applied("910B", x, np.full_like(x, 0.5), np.zeros_like(x))
    np.testing.assert_array_equal(np.float32(query[0, 0, :4]), np.float32(x[0, 0, :4]))


def test_interleave_rope_leaves_the_even_elements_in_front():
    x = np.arange(64, dtype=np.float16).reshape(1, 1, 1, 64)
    y = npu.ops.interleave_rope(x, np.zeros_like(x), np.ones_like(x))
    assert y.ravel().tolist() == [*range(-1, -64, -2), *range(0, 64, 2)]


def test_no_tokens_give_empty_results():
    x = normal(2, 1, 0, 64)
    assert npu.ops.rotary_mul(x, x, x, "interleave").shape == x.shape
    assert npu.ops.interleave_rope(x, x, x).shape == x.shape
    assert [y.shape for y in applied("910B", *(x[:0] for x in inputs("bfloat16")))] == [
        (0, 4, 64),
        (0, 1, 64),
    ]


X = normal(2, 3, 4, 64)
COS = X[:, :, :1]


def test_the_old_name_of_the_default_layout_is_taken():
    old, _ = npu.ops.apply_rotary_pos_emb(X, X, COS, COS, "BSH")
    assert_same_bits(old, npu.ops.apply_rotary_pos_emb(X, X, COS, COS)[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda chip: npu.ops.rotary_mul(X, X, X, "quarter", chip=chip), "'half' or 'interleave', got"),
        (lambda chip: npu.ops.rotary_mul(X, COS, COS, "interleave", chip=chip), "only one axis"),
        (lambda chip: npu.ops.rotary_mul(X, X[:1], X[:1], chip=chip), "first axis alone"),
        (lambda chip: npu.ops.rotary_mul(*[normal(1, 1, 898)] * 3, chip=chip), "up to 896"),
        (lambda chip: npu.ops.interleave_rope(*[X[..., :32]] * 3, chip=chip), r"\[B, N, S, 64\]"),
        (lambda chip: npu.ops.interleave_rope(X, X, X, chip=chip), r"\[2, 1, 4, 64\] or \[2, 1, 1, 64\]"),
        (
            lambda chip: npu.ops.apply_rotary_pos_emb(X, X, COS, COS, "SBND", chip=chip),
            "'BSND' or 'TND', got",
        ),
        (
            lambda chip: npu.ops.apply_rotary_pos_emb(*[COS] * 4, "BSND", "interleave", chip=chip),
            "be 'half', got",
        ),
        (
            lambda chip: npu.ops.apply_rotary_pos_emb(*[COS[..., :32]] * 4, chip=chip),
            r"64\] or \[B, S, N, 128\]",
        ),
        (
            lambda chip: npu.ops.apply_rotary_pos_emb(X, X, COS[:1], COS[:1], chip=chip),
            r"\[2, 3, 1, 64\], got",
        ),
    ],
)
def test_calls_that_only_the_950_takes(call, message):
    call("950")
    with pytest.raises(ValueError, match=message):
        call("910B")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: npu.ops.rotary_mul(X[0, 0], X[0, 0], X[0, 0]), ValueError, "3 to 4 axes"),
        (lambda: npu.ops.rotary_mul(*[X[..., :3]] * 3), ValueError, "multiple of 2"),
        (lambda: npu.ops.rotary_mul(*[X[..., :6]] * 3, "quarter", chip="950"), ValueError, "multiple of 4"),
        (lambda: npu.ops.rotary_mul(X, X[..., :32], X[..., :32]), ValueError, "r1 must have the shape of x"),
        (lambda: npu.ops.rotary_mul(X, X[0], X[0]), ValueError, "r1 must have the shape of x"),
        (lambda: npu.ops.rotary_mul(X, X, COS), ValueError, "r2 must have shape"),
        (lambda: npu.ops.rotary_mul(X, X, X, rotate=X[0, 0]), NotImplementedError, "rotate"),
        (lambda: npu.ops.interleave_rope(*[np.float32(X[:, :1])] * 3), TypeError, "float16 or bfloat16"),
        (lambda: npu.ops.apply_rotary_pos_emb(X, X, np.float32(COS), COS), TypeError, "cos must be bfloat16"),
        (
            lambda: npu.ops.apply_rotary_pos_emb(X, X[:1], COS, COS),
            ValueError,
            r"key must .* \[2, 3, N, 64\]",
        ),
        (lambda: npu.ops.apply_rotary_pos_emb(X, X, COS, COS, "TND"), ValueError, r"\[T, N, D\]"),
        (lambda: npu.ops.apply_rotary_pos_emb(X, X, *[COS[..., :32]] * 2), NotImplementedError, "narrower"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()
